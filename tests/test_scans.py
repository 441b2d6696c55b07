import shutil

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from conftest import DATA, centres_mm, needs_data, random_grid
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.intensity import Levels
from cmf_common.scans import case_name, read_scan, read_volume, write_nifti
from cmf_common.volume import Volume

SLOPE = np.array([3.0, 5.0, 7.0])


def write_series(folder, origins_mm, modality="CT", prefix=""):
    """Slices of a field that is linear in the patient's coordinates, in shuffled file order."""
    folder.mkdir(exist_ok=True)
    series = generate_uid()
    for number, origin in enumerate(np.random.default_rng(0).permutation(origins_mm)):
        data = pydicom.Dataset()
        data.file_meta = pydicom.dataset.FileMetaDataset()
        data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        data.SOPClassUID, data.SOPInstanceUID, data.SeriesInstanceUID = CTImageStorage, generate_uid(), series
        data.Modality, data.InstanceNumber, data.PixelSpacing = modality, number, [2, 1]
        data.ImagePositionPatient, data.ImageOrientationPatient = origin.tolist(), [1, 0, 0, 0, 1, 0]
        values = centres_mm(Grid.aligned(origin, (30, 20, 1), (1, 2, 1)))[:, :, 0] @ SLOPE
        data.set_pixel_data(np.ascontiguousarray(values.T.round(), np.int16), "MONOCHROME2", 16)
        data.save_as(folder / f"{prefix}{number}", enforce_file_format=True)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd", ".mha"])
@pytest.mark.parametrize("seed", range(3))
def test_files_written_by_itk_keep_their_geometry(tmp_path, suffix, seed):
    rng = np.random.default_rng(seed)
    grid = random_grid(rng, size_mm=8)
    volume = Volume(rng.integers(-1000, 3000, grid.shape).astype(np.int16), grid)
    sitk.WriteImage(volume.to_itk(), tmp_path / f"a b é{suffix}")
    read = read_volume(tmp_path / f"a b é{suffix}")
    assert read.grid.matches(grid) and np.array_equal(read.voxels, volume.voxels)
    write_nifti(volume, tmp_path / "out.nii.gz")
    assert Volume.from_itk(sitk.ReadImage(tmp_path / "out.nii.gz")).grid.matches(grid)


@pytest.mark.parametrize(
    ("heights", "tilt", "regridded"),
    [(range(0, 20, 2), 0, False), ([0, 2, 4, 8, 10, 12, 13, 15, 17], 0, True), (range(0, 20, 2), 0.3, True)],
)
def test_dicom_slices_land_at_their_true_positions(tmp_path, heights, tilt, regridded):
    write_series(tmp_path, np.outer(heights, [0, tilt, 1]) + np.array([10, -20, 5]))
    volume, moved = read_scan(tmp_path)
    assert moved == regridded
    np.testing.assert_allclose(volume.voxels[:, 4:-4], centres_mm(volume.grid)[:, 4:-4] @ SLOPE, atol=1.6)


@pytest.mark.parametrize(
    ("heights", "modality", "message"),
    [
        ([0, 1, 2, 12, 13], "CT", "missing"),
        ([0, 1, 1, 2], "CT", "same position"),
        ([0, 1, 2], "MR", "MR"),
        ([0], "CT", "not a 3D"),
    ],
)
def test_bad_series_are_refused(tmp_path, heights, modality, message):
    write_series(tmp_path, np.outer(heights, [0, 0, 1.0]), modality)
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path)


def test_two_series_are_listed(tmp_path):
    for prefix in "ab":
        write_series(tmp_path, np.outer(range(3), [0, 0, 1.0]), prefix=prefix)
    with pytest.raises(InputError, match="holds 2 series"):
        read_scan(tmp_path)


def test_bad_nifti_files_are_refused(tmp_path):
    noise = np.random.default_rng(0).normal(size=(20, 20, 20)).astype(np.float32)
    mirrored = nibabel.Nifti1Image(noise, np.eye(4))
    mirrored.set_qform(np.diag([-1, 1, 1, 1]), 1)
    images = {
        "neither sform nor qform": nibabel.Nifti1Image(noise, None),
        "mirror images": mirrored,
        "NaN": nibabel.Nifti1Image(noise * np.nan, np.eye(4)),
        "one 3D volume": nibabel.Nifti1Image(noise.reshape(20, 20, 10, 2), np.eye(4)),
        "truncated": nibabel.Nifti1Image(noise, np.eye(4)),
    }
    for message, image in images.items():
        image.to_filename(path := tmp_path / "bad.nii.gz")
        if message == "truncated":
            path.write_bytes(path.read_bytes()[:9000])
        with pytest.raises(InputError, match=rf"bad\.nii\.gz.*{message}"):
            read_scan(path)


def test_case_names_keep_their_own_dots(tmp_path):
    assert [case_name(tmp_path / name) for name in ("p.1.NII.GZ", "1.2.840", "a.mha")] == ["p.1", "1.2.840", "a"]


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1024), (0.04, 42)])
def test_levels_follow_the_grey_scale(scale, shift):
    rng = np.random.default_rng(0)
    hu = rng.choice([-1000, 30, 1400], (50, 50, 50), p=[0.55, 0.38, 0.07]) + rng.normal(0, 30, (50, 50, 50))
    levels = Levels.of((hu * scale + shift).round().astype(np.int16), "phantom")
    assert ((levels.soft - shift) / scale, (levels.bone - shift) / scale) == pytest.approx((30, 1400), abs=45)


@needs_data
def test_the_two_tilted_series_coincide(tmp_path):
    folders = [path for path in sorted((DATA / "formats/tilted_study").iterdir()) if len(list(path.glob("I*"))) > 5]
    first, second = (read_scan(shutil.copytree(path, tmp_path / path.name))[0] for path in folders)
    grid = Grid.centred(first.grid.box.centre_mm, (100, 100, 20), 1.5)
    a, b = (volume.resampled(grid, fill=-1000).voxels.clip(-1000).ravel() for volume in (first, second))
    assert np.corrcoef(a, b)[0, 1] > 0.95

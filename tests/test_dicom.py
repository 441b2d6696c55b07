"""DICOM as clinics export it."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pydicom
import pydicom.fileset
import pytest
from conftest import DATA, centres_mm, needs_data
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from cmf_common.cases import Case, Job
from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.jobs import list_jobs
from cmf_common.readers import archives
from cmf_common.readers.dicom import read_pixels
from cmf_common.scans import read_scan

SLOPE = np.array([3.0, 5.0, 7.0])


def write_series(folder, origins_mm, modality="CT", prefix="", **tags):
    """Slices of a field that is linear in the patient's coordinates, in shuffled file order."""
    folder.mkdir(parents=True, exist_ok=True)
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
        data.update(tags)
        data.save_as(folder / f"{prefix}{number}", enforce_file_format=True)


@pytest.mark.parametrize(
    ("heights", "tilt", "regridded"),
    [(range(0, 20, 2), 0, False), ([0, 2, 4, 8, 10, 12, 13, 15, 17], 0, True), (range(0, 20, 2), 0.3, True)],
)
def test_dicom_slices_land_at_their_true_positions(tmp_path, heights, tilt, regridded):
    write_series(tmp_path, np.outer(heights, [0, tilt, 1]) + np.array([10, -20, 5]))
    volume, gaps_mm = (file := read_scan(tmp_path)).volume, file.gaps_mm
    assert (gaps_mm is not None) == regridded and (not regridded or gaps_mm.max() == np.diff(heights).max())
    np.testing.assert_allclose(volume.voxels[:, 4:-4], centres_mm(volume.grid)[:, 4:-4] @ SLOPE, atol=1.6)


def test_a_regridded_scan_is_written_once_and_again_if_it_is_lost(tmp_path):
    write_series(tmp_path / "in", np.outer([0, 2, 4, 8, 10, 12, 13, 15, 17], [0, 0, 1]))
    job, path = Job(tmp_path / "in", tmp_path / "out"), tmp_path / "out/scan.nii.gz"
    Case(job).results.save()
    written_ns, content = path.stat().st_mtime_ns, path.read_bytes()
    Case(job).results.save()
    assert path.stat().st_mtime_ns == written_ns
    path.unlink()
    Case(job).results.save()
    assert path.read_bytes() == content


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


HEIGHTS = np.outer(range(0, 12, 2), [0, 0, 1.0])


def is_the_field(path, series=None):
    volume = read_scan(path, series).volume
    return np.allclose(volume.voxels[:, 4:-4], centres_mm(volume.grid)[:, 4:-4] @ SLOPE, atol=1.6)


def test_a_disc_with_a_viewer_localiser_screenshot_and_copies_and_its_zip(tmp_path):
    disc = tmp_path / "диск 1"
    write_series(disc / "DICOM/PA0/SE1", HEIGHTS, prefix="IM")
    shutil.copytree(disc / "DICOM/PA0/SE1", disc / "VIEWER/cache")
    write_series(disc / "DICOM/PA0/SE0", HEIGHTS, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(disc / "DICOM/PA0/SE2", HEIGHTS[:3])
    write_series(
        disc / "DICOM/PA0/SE3", HEIGHTS, SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage, PixelSpacing=None
    )
    index = pydicom.fileset.FileSet()
    index.write(disc)
    for name, content in (("VIEWER/run.exe", b"MZ" * 200), ("VIEWER/empty.ini", b""), ("VIEWER/help.zip", b"PK")):
        (disc / name).write_bytes(content)
    zipped = Path(shutil.make_archive(str(disc), "zip", disc))
    assert is_the_field(disc) and is_the_field(disc / "DICOMDIR") and is_the_field(zipped)
    assert [job.image for job in list_jobs(disc, None, "out")] == [disc]


def test_files_without_a_preamble(tmp_path):
    write_series(tmp_path, HEIGHTS)
    for file in tmp_path.iterdir():
        data = pydicom.dcmread(file)
        data.preamble, data.file_meta = None, pydicom.dataset.FileMetaDataset()
        pydicom.dcmwrite(file, pydicom.Dataset(data), implicit_vr=True, little_endian=True, force_encoding=True)
    assert is_the_field(tmp_path)


@pytest.mark.parametrize("heights", [range(0, 12, 2), [0, 2, 4, 7, 9, 11]])
def test_one_multi_frame_file_in_any_order(tmp_path, heights):
    write_series(tmp_path / "slices", np.outer(heights, [0, 0.2, 1.0]))
    slices = [pydicom.dcmread(file) for file in (tmp_path / "slices").iterdir()]
    data, shared = slices[0], pydicom.Dataset()

    def group(source, *tags):
        return [pydicom.Dataset({source[tag].tag: source[tag] for tag in tags})]

    data.PerFrameFunctionalGroupsSequence = [pydicom.Dataset() for _ in slices]
    for frame, one in zip(data.PerFrameFunctionalGroupsSequence, slices, strict=True):
        frame.PlanePositionSequence = group(one, "ImagePositionPatient")
    shared.PlaneOrientationSequence, shared.PixelMeasuresSequence = (
        group(data, "ImageOrientationPatient"),
        group(data, "PixelSpacing"),
    )
    data.SharedFunctionalGroupsSequence, data.SOPClassUID = [shared], pydicom.uid.EnhancedCTImageStorage
    data.set_pixel_data(np.stack([one.pixel_array for one in slices]), "MONOCHROME2", 16)
    del data.ImagePositionPatient, data.ImageOrientationPatient, data.PixelSpacing
    data.save_as(tmp_path / "frames", enforce_file_format=True)
    assert is_the_field(tmp_path / "frames")
    del data.PerFrameFunctionalGroupsSequence
    data.save_as(tmp_path / "frames")
    with pytest.raises(InputError, match="position for each frame"):
        read_scan(tmp_path / "frames")


def test_a_series_is_chosen_as_the_error_says(tmp_path):
    write_series(tmp_path, HEIGHTS, prefix="a", SeriesNumber=3)
    write_series(tmp_path, HEIGHTS[:5], prefix="b", SeriesNumber=7)
    with pytest.raises(InputError, match=r"(?s)--series 3: 6 slices.*--series 7: 5 slices"):
        read_scan(tmp_path)
    assert read_scan(tmp_path, "7").volume.grid.shape[2] == 5


@pytest.mark.parametrize("length", [0, 100, 200, 500, -100])
def test_a_damaged_slice_is_named_even_at_the_end_of_the_series(tmp_path, length):
    write_series(tmp_path, HEIGHTS, prefix="IM")
    last = max(tmp_path.iterdir(), key=lambda file: pydicom.dcmread(file).ImagePositionPatient[2])
    last.write_bytes(last.read_bytes()[:length])
    with pytest.raises(InputError, match=last.name):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"PixelSpacing": None}, "PixelSpacing"),
        ({"PixelSpacing": [0, 0]}, "not above 0"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "right angle"),
        ({"ImagePositionPatient": None}, "ImagePositionPatient"),
        ({"Rows": 60000, "Columns": 60000}, "the limits are"),
    ],
)
def test_no_geometry_is_guessed(tmp_path, tags, message):
    write_series(tmp_path, HEIGHTS, **tags)
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path)


def test_a_zip_past_the_limit_or_cut_short_is_refused(tmp_path, monkeypatch):
    with zipfile.ZipFile(path := tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(10**6))
    with pytest.raises(InputError, match=r"big\.zip: not a 3D scan"):
        read_scan(path)
    monkeypatch.setattr(archives, "MOST_BYTES", 10**5)
    with pytest.raises(InputError, match=r"big\.zip: unpacks to"):
        read_scan(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"big\.zip: cannot be unzipped"):
        read_scan(path)


def test_a_folder_is_one_scan_if_it_is_one_study(tmp_path):
    for folder, study in (("p1/soft", "1.1"), ("p1/bone", "1.1"), ("p2/ct/0001", "1.2")):
        write_series(tmp_path / folder, HEIGHTS, StudyInstanceUID=study)
    (tmp_path / "p3.nii.gz").touch()
    assert [job.folder.name for job in list_jobs(tmp_path, None, "out")] == ["p1", "p2", "p3"]


@needs_data
def test_every_lossless_encoding():
    first, *others = map(read_pixels, (DATA / "formats/encodings").iterdir())
    assert len(others) == 8 and first.std() > 0 and all(np.array_equal(first, other) for other in others)


@needs_data
def test_a_real_enhanced_file():
    data = pydicom.dcmread(path := DATA / "formats/enhanced_ct.dcm")
    positions = [frame.PlanePositionSequence[0].ImagePositionPatient for frame in data.PerFrameFunctionalGroupsSequence]
    volume = read_scan(path).volume
    for position, pixels in zip(positions, data.pixel_array, strict=True):
        i, j, k = volume.grid.to_index(np.array(position, float)).round(2)
        assert (i, j) == (0, 0) and np.array_equal(volume.voxels[:, :, int(k)].T, pixels - 1024.0)


@needs_data
def test_the_two_tilted_series_coincide():
    first, second = (read_scan(DATA / "formats/tilted_study", number).volume for number in ("201", "301"))
    grid = Grid.centred(first.grid.box.centre_mm, (100, 100, 20), 1.5)
    a, b = (volume.resampled(grid, fill=-1000).voxels.clip(-1000).ravel() for volume in (first, second))
    assert np.corrcoef(a, b)[0, 1] > 0.95

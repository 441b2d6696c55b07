"""Volume files."""

import gzip
from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from conftest import centres_mm, random_grid

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.intensity import Levels
from cmf_common.readers.headers import require_volume
from cmf_common.scans import case_name, read_scan, read_volume, write_nifti
from cmf_common.volume import Volume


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


NOISE = np.random.default_rng(0).integers(-1000, 3000, (6, 7, 8)).astype(np.int16)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
def test_all_48_axis_orders_hold_the_same_patient(tmp_path, suffix):
    volume = Volume(NOISE, Grid.aligned([5, -9, 30], NOISE.shape, np.array([0.3, 0.4, 0.5])))
    for letters in product("LR", "AP", "SI"):
        for order in permutations(letters):
            sitk.WriteImage(sitk.DICOMOrient(volume.to_itk(), "".join(order)), path := tmp_path / f"头 a{suffix}")
            assert np.array_equal(read_volume(path).nearest(centres_mm(volume.grid).reshape(-1, 3)), NOISE.ravel())


@pytest.mark.parametrize("kind", ["qform", "sform", "scaled", "sheared", "4d", "metres", "nifti2", "big-endian"])
def test_kinds_of_nifti(tmp_path, kind):
    ras = np.array([[0, 0.4, 0, 7], [-0.3, 0, 0.15 * (kind == "sheared"), 8], [0, 0, -0.5, 9], [0, 0, 0, 1]])
    voxels = {"4d": NOISE[..., None], "scaled": NOISE * 2 + 2048}.get(kind, NOISE)
    header = nibabel.Nifti1Header(endianness=">") if kind == "big-endian" else None
    image = (nibabel.Nifti2Image if kind == "nifti2" else nibabel.Nifti1Image)(voxels, None, header)
    (image.set_qform if kind == "qform" else image.set_sform)(
        np.diag([*[0.001 if kind == "metres" else 1] * 3, 1]) @ ras, 1
    )
    image.header.set_xyzt_units("meter" if kind == "metres" else "mm", "sec")
    if kind == "scaled":
        image.header.set_slope_inter(0.5, -1024)
    image.to_filename(path := tmp_path / "a.NII")
    for _ in range(2):
        volume = read_volume(path)
        assert np.array_equal(volume.voxels, NOISE)
        np.testing.assert_allclose(volume.grid.affine, np.diag([-1, -1, 1, 1]) @ ras, atol=1e-5)
        write_nifti(volume, path)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("pixdim", [1, 0, 0, 0, 1, 1, 1, 1], "no voxel size"),
        ("dim", [3, 2000, 2000, 2000, 1, 1, 1, 1], "the limits are"),
        ("dim", [2, 6, 7, 1, 1, 1, 1, 1], "flat image"),
        ("datatype", 128, "colour"),
        ("descrip", b"TE=2.3;Time=10", "MR"),
        ("sform_code", 1, "contradict"),
    ],
)
def test_a_nifti_header_alone_can_refuse(tmp_path, field, value, message):
    image = nibabel.Nifti1Image(NOISE, None)
    image.set_qform(np.eye(4), 1)
    image.header.set_sform(np.diag([-1, -1, 1, 1]), 0)
    image.header[field] = value
    (tmp_path / "a.nii").write_bytes(image.header.binaryblock)
    with pytest.raises(InputError, match=message):
        read_volume(tmp_path / "a.nii")


def test_the_limit_is_above_real_scans():
    assert require_volume("a", (1100, 1100, 1100)) is None


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("a.nhdr", "left-posterior-superior", "scanner-xyz", "no anatomical space"),
        ("a.nhdr", "space directions", "#", "space directions"),
        ("a.nhdr", "encoding", 'space units: "inch" "inch" "inch"\nencoding', "space units"),
        ("a.nhdr", "6 7 8", "6000 7000 8000", "the limits are"),
        ("a.mhd", "ElementSpacing", "Comment", "ElementSpacing"),
        ("a.mhd", "TransformMatrix", "Comment", "left and right are unknown"),
    ],
)
def test_a_text_header_without_geometry_is_refused(tmp_path, name, old, new, message):
    sitk.WriteImage(Volume(NOISE, Grid.aligned(0, NOISE.shape, 0.5)).to_itk(), path := tmp_path / name)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_volume(path)


def test_nrrd_in_ras_and_centimetres(tmp_path):
    sitk.WriteImage(Volume(NOISE, Grid.aligned(1, NOISE.shape, 0.5)).to_itk(), path := tmp_path / "a.nhdr")
    path.write_text(path.read_text().replace("left-posterior-superior", 'RAS\nspace units: "cm" "cm" "cm"'))
    np.testing.assert_allclose(read_volume(path).grid.to_world([1, 1, 1]), [-15, -15, 15])


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".gipl", ".gipl.gz"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, suffix, compressed):
    volume = Volume(np.tile(NOISE, (3, 3, 1)), Grid.aligned([1, 2, 3], (18, 21, 8), 0.5))
    sitk.WriteImage(volume.to_itk(), path := tmp_path / f"a{suffix}", compressed)
    whole = read_scan(path)
    assert whole.volume.grid.matches(volume.grid) and np.array_equal(whole.volume.voxels, volume.voxels)
    assert whole.sides_assumed == ("gipl" in suffix)
    for length in (-40, 50, 0):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(InputError, match=path.name):
            read_scan(path)


def test_a_flipped_bit_in_a_compressed_nifti_is_noticed(tmp_path):
    write_nifti(Volume(NOISE, Grid.aligned(0, NOISE.shape, 1.0)), tmp_path / "a.nii")
    packed = bytearray(gzip.compress((tmp_path / "a.nii").read_bytes(), 0))
    packed[-100] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(packed)
    with pytest.raises(InputError, match="CRC"):
        read_scan(tmp_path / "a.nii.gz")


@pytest.mark.parametrize("metal", [0.005, 0.015, 0.025])
def test_crowns_that_fill_much_of_a_field_do_not_set_its_levels(metal):
    rng, shape = np.random.default_rng(0), (50, 50, 50)
    hu = rng.choice([-1000, 30, 1450], shape, p=[0.15, 0.7, 0.15]) + rng.normal(0, 45, shape)
    hu[rng.random(shape) < metal] = 17000
    levels = Levels.of((hu + rng.normal(0, 10, shape)).astype(np.int16), "phantom")
    assert (levels.soft, levels.bone) == pytest.approx((30, 1500), abs=80)


def test_a_small_field_full_of_cortex_and_metal_keeps_its_levels():
    rng = np.random.default_rng(0)
    hu = rng.choice([-1000, 30, 300, 1800, 15000], (50, 50, 50), p=[0.02, 0.66, 0.15, 0.15, 0.02]) + rng.normal(
        0, 45, (50,) * 3
    )
    levels = Levels.of(hu.astype(np.int16), "phantom")
    assert abs(levels.soft - 30) < 60 and 1500 < levels.bone < 2500

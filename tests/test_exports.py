"""Meshes and hand-off files, each read back with another library."""

import json

import highdicom
import jsonschema
import nrrd
import numpy as np
import pydicom
import pytest
import trimesh
from conftest import DATA, centres_mm, cmfkit, needs_data, random_grid
from scipy import ndimage
from scipy.spatial import KDTree

from cmf_common.cases import Job
from cmf_common.grid import Grid
from cmf_common.scans import read_scan, read_volume
from cmf_common.structures import STRUCTURES
from cmf_common.volume import Volume
from cmfkit.exports.dicom_seg import segmentation_of
from cmfkit.exports.meshes import mesh_of, voxel_surface, write_stl
from cmfkit.exports.seg_nrrd import write_seg_nrrd


def require_solid(path, mask):
    mesh = trimesh.load_mesh(path)
    assert mesh.is_watertight and mesh.is_winding_consistent
    assert mesh.volume == pytest.approx(np.count_nonzero(mask.voxels) * mask.grid.voxel_mm3, rel=0.03)
    assert np.linalg.norm(mesh.center_mass - mask.points_mm().mean(axis=0)) < 1
    return mesh


def solid_of(mask, tmp_path):
    write_stl(mesh_of(mask), "test", tmp_path / "mesh.stl")
    return require_solid(tmp_path / "mesh.stl", mask)


@pytest.mark.parametrize("seed", range(8))
def test_a_sponge_that_the_field_cuts_on_any_grid(seed, tmp_path):
    rng = np.random.default_rng(seed)
    grid = random_grid(rng, 24)
    solid_of(Volume(ndimage.gaussian_filter(rng.normal(size=grid.shape), 0.7 + seed / 3) > 0, grid), tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_slabs_that_are_decimated_apart_join_without_a_gap(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("cmfkit.exports.meshes._SLAB_FACES", 50_000)
    rng = np.random.default_rng(seed)
    grid = random_grid(rng, 30, (0.4, 0.5))
    mask = Volume(ndimage.gaussian_filter(rng.normal(size=grid.shape), 2) > 0, grid)
    before = len(voxel_surface(mask).faces)
    assert before > 100_000 and len(solid_of(mask, tmp_path).faces) < before / 3


@pytest.mark.parametrize("seed", range(3))
def test_the_segmentation_lies_on_any_grid(seed, tmp_path):
    rng = np.random.default_rng(seed)
    grid, path = random_grid(rng, 10), tmp_path / "labels.seg.nrrd"
    bones, canal = (Volume(rng.integers(0, 3, grid.shape, np.uint8), grid) for _ in range(2))
    write_seg_nrrd(bones, canal, {}, path)
    expected, by_itk = np.where(canal.voxels, canal.voxels + 2, bones.voxels), read_volume(path)
    assert by_itk.grid.matches(grid, 1e-6)
    assert np.array_equal(by_itk.voxels, expected) and np.array_equal(nrrd.read(str(path))[0], expected)


def test_a_ball_is_smooth_and_decimated(tmp_path):
    grid = random_grid(np.random.default_rng(1), 50, (0.35, 0.45))
    mesh = solid_of(Volume(np.linalg.norm(centres_mm(grid), axis=-1) < 20, grid), tmp_path)
    assert np.abs(np.linalg.norm(mesh.vertices, axis=1) - 20).max() < 0.2
    assert mesh.area == pytest.approx(4 * np.pi * 400, rel=0.01) and len(mesh.faces) < 25_000


@pytest.mark.parametrize(("spacing_mm", "side"), [(0.5, 100), (0.15, 330)])
def test_a_paper_thin_shell_keeps_both_faces_and_gets_no_hole(spacing_mm, side, tmp_path):
    grid = Grid.centred([0, 0, 0], side, spacing_mm)
    x, y, z = ((axis - (side - 1) / 2) * spacing_mm for axis in np.ogrid[:side, :side, :side])
    shell = np.abs(np.sqrt(x * x + y * y + z * z) - 22) < 0.27
    mesh = solid_of(Volume(shell, grid), tmp_path)
    assert mesh.euler_number == 4 and np.abs(np.linalg.norm(mesh.vertices, axis=1) - 22).max() < 0.6


def test_one_voxel(tmp_path):
    solid_of(Volume(np.ones((1, 1, 1), bool), Grid.aligned([5, 6, 7], 1, [0.4, 0.4, 2])), tmp_path)


def test_the_meshes_and_the_segmentation_of_a_head(full_result):
    voxels, header = nrrd.read(str(full_result / "segmentation.seg.nrrd"))
    assert header["space"] == "left-posterior-superior"
    for number, one in enumerate(STRUCTURES):
        mask = read_volume(full_result / f"{one.group}.nii.gz").mask(one.label)
        mesh = require_solid(full_result / f"meshes/{one.stem}.stl", mask)
        assert np.percentile(KDTree(mask.points_mm()).query(mesh.vertices)[0], 99.9) < 1
        assert header[f"Segment{number}_Name"] == one.name and len(header[f"Segment{number}_Color"].split()) == 3
        own = np.argwhere(voxels == int(header[f"Segment{number}_LabelValue"]))
        centre_mm = own.mean(axis=0) @ header["space directions"] + header["space origin"]
        assert np.linalg.norm(centre_mm - mask.points_mm().mean(axis=0)) < (0.5 if one.name == "mandible" else 0.01)


@needs_data
def test_all_markups_satisfy_slicers_schema(full_result):
    schema = json.loads((DATA / "formats/slicer/markups-schema-v1.0.3.json").read_text())
    files = list(full_result.rglob("*.mrk.json"))
    assert len(files) == 3
    for file in files:
        jsonschema.validate(json.loads(file.read_text()), schema)


@needs_data
@pytest.mark.parametrize(
    ("source", "series"),
    [("formats/enhanced_ct.dcm", None), ("formats/tilted_study", "201")],
)
def test_a_dicom_seg_lies_on_its_source(source, series, tmp_path):
    grid = read_scan(DATA / source, series).volume.grid
    centre_mm = grid.box.centre_mm + np.array([20, -10, 0])
    bones = Volume(2 * (np.linalg.norm(centres_mm(grid) - centre_mm, axis=-1) < 25).astype(np.uint8), grid)
    summary = {"bones": {"mandible": {"status": "uncertain"}}}
    segmentation_of(Job(DATA / source, tmp_path, (), series), bones, Volume.empty(grid), summary).save_as(
        tmp_path / "seg.dcm"
    )
    assert (
        highdicom.seg.segread(tmp_path / "seg.dcm").get_segment_description(2).segment_label == "mandible (uncertain)"
    )
    seg, points_mm = pydicom.dcmread(tmp_path / "seg.dcm"), []
    shared = seg.SharedFunctionalGroupsSequence[0]
    axes = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))[::-1].astype(float)
    for frame, groups in zip(seg.pixel_array, seg.PerFrameFunctionalGroupsSequence, strict=True):
        assert groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber == 2
        steps = np.argwhere(frame) * np.array(shared.PixelMeasuresSequence[0].PixelSpacing, float)
        points_mm.append(steps @ axes + np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float))
    assert np.linalg.norm(np.vstack(points_mm).mean(axis=0) - centre_mm) < 1


@needs_data
def test_a_series_without_a_frame_of_reference_cannot_have_one(tmp_path, capsys):
    assert cmfkit("run", DATA / "scans/tiny_head", "-o", tmp_path, "--dicom-seg", "--no-report") == 1
    assert "tiny_head: its headers cannot carry a DICOM SEG" in capsys.readouterr().err


def test_dicom_seg_needs_dicom(simulated, tmp_path, capsys):
    assert cmfkit("run", simulated / "scan.nii.gz", "-o", tmp_path, "--dicom-seg") == 1
    assert "scan.nii.gz: --dicom-seg needs a DICOM scan" in capsys.readouterr().err and not list(tmp_path.iterdir())

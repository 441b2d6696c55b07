import json

import numpy as np
import pytest
from conftest import DATA, canal_line, needs_data, random_grid
from scipy import ndimage
from scipy.spatial import KDTree

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.jobs import list_jobs
from cmf_common.markups import read_points, write_curves
from cmf_common.scans import read_volume, write_nifti
from cmf_common.sides import Side
from cmf_common.tracings import read_tracing
from cmf_common.tubes import arc_lengths_mm, draw_tube
from cmf_common.volume import Volume
from cmfkit.chain import load_runner

GRID = Grid.centred([0, 0, 0], (200, 140, 100), 0.5)
BOTH = np.vstack([canal_line(1), canal_line(-1)])


def write_fcsv(path, points_mm, system="RAS", separator=","):
    rows = [["n", *map(str, point), "0"] for point in points_mm * ([-1, -1, 1] if system == "RAS" else 1)]
    path.write_text("\n".join([f"# CoordinateSystem = {system}", *map(separator.join, rows), ""]))
    return path


def assert_follows(lines, tolerance_mm):
    for side, sign in ((Side.LEFT, 1), (Side.RIGHT, -1)):
        true = canal_line(sign, 500)
        assert KDTree(true).query(lines[side])[0].max() < tolerance_mm
        assert arc_lengths_mm(lines[side])[-1] == pytest.approx(arc_lengths_mm(true)[-1], abs=3)
        assert lines[side][0, 1] < lines[side][-1, 1]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("system", "separator"), [("RAS", ","), ("LPS", ";")])
def test_shuffled_points_of_both_sides_are_ordered_and_kept_apart(tmp_path, seed, system, separator):
    path = write_fcsv(tmp_path / "t.fcsv", np.random.default_rng(seed).permutation(BOTH), system, separator)
    assert_follows(read_tracing([path], GRID), 0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_voxel_mask_on_any_grid(tmp_path, seed):
    mask = Volume.empty(random_grid(np.random.default_rng(seed), size_mm=115, spacing_mm=(0.4, 0.8)))
    for sign in (1, -1):
        draw_tube(mask, canal_line(sign, 200), 0.2)
    write_nifti(mask, tmp_path / "t.nii.gz")
    assert_follows(read_tracing([tmp_path / "t.nii.gz"], GRID), 0.7)


@pytest.mark.parametrize(("sign", "side"), [(1, Side.LEFT), (-1, Side.RIGHT)])
def test_a_lone_line_gets_its_side_from_its_course_not_from_the_scans_centre(tmp_path, sign, side):
    write_curves([canal_line(sign) - [sign * 45, 0, 0]], tmp_path / "t.mrk.json")
    assert list(read_tracing([tmp_path / "t.mrk.json"], GRID)) == [side]


@pytest.mark.parametrize(
    ("name", "points_mm", "message"),
    [
        ("t", BOTH + np.array([0, 0, 300]), "outside the scan"),
        ("t", BOTH[:0], "empty"),
        ("t", BOTH[:13], "lone point"),
        ("t", canal_line(1) * [0, 1, 1], "does not show its side"),
        ("right", canal_line(1), "disagree"),
        ("t", canal_line(1)[[0, 1, 11]], "a gap of"),
        ("t", np.vstack([BOTH, [[-10, -29, -15], [0, -30, -15], [10, -29, -15]]]), "round the chin"),
    ],
)
def test_doubtful_tracings_are_refused(tmp_path, name, points_mm, message):
    with pytest.raises(InputError, match=rf"{name}\.fcsv.*{message}"):
        read_tracing([write_fcsv(tmp_path / f"{name}.fcsv", points_mm)], GRID)


@pytest.mark.parametrize(("settings", "diameter_mm"), [({}, 3), ({"diameter_mm": 4, "offset_mm": 1.2}, 4)])
def test_circle_expansion_gives_two_tubes_of_the_right_volume(tmp_path, settings, diameter_mm):
    write_nifti(Volume.empty(GRID), tmp_path / "scan.nii.gz")
    jobs = list_jobs(tmp_path / "scan.nii.gz", None, tmp_path / "out", write_fcsv(tmp_path / "t.fcsv", BOTH))
    load_runner("circle_expansion", **settings).run(jobs)
    canal = read_volume(tmp_path / "out/scan/canal.nii.gz")
    assert ndimage.label(canal.voxels)[1] == 2
    for side, sign in ((Side.LEFT, 1), (Side.RIGHT, -1)):
        axis = canal_line(sign, 500) - [0, 0, settings.get("offset_mm", 0)]
        points = canal.mask(side).points_mm()
        expected = np.pi * diameter_mm**2 / 4 * arc_lengths_mm(axis)[-1] + np.pi * diameter_mm**3 / 6
        assert len(points) * GRID.voxel_mm3 == pytest.approx(expected, rel=0.03)
        assert KDTree(axis).query(points)[0].max() < diameter_mm / 2 + 0.1
    assert json.loads((tmp_path / "out/scan/summary.json").read_text())["canal"]["left"]["status"] == "found"


@needs_data
def test_slicers_two_formats_agree():
    fcsv, markups = (read_points(DATA / f"formats/slicer/same_points.{suffix}") for suffix in ("fcsv", "json"))
    assert len(fcsv) == 32
    np.testing.assert_allclose(fcsv, markups, atol=1e-3)

import numpy as np
import pytest
from conftest import canal_line
from scipy import ndimage
from scipy.spatial import KDTree

from cmf_common.canal_path import PathFinder
from cmf_common.grid import Grid
from cmf_common.tubes import draw_tube
from cmf_common.volume import Volume

GRID = Grid.centred([30, 0, 0], (80, 130, 90), 0.5)
LINE = canal_line(1, 100)


def find(*lines, foramen_mm=None, bones=None):
    mask = Volume.empty(GRID)
    for line in lines:
        draw_tube(mask, line, 1.5)
    return PathFinder(0.15, 0.3, 6, 15, 0.9, 4.5)(
        Volume(mask.voxels.astype(np.float32), GRID), np.ones(GRID.shape, bool), foramen_mm, bones
    )


def test_a_whole_canal_raises_no_doubt_and_a_far_pocket_is_dropped():
    path = find(LINE, np.array([[45, -25, 15], [45, -21, 15.0]]))
    assert not any(map(np.any, path.doubts().values()))
    assert KDTree(LINE).query(Volume(path.chance.voxels > 127, path.chance.grid).points_mm())[0].max() < 1.6


def test_a_gap_is_bridged_and_reported_by_position():
    path = find(LINE[:40], LINE[58:])
    assert ndimage.label(path.chance.voxels > 127)[1] == 1
    (stretch,) = path.bridged_mm
    assert stretch.mean(axis=0) == pytest.approx(LINE[49], abs=1.5)
    assert [
        ("bridged" in reason, 0 < where.mean() < 0.5) for reason, where in path.doubts().items() if np.any(where)
    ] == [(True, True)]


def test_the_path_stops_at_the_mental_foramen():
    path = find(LINE, foramen_mm=LINE[30] + np.array([3, 0, 0]))
    assert np.linalg.norm(path.line_mm[0] - LINE[30]) < 2.5
    assert path.chance.at(LINE[:15]).max() == 0
    assert np.flatnonzero(path.doubts()["it may go on beyond where it is drawn to end"]).tolist() == [0]


def test_the_path_ends_soon_after_it_last_leaves_the_bone():
    bones = Volume.empty(GRID)
    for stretch in (LINE[:30], LINE[50:70]):
        draw_tube(bones, stretch, 1.5, 2)
    path = find(LINE, bones=bones)
    assert np.linalg.norm(path.line_mm[[0, -1]] - LINE[[0, 69]], axis=1) == pytest.approx([0, 4.5], abs=1.5)
    assert path.chance.at(LINE[90:]).max() == 0


def test_nothing_is_made_of_nothing():
    assert find() is None


def test_a_loop_in_front_of_the_foramen_is_kept_though_the_path_cuts_it_short():
    foramen_mm = LINE[0] + np.array([3, 3, 1.5])
    path = find(np.vstack([foramen_mm, LINE]), foramen_mm=foramen_mm)
    assert KDTree(path.line_mm).query(LINE[0])[0] > 3 and path.chance.at(LINE[:1]) > 127


def test_faint_ends_are_kept_but_a_faint_halo_is_not():
    sure, faint = Volume.empty(GRID), Volume.empty(GRID)
    draw_tube(sure, LINE[2:-2], 1.5)
    draw_tube(faint, LINE, 2.2)
    chance = Volume(np.maximum(sure.voxels, 0.4 * faint.voxels, dtype=np.float32), GRID)
    plain, gained = (
        PathFinder(0.15, 0.3, 6, 15, 0.9, 4.5, gain)(chance, np.ones(GRID.shape, bool)).chance for gain in (1, 1.5)
    )
    added_mm = Volume((gained.voxels > 127) & (plain.voxels <= 127), gained.grid).points_mm()
    gaps_mm, ends = KDTree(LINE[[0, -1]]).query(added_mm)
    assert gaps_mm.max() < 5 and np.bincount(ends).min() > 20

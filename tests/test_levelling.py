"""A head that is tilted or turned in its scan."""

import numpy as np
import pytest
from conftest import random_grid
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation

from cmf_common.cases import Case, Job
from cmf_common.grid import Grid
from cmf_common.landmark_files import read_landmarks
from cmf_common.landmarks import GROUPS, Landmark, Status, positions, rows
from cmf_common.pose import Pose
from cmf_common.scans import read_volume, write_nifti
from cmfkit.chain import Chain, load_runner


def turn_of(turn_deg):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(turn_deg, degrees=True).as_matrix()
    return matrix


@pytest.mark.parametrize("seed", range(4))
def test_a_grid_lies_along_the_head_and_holds_its_points(seed):
    rng = np.random.default_rng(seed)
    pose = Pose(tuple(rng.uniform(-40, 40, 3)))
    points_mm = apply_affine(turn_of(pose.turn_deg), rng.uniform(0, [10, 20, 40], (400, 3)) + 300)
    grid = pose.grid_around(points_mm, lambda box: Grid.covering(box, 1.0))
    assert grid.contains(points_mm).all() and grid.shape == (11, 21, 41) and np.linalg.det(grid.affine) > 0
    oblique = random_grid(rng)
    assert oblique.halved().binned(2).matches(oblique)


def test_the_pose_needs_enough_landmarks_that_are_spread_out():
    upright = load_runner("skull_coarse_jsd").postprocessing.transforms[0].upright

    def pose(turn_deg, names=GROUPS["bone"]):
        at_mm = dict(zip(upright.shape.names, apply_affine(turn_of(turn_deg), upright.shape.mean_mm), strict=True))
        return upright.pose_of({name: Landmark.at(at_mm[name], 0.9, Status.FOUND) for name in names}, names)

    assert pose([-30, 5, 20]) == Pose((-30, 5, 20))
    assert pose([5, 0, 0]) is None and pose([0, 0, 120]) is None
    assert pose([30, 0, 0], ["B", "Pg", "Gn", "Me", "A", "ANS"]) is None


def test_a_tilted_and_turned_head_gets_its_landmarks(simulated, tmp_path):
    turn = turn_of([-30, 10, 30])
    write_nifti(read_volume(simulated / "scan.nii.gz").moved(turn), tmp_path / "scan.nii")
    Chain(["skull_coarse_jsd"]).process(case := Case(Job(tmp_path / "scan.nii", tmp_path / "out")))
    case.results.save()
    Chain(["tooth_landmarks"]).process(case := Case(case.job))
    true_mm = apply_affine(turn, positions(read_landmarks(simulated / "landmarks.csv")))
    errors_mm = np.linalg.norm(positions(case.results.landmarks()) - true_mm, axis=1)
    assert np.linalg.norm(case.results.summary["head_turn_deg"]) > 25
    for group, limit_mm in (("bone", 2), ("tooth", 1.2), ("face", 2.5)):
        there = [row for row in rows(GROUPS[group]) if np.isfinite(true_mm[row, 0])]
        assert np.isfinite(errors_mm[there]).mean() > 0.9 and np.nanmean(errors_mm[there]) < limit_mm

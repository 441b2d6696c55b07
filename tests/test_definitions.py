"""Landmarks that follow the arch, or the bone under them."""

import numpy as np
import pytest
import torch
from conftest import ROOT, centres_mm
from scipy.spatial.transform import Rotation
from scipy.special import expit

from cmf_common.field import FieldOfView
from cmf_common.grid import Grid
from cmf_common.landmarks import NAMES, Landmark, Status
from cmf_common.volume import Volume
from cmf_common.weights import read_weights
from cmfkit.chain import load_runner

BUNDLE, GRID = "skull_coarse_jsd", Grid.centred([0, 0, 0], 80, 2.0)


def step_of(runner):
    return next((step for step in runner.postprocessing.transforms if hasattr(step, "over_bones")), None)


@pytest.fixture(scope="module")
def follow():
    return step_of(load_runner(BUNDLE))


def placed(points_mm, axes):
    points = {name: Landmark.at(axes @ at_mm, 0.7, Status.UNCERTAIN) for name, at_mm in points_mm.items()}
    return dict.fromkeys(NAMES, Landmark()) | points


def random_axes(seed):
    return Rotation.from_rotvec(np.random.default_rng(seed).uniform(-30, 30, 3), degrees=True).as_matrix()


@pytest.mark.parametrize("seed", range(3))
def test_zygion_goes_toward_the_widest_place_of_its_own_arch(follow, seed):
    axes = random_axes(seed)
    x, y, z = np.moveaxis(centres_mm(GRID) @ axes, -1, 0)
    arches = Volume(expit(3 - np.hypot(np.hypot(np.abs(x) - 27, y) - 30, z)), GRID)  # widest at x = 60, y = 0
    before = placed({"Zy-L": [59, 7, 1], "Zy-R": [-59, -7, 0]}, axes)
    after = follow.on_arches(before, axes, arches, FieldOfView(GRID))
    for name, sign in (("Zy-L", 1), ("Zy-R", -1)):
        assert np.linalg.norm(after[name].position_mm @ axes - [60 * sign, 0, 0]) < 2.5
        assert (after[name].confidence, after[name].status) == (0.7, Status.UNCERTAIN)
    assert follow.on_arches(before, axes, Volume.empty(GRID), FieldOfView(GRID)) == before
    cut = FieldOfView(GRID, walls=np.array([[*axes[:, 0], -61], [*-axes[:, 0], -61]]))
    assert follow.on_arches(before, axes, arches, cut) == before


@pytest.mark.parametrize("seed", range(3))
def test_skin_goes_toward_its_bones_line_and_keeps_its_depth(follow, seed):
    axes = random_axes(seed)
    points_mm = {"B": [0, 0, 0], "B'": [0, -20, 5], "Me": [0, 0, -20], "Me'": [0, 25, -30], "A'": [0, -15, 40]}
    before = placed(points_mm | {"Or-L": [30, 0, 60], "Pg": [0, -2, -14], "Pog'": [0, -15, -9]}, axes)
    after = follow.over_bones(before, axes)
    assert after["B'"].position_mm @ axes == pytest.approx([0, -20, 2], abs=0.2)
    assert [name for name in NAMES if after[name] != before[name]] == ["B'"]


@pytest.mark.parametrize(("part", "follows"), [("segmentation", True), ("face", False), ("bone", False)])
def test_landmark_weights_of_ones_own_keep_to_their_labels(tmp_path, part, follows):
    state = read_weights(ROOT / "bundles" / BUNDLE / "models/model.pt")
    state |= {key: value * 1.01 for key, value in state.items() if key.startswith(part) and value.ndim > 2}
    torch.save(state, tmp_path / "own.pt")
    assert bool(step_of(load_runner(BUNDLE, tmp_path / "own.pt"))) == follows
    assert step_of(load_runner(BUNDLE, tmp_path / "own.pt", follow_definitions=True))

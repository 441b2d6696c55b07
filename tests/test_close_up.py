"""The second look at the bone landmarks, and weights that were saved without its network."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import ROOT

from cmf_common.blocks import CloseUpNet
from cmf_common.cases import Case, Job
from cmf_common.landmark_files import read_landmarks
from cmf_common.landmarks import GROUPS, Landmark, Status
from cmf_common.training.losses import HeatmapLoss
from cmf_common.weights import part_of, read_weights
from cmfkit.chain import load_runner
from cmfkit.train import Training
from cmfkit.weight_files import weights_by_bundle

BUNDLE = "skull_coarse_jsd"


@pytest.fixture
def three_networks(tmp_path):
    """As releases before 0.3.0 saved them."""
    state = read_weights(ROOT / "bundles" / BUNDLE / "models/model.pt")
    torch.save({key: value for key, value in state.items() if not key.startswith("close_up.")}, tmp_path / "old.pt")
    return tmp_path / "old.pt"


def test_chosen_cells_equal_the_whole_maps():
    torch.manual_seed(0)
    network, image = CloseUpNet(3, [4, 4], [1, 1]).eval(), torch.rand(1, 1, 8, 12, 16)
    rows, cells = torch.tensor([2, 0]), torch.randint(4, (2, 5, 3))
    whole = network(image)[0] - network.maps.bias[:, None, None, None]
    torch.testing.assert_close(network(image, rows, cells), whole[rows[:, None], *cells.unbind(2)])


def test_the_local_loss_heeds_only_cells_near_a_landmark_that_is_there():
    logits = torch.zeros(1, 2, 16, 16, 16, requires_grad=True)
    labels = torch.tensor([[[1.0, 15, 15, 1], [math.nan] * 3 + [1]]])
    HeatmapLoss(0.6, within_cells=3)(logits, labels).backward()
    assert logits.grad[0, 0, :6, 5:11, 5:11].all() and logits.grad.count_nonzero() == 6**3
    assert np.unravel_index(int(logits.grad[0, 0].argmin()), (16,) * 3) == (0, 7, 7)


def test_it_draws_misplaced_landmarks_back_and_doubts_them(simulated, tmp_path):
    runner, true = load_runner(BUNDLE), read_landmarks(simulated / "landmarks.csv")
    names = [name for name in GROUPS["bone"] if true[name].position_mm]
    moved = {name: Landmark.at(np.add(true[name].position_mm, [3, -3, 3]), 1, Status.FOUND) for name in names}
    data = {"case": Case(Job(simulated / "scan.nii.gz", tmp_path)), "network": runner.network}
    data |= {"bone_names": GROUPS["bone"], "landmarks": dict.fromkeys(GROUPS["bone"], Landmark()) | moved}
    look = runner.postprocessing.transforms[1]
    with torch.inference_mode():
        placed = look(data)["landmarks"]
    assert np.median([math.dist(placed[name].position_mm, true[name].position_mm) for name in names]) < 2
    assert np.mean([placed[name].status == Status.UNCERTAIN for name in names]) > 0.8
    assert replace(look, coarsest_mm=0.5)(data)["landmarks"] == data["landmarks"]


def test_weights_without_it_still_run(three_networks, simulated, tmp_path):
    assert weights_by_bundle([three_networks]) == {BUNDLE: three_networks}
    load_runner(BUNDLE, three_networks).process(case := Case(Job(simulated / "scan.nii.gz", tmp_path)))
    placed, true = case.results.landmarks(), read_landmarks(simulated / "landmarks.csv")
    assert all(math.dist(placed[name].position_mm, true[name].position_mm) < 5 for name in ("N", "Me", "Co-L"))


def test_weights_without_it_gain_it_only_by_training_it(three_networks, tmp_path):
    settings = {"epochs": 1, "steps_per_epoch": 1, "validation_patches": 1, "stages#close_up#learning_rate": 0}
    training = Training(tmp_path / "run", None, settings, weights={BUNDLE: three_networks})
    training.run_stage(BUNDLE, "segmentation")
    assert not part_of(read_weights(tmp_path / "run/model.pt"), "close_up")
    training.run_stage(BUNDLE, "close_up")
    state = read_weights(tmp_path / "run/model.pt")
    assert state["close_up.maps.weight"].equal(state["bone.maps.weight"])

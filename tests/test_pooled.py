"""Pooled training: its variations keep image and labels together, and a run gives weights that load."""

import numpy as np
import pytest
import torch

from cmf_common.errors import InputError
from cmf_common.intensity import AIR, DENSEST
from cmf_common.weights import read_weights
from cmfkit.bundles import BUNDLES_DIR
from cmfkit.chain import load_runner
from cmfkit.pooled.__main__ import main
from cmfkit.pooled.learner import Learner
from cmfkit.pooled.variation import Warp, regraded
from cmfkit.simulator import anatomy
from cmfkit.train import Training

SHAPE = (40, 32, 56)
INDICES = torch.tensor(np.indices(SHAPE), dtype=torch.float32)


@pytest.mark.parametrize("seed", range(5))
def test_landmarks_move_with_the_image(seed):
    torch.manual_seed(seed)
    warp = Warp(torch.zeros(4, 1, *SHAPE), 1.0)
    points = torch.rand(4, 50, 3) * (torch.tensor(SHAPE) - 5) + 2
    moved = warp.landmarks(torch.cat([points, torch.ones(4, 50, 1)], dim=2))[..., :3]
    where = (moved / (torch.tensor(SHAPE) - 1) * 2 - 1).flip(-1)[:, :, None, None]
    came_from = torch.nn.functional.grid_sample(
        warp.image(INDICES.expand(4, -1, -1, -1, -1)), where, align_corners=True
    )
    inside = (where.abs() < 1).all(dim=-1)[..., 0, 0]
    assert inside.float().mean() > 0.6 and (moved - points)[inside].norm(dim=1).mean() > 1
    assert (came_from[..., 0, 0].mT - points)[inside].abs().max() < 0.3


def test_absent_and_unknown_landmarks_stay_so_and_none_lies_outside():
    torch.manual_seed(0)
    labels = torch.tensor([[np.nan, np.nan, np.nan, 1], [20, 16, 28, 0], [0, 0, 0, 1]]).expand(32, 3, 4)
    moved = Warp(torch.zeros(32, 1, *SHAPE), 1.0).landmarks(labels)
    assert moved[:, 0, :3].isnan().all() and moved[:, 1].isfinite().all() and moved[..., 3].equal(labels[..., 3])
    assert 0 < moved[:, 2, 0].isnan().sum() < 32 and not (moved[..., :3] < -0.5).any()


@pytest.mark.parametrize("seed", range(3))
def test_label_maps_move_with_the_image_and_keep_their_sides(seed):
    torch.manual_seed(seed)
    left, right = ((INDICES - torch.tensor([x, 16, 28]).view(3, 1, 1, 1)).norm(dim=0) < 5 for x in (28, 12))
    labels, warp = (left + 2 * right).to(torch.uint8).expand(4, *SHAPE), Warp(torch.zeros(4, 1, *SHAPE), 0.5)
    moved, image = warp.labels(labels), warp.image(AIR + (labels > 0)[:, None].float())
    assert (moved > 0).eq(image[:, 0] > AIR + 0.5).float().mean() > 0.9999 and not moved.equal(labels)
    assert INDICES[0].expand_as(moved)[moved == 1].mean() > INDICES[0].expand_as(moved)[moved == 2].mean() + 10


def test_other_greys_leave_air_alone_and_bone_brighter_than_flesh():
    torch.manual_seed(0)
    image = torch.tensor([AIR, 0, 1, DENSEST]).repeat_interleave(14).expand(16, 1, *SHAPE)
    greys = regraded(image)
    assert (greys[image == AIR] == AIR).all() and greys.max() <= DENSEST and not greys.equal(image)
    assert greys[image == 0].max() < greys[..., 30:40].min()


def test_a_learner_lowers_its_loss_and_waits_when_its_pool_is_stale(tmp_path):
    config = Training(tmp_path).workflow("ian_segmentation", "straightened", painted_on="cpu").parser
    learner, shape = Learner(config, batch_size=2, pool_size=2, from_scratch=True), (3, 16, 16, 16)
    assert not learner.step(0)
    labels = np.zeros(shape, np.uint8)
    labels[:, 5:11, 5:11] = 1
    learner.arrived.append({"image": labels[:, None].astype(np.float16), "label": labels})
    assert learner.step(0.1)
    first = learner.loss.item()
    while learner.step(0.1):
        assert learner.steps < 50
    assert learner.steps > 40 and learner.loss < 0.8 * first


def test_a_run_changes_only_its_stage_and_is_never_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(anatomy, "entries", lambda folder, entries=anatomy.entries: entries(folder)[:5])
    words = ["close_up", "-o", str(tmp_path / "run"), "--seconds=0.01", "--batch-size=1", "--pool-size=4"]
    main(words)
    result = tmp_path / "run/skull_coarse_jsd/model.pt"
    new, old = read_weights(result), read_weights(BUNDLES_DIR / "skull_coarse_jsd/models/model.pt")
    assert {key.split(".")[0] for key in old if not new[key].equal(old[key])} == {"close_up"}
    assert "close_up" in load_runner("skull_coarse_jsd", result).network
    with pytest.raises(InputError, match="run: exists"):
        main(words)

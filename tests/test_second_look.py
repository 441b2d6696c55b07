"""The straightened view of a canal, its network, and weights that were saved without that."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import ROOT, canal_line, centres_mm, dice
from scipy.spatial import KDTree

from cmf_common.cases import Case, Job
from cmf_common.grid import Box, Grid
from cmf_common.scans import read_volume
from cmf_common.second_look import FirstLook
from cmf_common.sides import Side
from cmf_common.straightening import Straightening
from cmf_common.training.straight_sampling import StraightSampler
from cmf_common.tubes import draw_lines, evenly
from cmf_common.volume import Volume
from cmf_common.weights import part_of, read_weights
from cmfkit.chain import load_runner
from cmfkit.simulator.examples import Population
from cmfkit.train import Training
from cmfkit.weight_files import weights_by_bundle

BUNDLES = {"ian_segmentation": "canal", "deep_label_expansion": "expansion"}
VIEW = ([32, 32, 120], [0.55, 0.55, 0.75])


def shipped(bundle):
    return read_weights(ROOT / "bundles" / bundle / "models/model.pt")


def one_network(bundle, folder):
    """As releases before 0.4.0 saved it."""
    torch.save({key: value for key, value in shipped(bundle).items() if "straightened" not in key}, folder / "old.pt")
    return folder / "old.pt"


@pytest.mark.parametrize("seed", range(6))
def test_a_view_follows_the_line_and_maps_back_to_where_it_looked(seed):
    rng, side = np.random.default_rng(seed), Side(1 + seed % 2)
    line = canal_line(3 - 2 * side, 60) * rng.uniform(0.7, 1.1, 3) + rng.normal(0, 100, 3)
    view = Straightening.along(rng.permutation(line), side, *VIEW, rng.normal(0, 0.1))
    assert KDTree(view.positions_mm()[15:17, 15:17].mean(axis=(0, 1))).query(line)[0].max() < 0.8
    grid, near = Grid.covering(Box.around(line).grown(20), 2.0), line[3:-3] + rng.uniform(-2, 2, (54, 3))
    coordinates = view.straightened(torch.from_numpy(centres_mm(grid)).movedim(-1, 0), grid)
    np.testing.assert_allclose(np.transpose([view.at(one, near).numpy() for one in coordinates]), near, atol=0.01)
    assert view.at(coordinates[0], line + np.array([0, -20, 40])).isnan().all()


def test_the_right_view_is_the_mirror_image_of_the_left():
    left, right = (Straightening.along(canal_line(3 - 2 * side), side, *VIEW, 0.1) for side in Side)
    np.testing.assert_allclose(right.positions_mm(), left.positions_mm() * [-1, 1, 1], atol=1e-6)
    assert left.steps_mm[0, 0] > 0 and left.steps_mm[1, 2] > 0 and left.steps_mm[2, 1] > 0


def test_each_showing_of_a_canal_is_another_view_of_all_of_it():
    rng = np.random.default_rng(0)
    draft = StraightSampler(*VIEW, 0.5)(Population(fields={"head": 1.0})[0], rng)
    views = [(draft(rng)["label"] == 1).numpy() for _ in range(6)]
    assert max(dice(views[0], other) for other in views[1:]) < 0.95
    assert [view.sum() for view in views] == pytest.approx([np.median([view.sum() for view in views])] * 6, rel=0.25)
    assert min(view.any(axis=(0, 1)).sum() for view in views) > 60


def test_it_mends_a_detour_of_the_first_network_and_doubts_that_stretch(simulated, tmp_path):
    runner = load_runner("ian_segmentation")
    case = Case(Job(simulated / "scan.nii.gz", tmp_path, (simulated / "tracing.mrk.json",)))
    roof, true = evenly(case.tracing[Side.RIGHT], 0.5), read_volume(simulated / "canal.nii.gz").mask(2).points_mm()
    detour = roof + np.outer(1 + 4 * np.exp(-np.square(np.linspace(-4, 4, len(roof)))), [0, 0.5, -0.85])
    grid, decode = Grid.covering(Box.around(roof).grown(12), 0.5), runner.postprocessing.transforms[0]
    chance = Volume(draw_lines(grid, [detour], 1.3).voxels.astype(np.float32), grid)
    first = FirstLook(Side.RIGHT, case.scan.sample(grid)[None], chance, np.ones(grid.shape, bool))

    def gap_and_doubts(look):
        with torch.inference_mode():
            path, doubts = look(runner.network, first, lambda chance: decode.finder(chance, first.allowed))
        return KDTree(true).query(path.line_mm[10:-10])[0].max(), doubts["the two networks disagree on its course"]

    (before, none), (after, doubted) = (gap_and_doubts(look) for look in (replace(decode.look, share=0), decode.look))
    assert after < 0.7 < 1.5 < before
    assert not none.any() and doubted[len(doubted) // 2] and doubted.mean() < 0.5


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_faint_second_course_beside_a_canal_puts_that_stretch_in_doubt(bundle):
    runner = load_runner(bundle)
    decode, line = runner.postprocessing.transforms[0], np.linspace([30, 0, 0], [30, 60, 0], 61)
    grid = Grid.covering(Box.around(line).grown(12), 0.5)
    canal, beside = (draw_lines(grid, [one], 1.0).voxels for one in (line, np.add(line[26:35], [0, 0, 2.5])))

    def doubted(chance):
        image = torch.zeros(1 + (bundle == "deep_label_expansion"), *grid.shape)
        first = FirstLook(Side.LEFT, image, Volume(chance.astype("f4"), grid), canal >= 0)
        with torch.inference_mode():
            look = replace(decode.look, share=0, sharp_mm=1.0)
            return look(runner.network, first, lambda one: decode.finder(one, first.allowed))[1]["its outline is vague"]

    assert not doubted(canal).any()
    stretch = doubted(np.maximum(canal, 0.1 * beside))
    assert stretch[len(stretch) // 2] and stretch.mean() < 0.35


@pytest.mark.parametrize("bundle", BUNDLES)
def test_weights_without_it_still_run(bundle, simulated, own_result, tmp_path):
    old = one_network(bundle, tmp_path)
    assert weights_by_bundle([old]) == {bundle: old}
    case = Case(Job(simulated / "scan.nii.gz", own_result, (simulated / "tracing.mrk.json",)))
    load_runner(bundle, old).process(case)
    found, true = case.results.volume("canal.nii.gz"), read_volume(simulated / "canal.nii.gz")
    assert all(dice(found.voxels == side, true.voxels == side) > 0.7 for side in Side)


@pytest.mark.parametrize("bundle", BUNDLES)
def test_weights_without_it_gain_it_by_training_on_from_the_shipped_one(bundle, tmp_path):
    settings = {"epochs": 1, "steps_per_epoch": 1, "validation_patches": 1, "stages#straightened#learning_rate": 0}
    training = Training(tmp_path / "run", None, settings, weights={bundle: one_network(bundle, tmp_path)})
    training.run_stage(bundle, BUNDLES[bundle])
    tuned = read_weights(tmp_path / "run/model.pt")
    assert not part_of(tuned, "straightened")
    training.run_stage(bundle, "straightened")
    state = read_weights(tmp_path / "run/model.pt")
    assert state["straightened.classes.weight"].equal(shipped(bundle)["straightened.classes.weight"])
    assert state["classes.weight"].equal(tuned["classes.weight"])

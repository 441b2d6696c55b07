import numpy as np
import pytest
from conftest import centres_mm, random_grid
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation

from cmf_common.alignment import fit_similarity
from cmf_common.chances import labels_on
from cmf_common.grid import Box, Grid
from cmf_common.interpolation import interpolated
from cmf_common.tubes import draw_tube
from cmf_common.volume import Volume
from cmfkit.simulator.spline import Spline, invert

seeds = pytest.mark.parametrize("seed", range(6))


@seeds
def test_resampling_and_binning_keep_a_linear_field(seed):
    rng = np.random.default_rng(seed)
    source, target, slope = random_grid(rng), random_grid(rng, size_mm=15), rng.normal(size=3)
    ramp = Volume((centres_mm(source) @ slope).astype(np.float32), source)
    for volume in (ramp, ramp.binned_toward(2.0)):
        np.testing.assert_allclose(volume.resampled(target).voxels, centres_mm(target) @ slope, atol=1e-3)


@seeds
def test_working_in_parts_changes_nothing(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    source, target = random_grid(rng, 30), random_grid(rng, 36)
    volume = Volume(rng.integers(0, 1000, source.shape).astype(np.int16), source)
    whole = volume.resampled(target, -7, as_float=True).voxels
    monkeypatch.setattr("cmf_common.volume._PART_VOXELS", 3000)
    np.testing.assert_allclose(volume.resampled(target, -7, as_float=True).voxels, whole, atol=0.01)
    labels = Volume(np.digitize(np.linalg.norm(centres_mm(source) - 3, axis=-1), [5, 8]), source)
    shell, ijk = labels.piece(1), np.argwhere(labels.voxels == 1)
    assert shell.grid.shape == tuple(np.ptp(ijk, axis=0) + 1)
    np.testing.assert_allclose(shell.points_mm(), source.to_world(ijk), atol=1e-6)
    assert labels.piece(3).voxels.size == 0 and labels.box(lambda values: values > 2) is None


@seeds
def test_a_window_holds_every_voxel_of_the_box(seed):
    rng = np.random.default_rng(seed)
    grid, box = random_grid(rng), Box.around(rng.uniform(-25, 25, (3, 3)))
    inside = ((centres_mm(grid) >= box.low_mm) & (centres_mm(grid) <= box.high_mm)).all(axis=-1)
    assert inside[grid.window(box)].sum() == inside.sum() > 0


@seeds
def test_a_tube_is_the_analytic_capsule_on_any_grid(seed):
    rng = np.random.default_rng(seed)
    labels, (start, end) = Volume.empty(random_grid(rng)), rng.uniform(-10, 10, (2, 3))
    draw_tube(labels, np.array([start, end]), 1.5)
    offset = centres_mm(labels.grid) - start
    along = (offset @ (end - start) / np.sum((end - start) ** 2)).clip(0, 1)
    distance = np.linalg.norm(offset - along[..., None] * (end - start), axis=-1)
    assert labels.voxels[distance < 1.49].all()
    assert not labels.voxels[distance > 1.51].any()


@seeds
def test_chances_give_a_ball_of_the_right_size_and_place(seed):
    rng = np.random.default_rng(seed)
    coarse, centre = Grid.centred([0, 0, 0], 24, 2.0), rng.uniform(-4, 4, 3)
    chance = (127.5 + 40 * (9 - np.linalg.norm(centres_mm(coarse) - centre, axis=-1))).clip(0, 255).round()
    labels = labels_on(random_grid(rng), {2: Volume(chance.astype(np.uint8), coarse)})
    assert (labels.voxels == 2).sum() * labels.grid.voxel_mm3 == pytest.approx(4 / 3 * np.pi * 9**3, rel=0.04)
    np.testing.assert_allclose(labels.points_mm().mean(axis=0), centre, atol=0.1)


@seeds
def test_similarity_is_recovered_and_never_mirrors(seed):
    rng = np.random.default_rng(seed)
    source = rng.normal(0, 30, (8, 3))
    target = 1.2 * Rotation.random(random_state=rng).apply(source) + 5
    np.testing.assert_allclose(apply_affine(fit_similarity(source, target), source), target, atol=1e-6)
    assert np.linalg.det(fit_similarity(source, target * [-1, 1, 1])) > 0


@seeds
def test_a_spline_interpolates_and_inverts(seed):
    rng = np.random.default_rng(seed)
    source, others = rng.normal(0, 40, (2, 20, 3))
    target = source + rng.normal(0, 2, source.shape)
    spline = Spline(source, target)
    np.testing.assert_allclose(spline(source), target, atol=1e-6)
    np.testing.assert_allclose(invert(spline, spline(others)), others, atol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_interpolating_axis_by_axis_agrees_with_itk(seed):
    rng = np.random.default_rng(seed)
    source = random_grid(rng, 12)
    volume = Volume(rng.integers(-1000, 2000, source.shape).astype(np.int16), source)
    steps = np.eye(4)
    steps[:3, :3] = np.eye(3)[rng.permutation(3)] * rng.uniform(0.5, 1.7, 3) * rng.choice([-1, 1], 3)
    steps[:3, 3] = np.array(source.shape) / 2 - steps[:3, :3] @ rng.uniform(5, 25, 3)
    grid = Grid((30, 31, 32), source.affine @ steps) if seed % 4 else random_grid(rng, 14)
    expected = volume.resampled(grid, -5, as_float=True).voxels
    assert (expected != -5).any() and (expected == -5).any()
    np.testing.assert_allclose(interpolated(volume, grid, -5), expected, atol=0.05)

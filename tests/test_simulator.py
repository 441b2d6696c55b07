from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from cmf_common.grid import Box, Grid
from cmf_common.intensity import AIR, Levels, Scan
from cmf_common.landmarks import GROUPS, INDEX, MIRROR, NAMES, ON_MANDIBLE, ON_SKULL, paired, rows
from cmf_common.tracings import read_tracing
from cmf_common.training.augmentation import RandomMove
from cmf_common.training.stored import LabelledScan, spread_points
from cmf_common.volume import Volume
from cmfkit.simulator import anatomy
from cmfkit.simulator.cutting import Cut
from cmfkit.simulator.deformations import sink_upper_lip
from cmfkit.simulator.donors import SPLITS, donors_of
from cmfkit.simulator.examples import Population
from cmfkit.simulator.export import export_case

HEADS = Population(fields={"head": 1.0})


def test_all_175_landmarks_are_placed_with_left_on_the_left():
    placed = np.array([anatomy.landmarks_mm(entry) for entry in anatomy.points()])
    assert np.isfinite(placed[..., 0]).any(axis=0).all()
    left = rows([name for name in NAMES if name.endswith("-L")])
    assert np.nanmin(placed[:, left, 0] - placed[:, MIRROR[left], 0]) > 0


def test_the_splits_share_no_mandible():
    names = [name for split in SPLITS for name in donors_of(split).mandibles]
    assert len(names) == len(set(names)) == 44


def test_a_seed_gives_the_same_scan():
    grid = Grid.centred([25, 35, -80], 32, 1.0)
    assert torch.equal(HEADS[3].render(grid).image, HEADS[3].render(grid).image)


@pytest.mark.parametrize("seed", range(4))
def test_labels_landmarks_and_tracings_agree(seed):
    example = HEADS[seed]
    grid = Grid.covering(Box.around(example.landmarks_mm[np.isfinite(example.landmarks_mm[:, 0])]).grown(5), 1.0)
    view = example.render(grid)
    bones, canal = Volume(view.bones.numpy(), grid), Volume(view.canal.numpy(), grid)
    for label, names in ((1, ON_SKULL), (2, ON_MANDIBLE)):
        points = example.landmarks_mm[rows([name for name in names if name != "S"])]
        gaps = KDTree(bones.mask(label).points_mm()).query(points[np.isfinite(points[:, 0])])[0]
        # Bone is thinned at random, so a voxel centre can be over 1 mm away.
        assert np.median(gaps) < 1.2 and gaps.max() < 5
    assert (bones.voxels[canal.voxels > 0] == 2).all()
    for label, name in ((1, "MF-L"), (2, "MF-R")):
        assert KDTree(canal.mask(label).points_mm()).query(example.landmarks_mm[INDEX[name]])[0] < 3
    assert np.diff(example.landmarks_mm[rows(paired("Go")), 0]) > 50
    assert np.median(KDTree(canal.points_mm()).query(np.vstack(example.tracings_mm()))[0]) < 1.5
    assert view.image[view.bones == 2].mean() > 400


@pytest.mark.parametrize("seed", range(3))
def test_a_modelled_faces_landmarks_lie_on_its_skin(seed):
    example = next(one for one in map(HEADS.__getitem__, range(10 * seed, 99)) if one.person.modelled_face)
    points = example.landmarks_mm[rows(GROUPS["face"])]
    points = points[np.isfinite(points[:, 0])]
    grid = Grid.covering(Box.around(points).grown(6), 1.2)
    flesh = example.render(grid).image.numpy() > (example.scanner.air_hu - 50) / 2
    gaps = [KDTree(Volume(side, grid).points_mm()).query(points)[0] for side in (flesh, ~flesh)]
    assert len(points) > 35 and np.percentile(np.maximum(*gaps), 85) < 2


@pytest.mark.parametrize("seed", range(6))
def test_the_skin_over_a_bones_point_lies_straight_out_from_it(seed):
    at = dict(zip(NAMES, HEADS[seed].person.landmarks()[0], strict=True))
    ways = np.array([at[f"Or'-{side}"] - at[f"Or-{side}"] for side in "LR"] + [at["B'"] - at["B"]])
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    assert np.ptp(ways, axis=0).max() < 1e-6 and ways[0, 1] < -0.7
    assert at["Go'-R"][0] < at["Go-R"][0] < at["Go-L"][0] < at["Go'-L"][0] and at["Me'"][2] < at["Me"][2]


def test_a_sunken_lip_falls_behind_the_lower_one_and_leaves_the_nose():
    nose, edge, lower_lip, cheek = points = np.array([[0, -90, 20], [0, -90, 0], [0, -90, -8], [70, -40, 1.0]])
    # The map leads from the person to the face's donor, so the lip is met farther back.
    sunken = sink_upper_lip(lambda points: points, nose, edge, 10)
    assert sunken(edge[None] + [0, 7.5, 0])[0] == pytest.approx(edge, abs=0.2)
    assert sunken(points)[[0, 2, 3]] == pytest.approx(np.array([nose, lower_lip, cheek]), abs=0.01)


def test_no_modelled_face_is_scored_on():
    assert donors_of("train").faces and not any(donors_of(split).faces for split in SPLITS[1:])


def test_antegonion_lies_in_front_of_the_angle():
    for entry in anatomy.entries("mandibles"):
        notch, curve = (anatomy.landmarks_mm(entry)[rows(paired(name))] for name in ("Ag", "Goi"))
        assert (notch[:, 1] < curve[:, 1] - 2).all(), entry


def test_every_dentition_has_all_its_landmarks():
    assert {len(anatomy.points()[entry]) for entry in anatomy.entries("arches")} == {34}


def test_thinning_takes_no_wall_of_the_sinus_out_of_the_labels():
    example = Population("validation", {"head": 1.0}, fold=True)[0]
    example.materials = replace(example.materials, thickening_mm=-0.45)
    for foramen_mm in example.landmarks_mm[rows(paired("ION"))]:
        wall = example.render(Grid.centred(foramen_mm + np.array([0, 3, -8]), (20, 48, 20), 0.5)).bones == 1
        assert wall.any(dim=1).float().mean() > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_cut_scan_has_neither_tissue_nor_label_outside_its_field(seed):
    rng, grid = np.random.default_rng(seed), Grid.centred(0, 100, 4.0)
    bones = Volume(np.full(grid.shape, 2, np.uint8), grid)
    jaw = Volume(bones.voxels[:10, :10, :10], Grid.centred(0, 10, 4.0))
    scan = Scan(Volume(np.full(grid.shape, 900.0), grid), Levels(0, 1000))
    whole = LabelledScan(scan, grid.box, bones, None, spread_points(jaw), spread_points(None), {}, [])
    cut = RandomMove([0.9, 1.1], 10, 1, 1)(Cut(whole, rng), rng)
    view = cut.view(Grid.covering(cut.field.grown(8), 1.0))
    assert cut.whole is not whole and torch.equal(view.image > AIR, view.bones == 2)
    assert (view.bones == 2).sum() == pytest.approx(np.pi / 4 * cut.field.size_mm.prod(), rel=0.05)


def test_a_sector_gets_a_tracing_only_if_it_can_be_read(tmp_path):
    sectors, written = Population(fields={"sector": 1.0}), []
    for seed in [seed for seed in range(14) if sectors[seed].tracings_mm()]:
        export_case(sectors, seed, 2.0, 1, tmp_path / str(seed))
        tracing = tmp_path / str(seed) / "tracing.mrk.json"
        written.append(tracing.exists() and bool(read_tracing([tracing], Grid.covering(sectors[seed].field, 2.0))))
    assert set(written) == {True, False}

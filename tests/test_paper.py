"""The papers' networks, samplers and losses."""

import numpy as np
import pytest
import torch
from conftest import cmfkit
from layouts import phantom
from monai.bundle import ConfigParser
from monai.losses import DiceLoss
from monai.losses import FocalLoss as MonaiFocalLoss
from torch import nn

from cmf_common.blocks import SECOND_LOOKS
from cmf_common.configs import config_files
from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.intensity import FixedWindow, Scan
from cmf_common.landmark_list import STANDARD
from cmf_common.notes import Notes
from cmf_common.padunet import PadUNet
from cmf_common.spheres import SphereDecoder
from cmf_common.training.augmentation import RandomMove
from cmf_common.training.example import UNKNOWN
from cmf_common.training.grid_sampling import GridSampler
from cmf_common.training.paper_losses import FocalLoss, JaccardLoss, SphereLoss
from cmf_common.training.patches import Patches
from cmf_common.training.stored import LabelledScan, spread_points
from cmf_common.volume import Volume
from cmf_common.whole_volume import BlockInferer, to_paper_axes
from cmfkit.bundles import BUNDLES_DIR, STAGES
from cmfkit.chain import load_runner


def parsed(bundle, *overlays, config="train", **settings):
    parser = ConfigParser()
    parser.read_config(config_files(BUNDLES_DIR / bundle, config, ["paper.json", *overlays]))
    parser.update({"bundle_root": str(BUNDLES_DIR / bundle), **settings})
    return parser.get_parsed_content


def example_of(case, canal=None):
    canal, scan = canal or case.canal, Scan(case.scan, FixedWindow(0, 2100)(case.scan.voxels, ""))
    landmarks = {"MF-L": case.lines[0][0]}
    points = spread_points(case.bones), spread_points(canal)
    return LabelledScan(scan, scan.grid.box, case.bones, canal, *points, landmarks, case.lines)


@pytest.mark.parametrize("config", ["train", "inference"])
@pytest.mark.parametrize(("bundle", "count"), [("ian_segmentation", 19_086_425), ("deep_label_expansion", 19_087_289)])
def test_the_parameter_counts(bundle, count, config):
    assert sum(one.numel() for one in parsed(bundle, config=config)("network_def").parameters()) == count


@pytest.mark.parametrize(
    ("bundle", "stage", "overlays", "settings"),
    [(bundle, stage, [], {}) for bundle in STAGES for stage in STAGES[bundle] if stage not in SECOND_LOOKS]
    + [("ian_segmentation", "canal", [f"table2_row{row}.json"], {}) for row in (1, 3)]
    + [("skull_coarse_jsd", "segmentation", [], {"backbone": "vnet"})],
)
def test_each_network_takes_a_step_at_full_width(bundle, stage, overlays, settings):
    canal = stage in ("canal", "expansion")
    get = parsed(bundle, *overlays, stage=stage, patch=16 if canal else [32] * 3, **settings)
    network, chosen, case = get("network_def"), get("chosen"), example_of(phantom(0))
    case.landmarks.update(dict.fromkeys(STANDARD.names(), case.canal_points_mm()[0]))
    network = network[stage] if isinstance(network, nn.ModuleDict) else network
    patches = Patches([case], chosen["sampler"], 2, nonempty_batch=2 * canal)
    torch.manual_seed(0)
    batch = torch.utils.data.default_collate([patches[0], patches[1]][: 1 + canal])
    image, label, losses = batch.pop("image"), batch.pop("label"), []
    optimizer = torch.optim.Adam(network.parameters(), 1e-5)
    for step in range(2):
        losses.append(chosen["loss"](network(image, **batch), label))
        if not step:
            losses[0].backward()
            optimizer.step()
    assert losses[1] < losses[0]
    assert all(one.grad is not None for one in network.parameters())


def test_the_rows_of_table_2():
    rows = [parsed("ian_segmentation", f"table2_row{row}.json", width=2) for row in range(1, 9)]
    assert [type(get("network_def")).__name__ for get in rows] == ["JaskariNet"] * 2 + ["PadUNet"] * 6
    assert [get("network_def").pos_emb_layer is not None for get in rows[2:]] == [False, True, False, True, True, True]
    assert [get("training_labels") for get in rows] == ["circle"] * 4 + ["dense"] * 4
    assert [get("pretraining_labels") for get in rows] == [None] * 6 + ["circle", "deep"]
    assert [(get("patch"), get("batch_size")) for get in rows] == [(32, 24)] + [(80, 6)] * 7
    assert [get("postprocessing").transforms[0].largest_pieces for get in rows] == [2] + [0] * 7


def test_the_grid_covers_the_crop_and_a_block_is_where_its_corners_say():
    assert len(GridSampler([168, 280, 360], 80, 0.3).cells) == 3 * 4 * 5
    case = phantom(0)
    sampler = GridSampler(case.scan.grid.shape[::-1], 16, 1.5, canal_only=True, traced=True)
    whole = to_paper_axes(torch.from_numpy(case.canal.voxels > 0))
    for seed in range(5):
        patch = sampler(example_of(case), np.random.default_rng(seed))
        window = tuple(map(slice, *patch["corners"].long().view(2, 3), strict=True))
        assert torch.equal(patch["label"] == 1, whole[window]) and patch["label"].any()
        assert patch["label"][patch["image"][1] > 0].all() and 0 <= patch["image"].min() <= patch["image"].max() <= 1


@pytest.mark.parametrize("overlap", [0, 0.5])
def test_inference_covers_the_whole_volume_and_passes_each_blocks_corners(overlap):
    class Places(nn.Linear):
        def forward(self, blocks, corners):
            return blocks * 0 + (corners[0, 2] + torch.arange(8)) / 10

    chances = BlockInferer(8, overlap)(torch.zeros(1, 11, 5, 21), Places(1, 1))
    assert torch.allclose(chances.logit(), torch.arange(21.0)[:, None, None].expand(21, 5, 11) / 10, atol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_augmentation_moves_labels_with_the_image_and_renames_sides(seed):
    case = phantom(0, 0.75)
    moved = RandomMove([0.8, 1.2], 10, 1.0, seed % 2)(example_of(case), np.random.default_rng(seed))
    view = moved.view(case.scan.grid)
    assert view.image[(view.bones > 0) & (view.canal == 0)].mean() > 0.45 > 0.25 > view.image[view.canal > 0].mean()
    canal = Volume(view.canal.numpy(), case.scan.grid)
    assert canal.mask(1).points_mm()[:, 0].min() > 0 > canal.mask(2).points_mm()[:, 0].max()
    assert (moved.landmarks["MF-R"][0] < 0) if seed % 2 else (moved.landmarks["MF-L"][0] > 0)


def test_a_side_that_nobody_labelled_is_not_background():
    case = phantom(0)
    view = example_of(case, Volume(case.canal.voxels * (case.canal.voxels == 1), case.scan.grid)).view(case.scan.grid)
    assert (view.canal[case.canal.voxels == 2] == UNKNOWN).all() and (view.canal[case.canal.voxels == 1] == 1).all()


def test_the_losses_against_monais():
    torch.manual_seed(0)
    logits, labels = torch.randn(3, 3, 6, 6, 6), torch.randint(3, (3, 6, 6, 6))
    focal = (
        MonaiFocalLoss(to_onehot_y=True, gamma=2, use_softmax=True)(logits, labels[:, None]) * 3
    )  # it averages classes
    assert FocalLoss(2)(logits, labels).item() == pytest.approx(focal.item(), rel=1e-4)
    labels = (torch.arange(216).view(6, 6, 6) < torch.tensor([100, 25, 0]).view(3, 1, 1, 1)).long()
    each = DiceLoss(sigmoid=True, jaccard=True, reduction="none")(logits[:, :1], labels[:, None]).flatten()
    assert JaccardLoss(True)(logits[:, :1], labels).item() == pytest.approx(float(each[0] + each[1] / 4) / 3, rel=1e-4)


def test_spheres_decode_to_their_centres_and_unlabelled_landmarks_cost_nothing():
    labels = torch.tensor([[[5, 6, 7, 1], [14, 6, 7, 1], [np.nan] * 3 + [0]]], dtype=torch.float32)
    loss, grid = SphereLoss(3, 3, 2), Grid.aligned([10, 0, 0], (20, 12, 14), 2.0)
    classes = loss.targets(labels, grid.shape)[0]
    assert classes.flatten().bincount().tolist()[1:] == [123, 123]
    logits = 20.0 * nn.functional.one_hot(classes, 4).movedim(-1, 1)
    found = SphereDecoder(0.5)(logits[0], ["a", "b", "c"], grid, grid)
    assert [one.position_mm for one in found.values()] == [(20, 12, 14), (38, 12, 14), None]
    logits[0, 3, 0] = 40
    assert loss(logits, labels) < 1e-6 < loss(logits, labels.index_fill(2, torch.tensor(3), 1))


@pytest.mark.parametrize(("inputs", "padding"), [(1, "zeros"), (2, "replicate")])
def test_the_authors_checkpoint_imports_with_its_padding(tmp_path, capsys, inputs, padding):
    original = PadUNet(inputs, 1, 2, True, 24, padding).eval()
    state = {f"module.{key}": value for key, value in original.state_dict().items() if key != "replicates_edges"}
    layers = {f"ec{n}" for n in range(8)} | {f"dc{n}" for n in range(1, 10)} | {"pos_emb_layer", "final"}
    assert {key.split(".")[1] for key in state} == layers
    torch.save({"epoch": 3, "state_dict": state, "metric": np.float64(0.6), "optimizer": {}}, tmp_path / "best.pth")
    assert cmfkit("import", tmp_path / "best.pth", "-o", tmp_path) == 1 and "--padding" in capsys.readouterr().err
    assert cmfkit("import", tmp_path / "best.pth", "-o", tmp_path, "--padding", padding) == 0
    runner = load_runner(["ian_segmentation", "deep_label_expansion"][inputs - 1], tmp_path / "model.pt")
    block, corners = torch.rand(1, inputs, 24, 24, 24), torch.tensor([[0, 24, 48, 24, 48, 72.0]])
    assert torch.allclose(runner.network(block, corners), original(block, corners), atol=1e-4)
    assert runner.network.ec0[0].padding_mode == padding


def test_weights_cannot_smuggle_in_an_expression_or_run_at_another_spacing(tmp_path):
    state = PadUNet(1, 1, 2, True, 24).state_dict()
    for settings, message in (
        ({"width": "$print(1)"}, "damaged"),
        ({"width": 2, "patch": 24, "spacing_mm": 0.6}, "spacing_mm = 0.6"),
    ):
        torch.save(state | Notes("ian_segmentation", ["paper.json"], settings).as_entry(), tmp_path / "model.pt")
        runner = parsed("ian_segmentation", config="inference", weights=str(tmp_path / "model.pt"), width=2, patch=24)(
            "evaluator"
        )
        with pytest.raises(InputError, match=message):
            _ = runner.network

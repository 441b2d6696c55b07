import shutil

import pytest
import torch
from conftest import ROOT, cmfkit, monai_run

from cmf_common.errors import InputError, root_input_error
from cmf_common.training.example import NOT_MANDIBLE, UNKNOWN
from cmf_common.training.losses import PartialLabelLoss
from cmf_common.training.stage import Stage
from cmfkit.bundles import STAGES
from cmfkit.chain import load_runner
from cmfkit.train import train_stage

SHORT = {"epochs": 1, "steps_per_epoch": 2, "validation_patches": 2, "validate_every": 1}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    assert cmfkit("simulate", "-o", folder, "--count", 2, "--spacing", 1.1) == 0
    return folder


def weights(path):
    return torch.load(path, weights_only=True)


def same(first, second):
    return all(torch.equal(first[key], second[key]) for key in first)


@pytest.mark.parametrize(("bundle", "stage"), [(bundle, stage) for bundle in STAGES for stage in STAGES[bundle]])
def test_each_stage_fine_tunes_its_own_part_into_a_usable_model(dataset, tmp_path, bundle, stage):
    train_stage(bundle, stage, SHORT | {"dataset_dir": str(dataset), "output_dir": str(tmp_path)})
    shipped, tuned = weights(ROOT / f"bundles/{bundle}/models/model.pt"), weights(tmp_path / "model.pt")
    changed = {key.split(".")[0] for key in shipped if not torch.equal(shipped[key], tuned[key])}
    assert changed == {stage} if len(STAGES[bundle]) > 1 else "trunk" in changed
    load_runner(bundle, weights=str(tmp_path / "model.pt"))


def test_train_json_runs_by_itself_and_validates(dataset, tmp_path):
    run = monai_run(
        "configs/train.json", ROOT / "bundles/ian_segmentation", dataset_dir=dataset, output_dir=tmp_path, **SHORT
    )
    assert run.returncode == 0, run.stderr
    assert "validation_loss" in run.stdout and (tmp_path / "model.pt").exists()


def test_an_interrupted_run_resumes_to_the_same_weights_and_the_loss_falls(tmp_path, monkeypatch):
    def train(name):
        settings = SHORT | {
            "epochs": 2,
            "steps_per_epoch": 12,
            "initial_weights": "",
            "output_dir": str(tmp_path / name),
        }
        train_stage("bone_refinement", "surface", settings | {"device": "cpu"})

    def save_and_copy(stage):
        save(stage)
        losses.append(stage.trainer.state.metrics["loss"])
        if len(losses) == 1:
            shutil.copytree(tmp_path / "whole", tmp_path / "resumed")

    losses, save = [], Stage._save_checkpoint
    monkeypatch.setattr(Stage, "_save_checkpoint", save_and_copy)
    train("whole")
    train("resumed")
    assert len(losses) == 3 and losses[1] < losses[0]
    assert same(*(weights(tmp_path / name / "surface/weights.pt") for name in ("whole", "resumed")))
    assert not (tmp_path / "whole/model.pt").exists()  # the thin-bone network is still untrained


def test_training_never_overwrites_the_shipped_weights():
    with pytest.raises(RuntimeError) as caught:
        train_stage("ian_segmentation", "canal", SHORT | {"output_dir": str(ROOT / "bundles/ian_segmentation/models")})
    assert isinstance(cause := root_input_error(caught.value), InputError) and "would overwrite" in str(cause)


def test_unannotated_voxels_do_not_count():
    labels = torch.tensor([2, NOT_MANDIBLE, UNKNOWN], dtype=torch.uint8).view(1, 3, 1, 1)

    def loss(classes):
        return PartialLabelLoss()(30.0 * torch.eye(3)[classes].T.reshape(1, 3, 3, 1, 1), labels).item()

    assert [loss([2, 0, 2]), loss([2, 1, 1])] == pytest.approx([0, 0], abs=1e-4)
    assert loss([2, 2, 0]) > 1

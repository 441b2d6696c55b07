import json
import shutil
import subprocess
import sys
import time
import tracemalloc

import pytest
import torch
from conftest import ROOT, cmfkit, curve, monai_run, torchrun
from layouts import phantom

from cmf_common.blocks import ConvBlock
from cmf_common.datalist import Entry
from cmf_common.intensity import Levels
from cmf_common.landmark_list import STANDARD
from cmf_common.scans import write_nifti
from cmf_common.training.checkpoints import Checkpoint
from cmf_common.training.example import NOT_MANDIBLE, UNKNOWN
from cmf_common.training.folders import StoredCases
from cmf_common.training.losses import PartialLabelLoss
from cmf_common.training.muon import KernelMuon
from cmfkit.bundles import STAGES
from cmfkit.chain import load_runner
from cmfkit.train import Training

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
    Training(tmp_path, dataset, SHORT).run_stage(bundle, stage)
    shipped, tuned = weights(ROOT / f"bundles/{bundle}/models/model.pt"), weights(tmp_path / "model.pt")
    changed = {key.split(".")[0] for key in tuned if not torch.equal(shipped[key], tuned[key])}
    dropped = {key.split(".")[0] for key in shipped.keys() - tuned.keys()}
    undoing = {"bone": {"close_up"}, "canal": {"straightened"}, "expansion": {"straightened"}}  # what was learnt
    assert dropped == undoing.get(stage, set())
    assert "trunk" in changed if stage in ("teeth", "canal", "expansion") else changed == {stage}
    load_runner(bundle, weights=str(tmp_path / "model.pt"))


def test_train_json_runs_by_itself_and_validates(dataset, tmp_path):
    run = monai_run(
        "configs/train.json", ROOT / "bundles/ian_segmentation", dataset_dir=dataset, output_dir=tmp_path, **SHORT
    )
    assert run.returncode == 0, run.stderr
    assert len(curve(tmp_path / "canal", "loss/validation")) == 1 and (tmp_path / "model.pt").exists()


def tiny_run(dataset, folder, epochs):
    settings = SHORT | {
        "epochs": epochs,
        "steps_per_epoch": 4,
        "width": 2,
        "patch": 16,
        "spacing_mm": 2.0,
        "crop": [32, 48, 48],
    }
    options = [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    return ["train", "ian_segmentation", "--paper", "--dataset-dir", str(dataset), "-o", str(folder), *options]


def test_a_killed_run_resumes_to_the_same_weights(dataset, tmp_path, capsys):
    with subprocess.Popen([sys.executable, "-m", "cmfkit", *tiny_run(dataset, tmp_path / "killed", 8)]) as process:
        while process.poll() is None and not (tmp_path / "killed/canal/checkpoint.pt").exists():
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "killed/model.pt").exists()
    assert cmfkit(*tiny_run(dataset, tmp_path / "killed", 8), "--seed", 1) == 1
    assert "checkpoint.pt: is of a run with other seed" in capsys.readouterr().err
    for name, seed in (("killed", 0), ("whole", 0), ("other", 1)):
        assert cmfkit(*tiny_run(dataset, tmp_path / name, 8), "--seed", seed) == 0
    killed, whole, other = (weights(tmp_path / name / "model.pt") for name in ("killed", "whole", "other"))
    assert same(killed, whole) and not same(whole, other)
    assert curve(tmp_path / "killed/canal") == curve(tmp_path / "whole/canal")


def test_simulated_scans_resume_too_and_the_loss_falls(tmp_path, monkeypatch, capsys):
    def save_and_copy(checkpoint):
        save(checkpoint)
        if not (tmp_path / "resumed").exists():
            shutil.copytree(tmp_path / "whole", tmp_path / "resumed")

    save = Checkpoint.save
    monkeypatch.setattr(Checkpoint, "save", save_and_copy)
    for name in ("whole", "resumed"):
        Training(tmp_path / name, None, SHORT | {"epochs": 2, "steps_per_epoch": 12}, from_scratch=True).run_stage(
            "bone_refinement", "surface"
        )
    first, last = curve(tmp_path / "whole/surface")
    assert last < first and same(*(weights(tmp_path / name / "surface/weights.pt") for name in ("whole", "resumed")))
    assert not (tmp_path / "whole/model.pt").exists()  # the thin-bone network is still untrained
    options = ["--stage", "surface", "--from-scratch", "--fold"]  # but that run has seen the left-out head
    assert cmfkit("train", "bone_refinement", "-o", tmp_path / "whole", *options) == 1
    assert "of a run with other fold" in capsys.readouterr().err


def test_two_ranks_see_other_patches_and_hold_the_same_weights(dataset, tmp_path):
    (tmp_path / "rank.py").write_text(
        "import os, sys, torch\n"
        "from cmf_common.training.stage import Stage\n"
        "from cmfkit.cli import main\n"
        "end = Stage._end\n"
        "def record(stage):\n"
        "    seen = dict(stage.part.named_parameters()) | {'image': stage.trainer.state.output['image']}\n"
        "    torch.save(seen, stage.folder / f'rank{os.environ[\"RANK\"]}.pt')\n"
        "    end(stage)\n"
        "Stage._end = record\n"
        "sys.exit(main())\n"
    )
    run = torchrun(tmp_path / "rank.py", *tiny_run(dataset, tmp_path, 2), "--device", "cpu")
    assert run.returncode == 0, run.stderr
    first, second = (weights(tmp_path / f"rank{number}.pt") for number in (0, 1))
    assert not torch.equal(first.pop("image"), second.pop("image")) and same(first, second)
    assert len(curve(tmp_path / "canal")) == 2 and load_runner("ian_segmentation", tmp_path / "model.pt")


def test_500_scans_are_not_held_in_memory(tmp_path):
    case = phantom(0, 0.9)
    write_nifti(case.scan, tmp_path / "scan.nii")
    write_nifti(case.canal, tmp_path / "canal.nii")
    entries = [Entry(str(n), tmp_path / f"{n}.nii", canal=tmp_path / "canal.nii") for n in range(500)]
    for entry in entries:
        entry.image.hardlink_to(tmp_path / "scan.nii")
    cases = StoredCases(entries, STANDARD, lambda voxels, name: Levels(0, 1000))
    tracemalloc.start()
    assert all(len(example.canal_points_mm()) for example in cases)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 0.04 * 500 * case.scan.voxels.nbytes


@pytest.mark.parametrize("options", [[], ["--from-scratch"]])
def test_training_never_overwrites_the_shipped_weights(capsys, options):
    models = ROOT / "bundles/ian_segmentation/models"
    assert cmfkit("train", "ian_segmentation", "-o", models, *options) == 1
    assert "would overwrite" in capsys.readouterr().err and [path.name for path in models.iterdir()] == ["model.pt"]


def test_a_misspelt_setting_is_refused(tmp_path, capsys):
    assert cmfkit("train", "ian_segmentation", "-o", tmp_path, "--set", "epohcs=1") == 1
    assert "--set epohcs: no config" in capsys.readouterr().err


def test_unannotated_voxels_do_not_count():
    labels = torch.tensor([2, NOT_MANDIBLE, UNKNOWN], dtype=torch.uint8).view(1, 3, 1, 1)

    def loss(classes):
        return PartialLabelLoss()(30.0 * torch.eye(3)[classes].T.reshape(1, 3, 3, 1, 1), labels).item()

    assert [loss([2, 0, 2]), loss([2, 1, 1])] == pytest.approx([0, 0], abs=1e-4)
    assert loss([2, 2, 0]) > 1


def test_muon_steps_every_weight_and_a_settled_block_keeps_its_statistics():
    torch.manual_seed(0)
    network = torch.nn.Sequential(ConvBlock(1, 16), ConvBlock(16, 16)).to(memory_format=torch.channels_last_3d)
    network[1].settled = True
    before = {key: value.clone() for key, value in network.state_dict().items()}
    optimizer = KernelMuon(network.parameters(), 0.01, (0.9, 0.98), 0)
    network.train()(torch.randn(2, 1, 8, 8, 8)).square().mean().backward()
    optimizer.step()
    steps = {key: value - before[key] for key, value in network.state_dict().items()}
    assert {key for key, step in steps.items() if not step.any()} == {
        f"1.1.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")
    }
    assert torch.linalg.cond(steps["1.0.weight"].flatten(1)) < 2
    optimizer.load_state_dict(torch.optim.AdamW(network.parameters(), 0.5).state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.5

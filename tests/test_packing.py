"""The zips, away from the checkout."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from importlib import metadata

import numpy as np
import onnx.reference
import pytest
import torch
from conftest import ROOT, cmfkit, summary_of
from layouts import phantom, save
from monai import bundle as monai_bundle
from packaging.requirements import Requirement

from cmf_common.notes import Notes
from cmf_common.padunet import PadUNet
from cmf_common.weights import read_weights, save_weights
from cmfkit.bundles import ALL_BUNDLES, STAGES
from cmfkit.chain import chain_of, load_runner


@pytest.fixture(scope="module")
def zips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zips")
    assert cmfkit("pack", "-o", folder) == 0
    return folder


@pytest.fixture(scope="module")
def unzipped(zips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("any where é")
    for name in ALL_BUNDLES:
        monai_bundle.download(name, url=(zips / f"{name}.zip").as_uri(), bundle_dir=folder, progress=False)
    return folder


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs a Python that can import only the packages that the metadata lists, and what they require."""
    listed = json.loads((ROOT / "bundles/ian_segmentation/configs/metadata.json").read_text())
    site, waiting, seen = tmp_path_factory.mktemp("site"), ["monai", *listed["required_packages_version"]], set()
    while waiting:
        if (package := metadata.distribution(waiting.pop())).name not in seen:
            seen.add(package.name)
            needs = map(Requirement, package.requires or [])
            waiting += [one.name for one in needs if not one.marker or one.marker.evaluate({"extra": ""})]
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(f"{sysconfig.get_path('purelib')}/{top}")
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONWARNINGS": "ignore"}
    return lambda *words, cwd=site: subprocess.run(
        [sys.executable, "-S", *map(str, words)], cwd=cwd, env=environment, capture_output=True, text=True
    )


def test_the_zips_are_reproducible_and_never_replace_another(zips, tmp_path, capsys):
    assert cmfkit("pack", "-o", tmp_path) == 0
    for name in ALL_BUNDLES:
        digest = hashlib.sha256((tmp_path / f"{name}.zip").read_bytes()).hexdigest()
        assert (zips / f"{name}.zip.sha256").read_text() == f"{digest}  {name}.zip\n"
    (tmp_path / "ian_segmentation.zip").write_text("mine")
    assert cmfkit("pack", "-o", tmp_path) == 1 and "exists and differs" in capsys.readouterr().err
    assert (tmp_path / "ian_segmentation.zip").read_text() == "mine"


def test_all_zips_in_one_process_equal_the_chain(python, unzipped, simulated, chain_result, tmp_path):
    runs = [(name, {"output_dir": str(tmp_path)}) for name in chain_of(False)]
    traced = {"output_dir": str(tmp_path / "traced"), "tracing": str(simulated / "tracing.mrk.json")}
    runs += [(name, traced) for name in ("deep_label_expansion", "circle_expansion")]
    script = f"""from monai.bundle import run
for name, options in {runs}:
    run(config_file=name + "/configs/inference.json", image={str(simulated / "scan.nii.gz")!r}, **options)"""
    assert (done := python("-c", script, cwd=unzipped)).returncode == 0, done.stderr
    assert summary_of(tmp_path / "scan")["files"] == summary_of(chain_result)["files"]
    assert summary_of(tmp_path / "traced/scan")["canal"]["left"]["status"] == "found"


def test_a_zip_is_fine_tuned(python, unzipped, simulated, tmp_path):
    for name in ("a", "b"):
        shutil.copytree(simulated, tmp_path / "data" / name)
    options = [
        "--dataset_dir",
        tmp_path / "data",
        "--output_dir",
        tmp_path / "run",
        "--epochs",
        1,
        "--steps_per_epoch",
        2,
    ]
    command = ["-m", "monai.bundle", "run", "--config_file", "configs/train.json", "--validation_patches", 1, *options]
    assert (done := python(*command, cwd=unzipped / "ian_segmentation")).returncode == 0, done.stderr
    new, old = (
        read_weights(path / "model.pt")["classes.weight"]
        for path in (tmp_path / "run", unzipped / "ian_segmentation/models")
    )
    assert 0 < (new - old).abs().max() < 0.01


def test_zips_of_two_versions_in_one_process_are_refused(python, unzipped, tmp_path):
    other = shutil.copytree(unzipped / "circle_expansion", tmp_path / "other")
    (other / "cmf_common/__init__.py").write_text('__version__ = "9.9"')
    script = f"""from monai.bundle import create_workflow
for root in {[str(unzipped / "circle_expansion"), str(other)]}:
    create_workflow(config_file=root + "/configs/inference.json", workflow_type="infer")"""
    done = python("-c", script)
    assert done.returncode == 1 and f"error: {other}: has another version of cmf_common" in done.stderr


@pytest.mark.parametrize("name", ALL_BUNDLES)
def test_monais_checks_loader_and_exporters(unzipped, name, tmp_path, monkeypatch):
    monkeypatch.chdir(root := unzipped / name)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    files = {"meta_file": "configs/metadata.json", "config_file": "configs/inference.json"}
    monai_bundle.verify_net_in_out("network_def", **files, device="cpu")
    workflow = monai_bundle.create_workflow(config_file=files["config_file"], workflow_type="infer", logging_file=False)
    assert not workflow.check_properties()
    monkeypatch.setattr(monai_bundle.workflows, "fileConfig", lambda *_, **__: None)
    kind = {} if name in STAGES else {"workflow_type": "inference"}
    loaded = monai_bundle.load(name, bundle_dir=unzipped, device="cpu", **kind).eval()
    described = json.loads((root / files["meta_file"]).read_text())["network_data_format"]
    image = torch.rand(1, described["inputs"]["image"]["num_channels"], 32, 32, 32)
    monkeypatch.setattr("cmf_common.precision.cpu_has_bfloat16", lambda: False)  # exports are in float32
    expected = load_runner(name, device="cpu").network(image).detach()
    assert len(described["outputs"]["pred"]["channel_def"]) == expected.shape[1]
    torch.testing.assert_close(loaded(image), expected, atol=2e-3, rtol=1e-3)
    exported = files | {"ckpt_file": "models/model.pt", "input_shape": list(image.shape)}
    monai_bundle.ckpt_export("network_def", str(tmp_path / "model.ts"), **exported)
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(image), expected, atol=2e-3, rtol=1e-3)
    monai_bundle.onnx_export("network_def", str(tmp_path / "model.onnx"), **exported)
    runtime = onnx.reference.ReferenceEvaluator(str(tmp_path / "model.onnx"))
    np.testing.assert_allclose(
        runtime.run(None, {runtime.input_names[0]: image.numpy()})[0], expected, atol=5e-3, rtol=1e-3
    )


@pytest.mark.parametrize("name", STAGES)
def test_the_training_configs_have_the_required_properties(name, simulated, tmp_path):
    for case in ("a", "b"):
        shutil.copytree(simulated, tmp_path / "data" / case)
    config = str(ROOT / "bundles" / name / "configs/train.json")
    folders = {"dataset_dir": str(tmp_path / "data"), "output_dir": str(tmp_path / "run"), "validation_patches": 1}
    assert not monai_bundle.create_workflow(
        config_file=config, workflow_type="train", logging_file=False, **folders
    ).check_properties()


def test_a_users_own_weights_travel_with_their_preset(python, tmp_path):
    save(phantom(0).scan, tmp_path / "scan.nii")
    notes = Notes("ian_segmentation", ["paper.json"], {"width": 2, "spacing_mm": 3.0, "patch": 32})
    save_weights(PadUNet(1, 1, 2, True, 32, "zeros"), tmp_path / "run/model.pt", notes)
    assert cmfkit("pack", "--weights", tmp_path / "run", "-o", tmp_path / "zips") == 0
    (packed,) = (tmp_path / "zips").glob("*.zip")
    zipfile.ZipFile(packed).extractall(tmp_path)
    assert "not the shipped weights" in (tmp_path / "ian_segmentation/docs/README.md").read_text()
    options = ["--image", tmp_path / "scan.nii", "--output_dir", tmp_path / "out"]
    done = python(
        "-m", "monai.bundle", "run", "--config_file", tmp_path / "ian_segmentation/configs/inference.json", *options
    )
    assert done.returncode == 0, done.stderr
    used = summary_of(tmp_path / "out/scan")["stages"]["ian_segmentation"]["weights_sha256"]
    assert used == hashlib.sha256((tmp_path / "run/model.pt").read_bytes()).hexdigest()


def test_run_takes_a_shared_bundle_or_only_its_weights(unzipped, own_result, full_result, tmp_path):
    shared = shutil.copytree(unzipped / "ian_segmentation", tmp_path / "theirs/renamed")
    config = shared / "configs/inference.json"
    config.write_text(config.read_text().replace('"coarsest_mm": 1.6', '"coarsest_mm": 0.1'))
    archive = shutil.make_archive(tmp_path / "theirs", "zip", tmp_path / "theirs")
    command = ["run", full_result.parents[1] / f"{full_result.name}.nii.gz", "-o", own_result.parent]
    assert cmfkit(*command, "--weights", archive) == 0
    assert summary_of(own_result) == summary_of(full_result)
    done = subprocess.run([sys.executable, "-m", "cmfkit", *command, "--bundle", archive, "--no-report"])
    assert done.returncode == 0 and "too coarse" in summary_of(own_result)["canal"]["left"]["reason"]

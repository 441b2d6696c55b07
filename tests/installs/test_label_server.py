"""A real MONAI Label server on loopback. `make test-label` runs this in an environment of its own."""

import contextlib
import io
import json
import shlex
import shutil
import socket
import subprocess
import time

import httpx
import numpy as np
import pytest
import SimpleITK as sitk
from conftest import cmfkit, dice, summary_of

from cmf_common.jobs import list_jobs
from cmf_common.landmark_files import read_landmarks
from cmf_common.scans import read_volume
from cmf_common.structures import combined
from cmf_common.volume import Volume
from cmf_common.weights import read_weights
from cmfkit.bundles import ALL_BUNDLES
from cmfkit.chain import load_runner


@pytest.fixture(scope="module")
def folder(simulated, tmp_path_factory):
    """The scan is in an axis order that is neither RAS nor LPS. `cli/<bundle>` has the results after each bundle."""
    folder = tmp_path_factory.mktemp("label")
    (folder / "studies").mkdir()
    sitk.WriteImage(
        sitk.DICOMOrient(sitk.ReadImage(simulated / "scan.nii.gz"), "PIR"), scan := folder / "studies/head.nii.gz"
    )
    for bundle in ALL_BUNDLES:
        load_runner(bundle).run(list_jobs(scan, None, folder / "out", simulated / "tracing.mrk.json"))
        shutil.copytree(folder / "out/head", folder / "cli" / bundle)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert cmfkit("label-app", "-o", folder / "app", "--studies", folder / "studies", "--port", port) == 0
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(shlex.split(printed.getvalue()), stdout=log, stderr=log, cwd=folder) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client,
    ):
        try:
            while "Uvicorn running on http://127.0.0.1" not in (folder / "server.log").read_text():
                assert process.poll() is None, (folder / "server.log").read_text()
                time.sleep(0.5)
            yield client
        finally:
            process.terminate()


def infer(server, model, upload=None, output="image", **params):
    files = {"label": (upload.name, upload.read_bytes())} if upload else None
    query = {"image": "head", "output": output}
    return server.post(f"/infer/{model}", params=query, data={"params": json.dumps(params)}, files=files)


def mask_of(response, path):
    assert response.status_code == 200, response.text
    path.write_bytes(response.content)
    return read_volume(path)


def coarse_zip(folder, after):
    shutil.make_archive(folder / after, "zip", folder / "cli" / after)
    return folder / f"{after}.zip"


def test_info(server):
    reply = server.get("/info/", headers={"Origin": "http://127.0.0.1:1"})
    assert "access-control-allow-origin" not in reply.headers
    models = reply.json()["models"]
    assert list(models) == ["bones_and_canals", *ALL_BUNDLES]
    assert models["bones_and_canals"]["labels"] == {"midface": 1, "mandible": 2, "left canal": 3, "right canal": 4}
    assert models["deep_label_expansion"]["labels"] == {"left canal": 1, "right canal": 2}


def test_each_bundle_in_mixed_order_equals_the_command_line(server, folder, simulated, tmp_path):
    tracing = simulated / "tracing.mrk.json"
    for model, upload, name in (
        ("circle_expansion", tracing, "canal"),
        ("bone_refinement", coarse_zip(folder, "skull_coarse_jsd"), "bones"),
        ("ian_segmentation", coarse_zip(folder, "tooth_landmarks"), "canal"),
        ("skull_coarse_jsd", None, "bones"),
        ("deep_label_expansion", tracing, "canal"),
        ("circle_expansion", tracing, "canal"),
    ):
        served, own = (
            mask_of(infer(server, model, upload), tmp_path / "m.nii.gz"),
            read_volume(folder / f"cli/{model}/{name}.nii.gz"),
        )
        assert served.grid.matches(own.grid) and own.voxels.any() and np.array_equal(served.voxels, own.voxels), model
    points = infer(server, "tooth_landmarks", coarse_zip(folder, "skull_coarse_jsd"), "json").json()["landmarks"]
    for name, own in read_landmarks(folder / "cli/tooth_landmarks/landmarks.csv").items():
        assert (tuple(points[name]["position_mm"] or ()), points[name]["status"]) == (own.position_mm or (), own.status)


def test_one_click(server, folder, tmp_path):
    own = combined(*(read_volume(folder / f"cli/ian_segmentation/{name}.nii.gz") for name in ("bones", "canal")))
    served = mask_of(infer(server, "bones_and_canals", result_extension=".nrrd"), tmp_path / "m.nrrd")
    assert served.grid.matches(own.grid) and np.array_equal(served.voxels, own.voxels) and own.voxels.max() == 4


def test_the_coarse_answer_can_be_handed_on(server, folder, tmp_path):
    mask_of(infer(server, "skull_coarse_jsd"), coarse := tmp_path / "coarse.nii.gz")
    answer = infer(server, "skull_coarse_jsd", output="json").json()
    assert answer["bones"] == summary_of(folder / "cli/skull_coarse_jsd")["bones"]
    served = mask_of(infer(server, "bone_refinement", coarse, landmarks=answer["landmarks"]), tmp_path / "m.nii.gz")
    own = read_volume(folder / "cli/bone_refinement/bones.nii.gz")
    assert min(dice(served.voxels == label, own.voxels == label) for label in (1, 2)) > 0.95


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("deep_label_expansion", "needs a tracing"),
        ("circle_expansion", "needs a tracing"),
        ("bone_refinement", "needs skull_coarse_jsd's mask"),
        ("tooth_landmarks", "needs skull_coarse_jsd's mask"),
        ("ian_segmentation", "more than a jaw"),
    ],
)
def test_a_missing_input_is_named(server, model, message):
    assert (reply := infer(server, model)).status_code == 400 and message in reply.json()["detail"]


@pytest.mark.parametrize(
    ("model", "layer"), [("ian_segmentation", "classes"), ("skull_coarse_jsd", "segmentation.classes")]
)
def test_training_on_a_label_that_slicer_has_renumbered(server, folder, tmp_path, model, layer):
    own = combined(*(read_volume(folder / f"cli/ian_segmentation/{name}.nii.gz") for name in ("bones", "canal")))
    sitk.WriteImage(Volume(np.uint8([0, 4, 3, 2, 1])[own.voxels], own.grid).to_itk(), tmp_path / "label.nii.gz")
    names = [{"name": name, "idx": n} for n, name in enumerate(["right canal", "left canal", "mandible", "midface"], 1)]
    upload = {"label": ("label.nii.gz", (tmp_path / "label.nii.gz").read_bytes())}
    server.put(
        "/datastore/label?image=head&tag=final", data={"params": json.dumps({"label_info": names})}, files=upload
    ).raise_for_status()
    server.post(f"/train/{model}", json={"max_epochs": 1}).raise_for_status()
    while (task := server.get("/train/").json())["status"] in ("SUBMITTED", "RUNNING"):
        time.sleep(1)
    assert task["status"] == "DONE", "\n".join(task["details"])
    models = folder / "app/model" / model / "models"
    (trained,) = models.glob("trained_*.pt")
    new, old = (read_weights(path)[f"{layer}.weight"] for path in (trained, models / "model.pt"))
    assert not new.equal(old)
    upload, name = (coarse_zip(folder, "tooth_landmarks"), "canal") if model == "ian_segmentation" else (None, "bones")
    served = mask_of(infer(server, model, upload, model_filename=trained.name), tmp_path / "m.nii.gz")
    before = read_volume(folder / f"cli/{model}/{name}.nii.gz")
    assert all(0.6 < dice(served.voxels == label, before.voxels == label) < 1 for label in (1, 2))

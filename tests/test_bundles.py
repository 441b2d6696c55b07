"""The bundles as `python -m monai.bundle run` runs them."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import ROOT, dice, monai_run

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.intensity import Levels
from cmf_common.jobs import list_jobs
from cmf_common.scans import read_volume, write_nifti
from cmfkit.bundles import STAGES
from cmfkit.chain import BONE_BUNDLES, load_runner

BUNDLES = ROOT / "bundles"


def ways_to_run(bundle, elsewhere):
    root = BUNDLES / bundle
    return [
        ("configs/inference.json", root),
        ("inference.json", root / "configs"),
        (root / "configs/inference.json", elsewhere),
    ]


def test_one_by_one_from_any_folder_equals_the_chain(simulated, chain_result, tmp_path):
    for number, bundle in enumerate((*BONE_BUNDLES, "ian_segmentation")):
        run = monai_run(
            *ways_to_run(bundle, tmp_path)[number % 3], image=simulated / "scan.nii.gz", output_dir=tmp_path
        )
        assert run.returncode == 0, run.stderr
    alone, chained = (json.loads((folder / "summary.json").read_text()) for folder in (tmp_path / "scan", chain_result))
    assert {"bones.nii.gz", "canal.nii.gz", "landmarks.csv", "landmarks.mrk.json"} <= set(chained["files"])
    assert alone | {"stages": None, "measurements": None} == chained | {"stages": None, "measurements": None}


@pytest.mark.parametrize(
    ("bundle", "way", "least_dice"), [("circle_expansion", 1, 0.3), ("deep_label_expansion", 2, 0.7)]
)
def test_the_expansions(simulated, tmp_path, bundle, way, least_dice):
    inputs = {"image": simulated / "scan.nii.gz", "tracing": simulated / "tracing.mrk.json"}
    run = monai_run(*ways_to_run(bundle, tmp_path)[way], **inputs, output_dir=tmp_path)
    assert run.returncode == 0, run.stderr
    found, true = (read_volume(folder / "canal.nii.gz").voxels for folder in (tmp_path / "scan", simulated))
    assert min(dice(found == side, true == side) for side in (1, 2)) > least_dice


def test_no_input_is_a_short_error(tmp_path):
    run = monai_run(*ways_to_run("ian_segmentation", tmp_path)[0], output_dir=tmp_path)
    assert (run.returncode, run.stderr) == (1, "error: no input: give --image SCAN or --dataset_dir FOLDER\n")


@pytest.mark.parametrize("bundle", STAGES)
def test_weights_must_exist_and_fit(tmp_path, bundle):
    state = torch.load(BUNDLES / bundle / "models/model.pt", weights_only=True)
    state.popitem()
    torch.save(state, tmp_path / "short.pt")
    torch.save(torch.nn.Identity(), tmp_path / "pickle.pt")
    for name, message in (("none.pt", "missing"), ("short.pt", "do not fit"), ("pickle.pt", "not a plain")):
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            load_runner(bundle, weights=str(tmp_path / name))


@pytest.mark.parametrize("bundle", ["bone_refinement", "tooth_landmarks", "ian_segmentation"])
def test_a_later_bundle_asks_for_the_coarse_one(simulated, tmp_path, bundle):
    with pytest.raises(InputError, match="run skull_coarse_jsd first"):
        load_runner(bundle).run(list_jobs(simulated / "scan.nii.gz", None, tmp_path))
    assert not list(tmp_path.iterdir())


def test_the_canal_bundle_runs_alone_on_a_jaw(simulated, tmp_path):
    scan, true = (read_volume(simulated / f"{name}.nii.gz") for name in ("scan", "canal"))
    jaw = scan.grid.window(true.box().grown(18))
    write_nifti(scan.cropped(jaw), tmp_path / "jaw.nii")
    load_runner("ian_segmentation").run(list_jobs(tmp_path / "jaw.nii", None, tmp_path))
    found = read_volume(tmp_path / "jaw/canal.nii.gz").voxels
    assert min(dice(found == side, true.voxels[jaw] == side) for side in (1, 2)) > 0.6


@pytest.mark.parametrize(("voxel_mm", "refined_at_mm"), [(1.2, 1.2), (3.0, 2.0)])
def test_a_coarse_scan_is_not_refined_more_finely_than_itself(simulated, tmp_path, voxel_mm, refined_at_mm):
    scan = read_volume(simulated / "scan.nii.gz")
    write_nifti(scan.resampled(Grid.covering(scan.grid.box, voxel_mm), fill=-1200), tmp_path / "thick.nii")
    for bundle in ("skull_coarse_jsd", "bone_refinement", "ian_segmentation"):
        load_runner(bundle).run(list_jobs(tmp_path / "thick.nii", None, tmp_path))
    summary = json.loads((tmp_path / "thick/summary.json").read_text())
    assert np.isclose(summary["bones"]["mandible"]["spacing_mm"], refined_at_mm)
    assert "found" not in [side["status"] for side in summary["canal"].values()]


@pytest.mark.parametrize(("around_skull", "holder_kept"), [(0.0, False), (-0.4, True)])
def test_a_piece_in_the_air_is_dropped_unless_the_skull_is_dry(around_skull, holder_kept):
    decode = load_runner("skull_coarse_jsd").postprocessing.transforms[-2]
    image, bones = torch.full((40, 40, 40), -0.4), torch.zeros(2, 40, 40, 40)
    image[:26], bones[0, 5:20, 5:35, 5:35], bones[0, 32, 5:35, 5:35] = around_skull, 1, 1
    case, grid = SimpleNamespace(scan=SimpleNamespace(levels=Levels(0, 1))), Grid.centred([0, 0, 0], 40, 2.0)
    data = {"case": case, "grid": grid, "image": image, "pred": SimpleNamespace(bones=bones), "landmarks": {}}
    midface = decode(data)["bones"][1].voxels
    assert midface[10].any() and midface[32].any() == holder_kept

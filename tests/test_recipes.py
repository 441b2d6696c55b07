"""Both recipes from end to end, on tiny folders in the real layouts."""

import json
import math

import pytest
from conftest import cmfkit, curve
from layouts import phantom, save_maxillo

from cmf_common.grid import Grid
from cmf_common.landmark_files import read_landmarks
from cmf_common.results import sha256
from cmf_common.scans import read_volume, write_nifti
from cmf_common.training import folders
from cmf_common.weights import landmarks_of


def short(epochs, steps, **more):
    settings = {"epochs": epochs, "steps_per_epoch": steps, "validation_patches": 2, "validate_every": epochs} | more
    return [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]


@pytest.fixture
def read_in_training(monkeypatch):
    """The names of the cases whose volumes training opens."""
    names, read = set(), folders.read_volume
    monkeypatch.setattr(folders, "read_volume", lambda path, **how: names.add(path.parent.name) or read(path, **how))
    return names


@pytest.fixture(scope="module")
def maxillo(tmp_path_factory):
    splits = {"train": ["P0"], "val": ["P1"], "test": ["P2"], "synthetic": ["P3"]}
    root = save_maxillo(tmp_path_factory.mktemp("maxillo"), {f"P{n}": phantom(n) for n in range(4)}, splits)
    return root


def test_the_canal_papers_recipe_and_tables(maxillo, tmp_path, read_in_training):
    tiny = short(2, 25, width=2, patch=16, spacing_mm=1.5, crop=[32, 48, 64], batch_size=4)
    assert cmfkit("reproduce", maxillo, "-o", tmp_path, "--rows", 1, 6, 8, *tiny, "--small") == 0
    for stage in ("deep_label_expansion/expansion", "row1/canal", "row6/canal", "row8/pretraining"):
        first, last = curve(tmp_path / stage)
        assert last < first, stage
    assert read_in_training == {"P0", "P1", "P3"}
    assert {path.name for path in tmp_path.glob("expanded/*/*")} == {"P0", "P3"}
    assert [len((tmp_path / f"table{n}.csv").read_text().splitlines()) for n in (2, 4)] == [1 + 3, 1 + 4]


def test_the_canal_recipe_fine_tunes_the_shipped_weights(maxillo, tmp_path, read_in_training):
    assert cmfkit("train", "ian", "--dataset-dir", maxillo, "-o", tmp_path, *short(1, 2)) == 0
    assert read_in_training == {"P0", "P1", "P3"}
    assert len(list(tmp_path.glob("*/straightened/weights.pt"))) == 2
    assert (tmp_path / "ian_segmentation/test/ian_segmentation_summary.csv").exists()
    options = ["-o", tmp_path / "out", "--weights", tmp_path, "--no-report"]
    assert cmfkit("run", tmp_path / "data/P2/scan.nii", *options) == 0
    used = json.loads((tmp_path / "out/scan/summary.json").read_text())["stages"]["ian_segmentation"]
    assert used["weights_sha256"] == sha256(tmp_path / "ian_segmentation/model.pt")


@pytest.fixture(scope="module")
def clinic(simulated, tmp_path_factory):
    """Three scans with bones and a few landmarks, one of which is the clinic's own."""
    root = tmp_path_factory.mktemp("clinic")
    kept = ("name,", "N,", "Me,", "Go-", "ION-", "Gn,", "Pog',", "L0,", "U0,", "L3T-")
    lines = [line for line in (simulated / "landmarks.csv").read_text().splitlines() if line.startswith(kept)]
    volumes = {name: read_volume(simulated / name) for name in ("scan.nii.gz", "bones.nii.gz")}
    for number, spacing_mm in enumerate((1.5, 1.6, 1.7)):
        (case := root / f"simulated_{number}").mkdir()
        (case / "landmarks.csv").write_text("\n".join(lines).replace("Gn,", "Chin tip,"))
        for name, volume in volumes.items():
            grid = Grid.covering(volume.grid.box.grown(-2), spacing_mm)
            write_nifti(volume.resampled(grid, nearest=True), case / name)
    (root / "landmark_list.csv").write_text(
        "name,group,mirror\n"
        + "".join(f"{name},,\n" for name in ("N", "Me", "Go-L", "Go-R", "ION-L", "ION-R"))
        + "Chin tip,bone,Chin tip\n"
    )
    return root


def test_skullengines_recipe_on_an_own_list(clinic, tmp_path, read_in_training):
    tiny = short(2, 6, width=2, patch=[32] * 3, spacing_mm=3.0, learning_rate=0.01)
    assert cmfkit("train", "skull", "--paper", "--dataset-dir", clinic, "-o", tmp_path, *tiny) == 0
    stages = [path.parent for path in tmp_path.glob("*/*/checkpoint.pt")]
    assert len(stages) == 6 and all(curve(stage)[1] < curve(stage)[0] for stage in stages)
    tested = json.loads((tmp_path / "data/datalist.json").read_text())["test"][0]["name"]
    assert len(read_in_training) == 2 and tested not in read_in_training
    assert "Chin tip" in (tmp_path / "test/chain_landmarks.csv").read_text()


def test_fine_tuning_keeps_each_landmark_under_its_name(clinic, tmp_path):
    assert cmfkit("import", clinic, "-o", tmp_path / "data") == 0
    gentle = short(1, 1, **{"stages#bone#learning_rate": 1e-6})
    options = ["--stage", "bone", "--dataset-dir", tmp_path / "data", "-o", tmp_path / "run", *gentle]
    assert cmfkit("train", "skull_coarse_jsd", *options) == 0
    assert landmarks_of(tmp_path / "run/model.pt").names("bone") == [
        "N",
        "Me",
        "Go-L",
        "Go-R",
        "ION-L",
        "ION-R",
        "Chin tip",
    ]
    case = next(clinic.glob("simulated*"))
    assert (
        cmfkit("run", case / "scan.nii.gz", "-o", tmp_path, "--weights", tmp_path / "run/model.pt", "--no-report") == 0
    )
    found, true = (read_landmarks(folder / "landmarks.csv", None) for folder in (tmp_path / "scan", case))
    assert len(found) == 176 and found["S"].position_mm is None
    assert all(math.dist(found[name].position_mm, true[name].position_mm) < 6 for name in ("N", "Me", "Go-L", "ION-R"))

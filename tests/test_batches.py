"""`cmfkit run` on many scans: nothing is lost, mixed up or half written."""

import csv
import subprocess
import sys

import pytest
import torch
from conftest import ROOT, cmfkit, monai_run, torchrun
from layouts import phantom, save

from cmf_common.jobs import list_jobs
from cmf_common.landmarks import Landmark, Status
from cmf_common.markups import write_curves
from cmf_common.results import Results
from cmf_common.runner import Runner
from cmf_common.weights import read_weights
from cmfkit.chain import chain_of


@pytest.fixture
def scans(tmp_path):
    for seed, name in enumerate(["a/scan.nii", "b/scan.nii", "=患者 3.mha"]):
        save(phantom(seed, 2.0).scan, tmp_path / "in" / name)
    return tmp_path / "in"


@pytest.fixture
def processed(monkeypatch):
    """Each case and bundle that runs."""
    names, process = [], Runner.process

    def counted(runner, case):
        names.append((case.job.folder.name, runner.name))
        process(runner, case)

    monkeypatch.setattr(Runner, "process", counted)
    return names


def cohort(folder):
    return {row["case"]: row for row in csv.DictReader((folder / "cohort.csv").read_text("utf-8").splitlines())}


def test_a_folder_with_a_bad_case_and_twins_and_its_rerun(scans, capsys, processed):
    (scans / "bad.nrrd").touch()
    out = scans / "out"
    assert cmfkit("run", scans, "-o", out) == 1
    assert "1 of 4 scans failed" in (error := capsys.readouterr().err) and "bad.nrrd: cannot be read" in error
    rows = cohort(out)
    assert list(rows) == ["'=患者 3", "a_scan", "b_scan", "bad"] and [bool(row["error"]) for row in rows.values()] == [
        0,
        0,
        0,
        1,
    ]
    (scans / "bad.nrrd").unlink()
    (out / "a_scan/bones.nii.gz").unlink()
    for path in (out / "a_scan/notes.txt", out / "b_scan/landmarks.csv", out / "cohort.csv"):
        path.write_text("mine")
    processed.clear()
    assert cmfkit("run", scans, "-o", out) == 0 and processed == [("a_scan", name) for name in chain_of(False)]
    assert [(out / name).read_text() for name in ("a_scan/notes.txt", "b_scan/landmarks.csv", "cohort.csv")] == [
        "mine"
    ] * 3
    assert (out / "cohort.2.csv").exists()


def test_other_weights_options_or_scans_are_never_served(scans, tmp_path, processed, capsys):
    for bundle, key in (("ian_segmentation", "classes.bias"), ("tooth_landmarks", "maps.bias")):
        state = read_weights(ROOT / f"bundles/{bundle}/models/model.pt")
        torch.save(state | {key: state[key] + 1}, tmp_path / f"{bundle}.pt")
    scan, tracing = scans / "a/scan.nii", ["--tracing", tmp_path / "t.mrk.json"]
    for options, shift, bundles in (
        ([], 0, chain_of(False)),
        ([], 0, ()),
        (["--weights", tmp_path / "ian_segmentation.pt"], 0, ["ian_segmentation"]),
        (tracing, 0, ["deep_label_expansion"]),
        (tracing, 0, ()),
        (tracing, 1, ["deep_label_expansion"]),
        ([], 0, ["ian_segmentation"]),
        (["--weights", tmp_path / "tooth_landmarks.pt"], 0, chain_of(False)),
    ):
        processed.clear()
        write_curves([line + shift for line in phantom(0).lines], tmp_path / "t.mrk.json")
        assert cmfkit("run", scan, "-o", tmp_path / "out", "--no-report", *options) == 0
        assert processed == [("scan", name) for name in bundles]
    assert cmfkit("run", scans / "b/scan.nii", "-o", tmp_path / "out") == 1
    assert "holds the results of another scan" in capsys.readouterr().err


def test_names_are_told_apart():
    jobs = list_jobs(["x/a.nii", "y/A.mha", "x/b.nii", "x/b.mha", "c.zip", "./c.zip"], None, "out")
    assert [job.folder.name for job in jobs] == ["x_a", "y_A", "b.nii", "b.mha", "c"]


@pytest.mark.parametrize("step", ["write_text", "rename", "rename twice"])
def test_a_kill_while_saving_leaves_the_old_results(tmp_path, step):
    script = f"""
import os, pathlib, sys
from cmf_common.landmarks import Landmark
from cmf_common.results import Results
results = Results(pathlib.Path(sys.argv[1]), "scan")
results.put_landmarks({{"N": Landmark((9, 9, 9))}})
real, calls = pathlib.Path.{step.split()[0]}, []
def dying(*arguments):
    calls.append(1)
    return os._exit(9) if len(calls) == {len(step.split())} else real(*arguments)
pathlib.Path.{step.split()[0]} = dying
results.save()
"""
    folder, point = tmp_path / "case", Landmark((1, 2, 3), 1, Status.FOUND)
    (results := Results(folder, "scan")).put_landmarks({"N": point})
    results.save()
    (folder / "mine.txt").write_text("mine")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert subprocess.run([sys.executable, "-c", script, folder]).returncode == 9
    results = Results(folder, "scan")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    results.save()
    assert [path.name for path in tmp_path.iterdir()] == ["case"]


def test_ranks_share_the_cases(scans, tmp_path):
    run = torchrun("-m", "cmfkit", "run", scans, "-o", tmp_path / "out", "--device", "cpu")
    assert run.returncode == 0, run.stderr
    assert run.stderr.count(": skull_coarse_jsd") == 3 and len(cohort(tmp_path / "out")) == 3


def test_gipl_cannot_vouch_for_a_side(tmp_path):
    results = Results(tmp_path, "scan", sides_assumed=True)
    results.put_landmarks(dict.fromkeys(["Me", "Go-L"], Landmark((1, 2, 3), 1, Status.FOUND)))
    results.report("canal", "left", [])
    assert [results.landmarks()[name].status for name in ("Me", "Go-L")] == ["found", "uncertain"]
    assert results.summary["canal"]["left"]["status"] == "uncertain"


def test_a_wrong_path_output_or_option_gets_one_line(scans, tmp_path, capsys):
    scan = scans / "a/scan.nii"
    for arguments, message in (
        ((tmp_path / "no.nii", "-o", tmp_path), "no such file"),
        ((scan, "-o", scan / "out"), "cannot be written"),
    ):
        assert cmfkit("run", *arguments) == 1
        assert message in (error := capsys.readouterr().err) and error.count("\n") == 1
    with pytest.raises(SystemExit, match="2"):
        cmfkit("run", scan, "-o", tmp_path, "--tracnig", "x")
    assert capsys.readouterr().err == "error: unrecognized arguments: --tracnig x; see `cmfkit --help`\n"
    run = monai_run(
        "configs/inference.json", ROOT / "bundles/circle_expansion", image=scan, output_dir=tmp_path, ofset_mm=1
    )
    assert (run.returncode, run.stderr) == (
        1,
        "error: --ofset_mm: this bundle has no such setting; is --offset_mm meant?\n",
    )

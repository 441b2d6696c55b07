"""Scores against answers that are known from geometry or from MONAI."""

import csv
import math

import numpy as np
import pytest
import torch
from conftest import ROOT, canal_line, cmfkit, monai_run
from layouts import phantom
from monai import metrics

from cmf_common.evaluation.measures import compare
from cmf_common.evaluation.summary import summarise
from cmf_common.grid import Grid
from cmf_common.scans import write_nifti
from cmf_common.tables import write_rows
from cmf_common.tubes import draw_lines
from cmf_common.volume import Volume


def table(path, *keys):
    return {tuple(row[key] for key in keys): row for row in csv.DictReader(path.read_text().splitlines())}


def test_the_measures_are_monais():
    grid = Grid.centred([30, 0, 0], (70, 90, 50), np.array([0.5, 0.7, 0.9]))
    found, true = (
        draw_lines(grid, [line], radius).mask(1)
        for line, radius in ((canal_line(1)[2:] + 0.8, 2.6), (canal_line(1), 2))
    )
    pair, spacing = [torch.from_numpy(mask.voxels)[None, None] for mask in (found, true)], grid.spacing_mm.tolist()
    hits = (found.voxels & true.voxels).sum()
    expected = {
        "dice": metrics.compute_dice(*pair),
        "iou": metrics.compute_iou(*pair),
        "sensitivity": hits / true.voxels.sum(),
        "ppv": hits / found.voxels.sum(),
        "hd95_mm": metrics.compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing),
        "surface_dice": metrics.compute_surface_dice(*pair, [1.0], True, spacing=spacing),
    }
    assert compare(found, true) == pytest.approx({name: float(value) for name, value in expected.items()}, abs=1e-4)


def test_centreline_distance_sees_a_shift_and_a_gap_but_not_the_width():
    grid, line = Grid.centred([0, 0, 0], (41, 141, 41), 0.3), np.array([[0, -25, 0], [0, 25, 0.0]])
    true = draw_lines(grid, [line], 1.4).mask(1)

    def worst(lines, radius):
        return compare(draw_lines(grid, lines, radius).mask(1), true, tube=True)["centreline_worst_mm"]

    assert worst([line], 2.5) < 0.2
    assert worst([line + np.array([1.2, 0, 0])], 1.4) == pytest.approx(1.2, abs=0.1)
    assert worst([line * 0.4 + np.array([0, shift, 0]) for shift in (-15, 15)], 1.4) == pytest.approx(5 - 1.4, abs=0.4)


def test_a_miss_counts_as_a_miss():
    true = phantom(0).canal.mask(1)
    rows = [
        {"structure": "c", "status": "found", **compare(found, true, True)}
        for found in (true, Volume.empty(true.grid).mask(1))
    ]
    points = [
        {"group": "bone", "status": status, "error_mm": error}
        for status, error in (("found", 1.0), ("found", 3.0), ("absent", math.inf), ("found", math.nan))
    ]
    lines = {(line["of"], line["measure"]): line for line in summarise(rows, points)}
    assert lines["c", "dice"]["mean"] == 0.5
    assert (lines["c", "hd95_mm"]["misses"], lines["c", "hd95_mm"]["worst"]) == (1, math.inf)
    expected = {
        "error_mm": 2,
        "rmse_mm": 5**0.5,
        "detected": 2 / 3,
        "within_2_mm": 1 / 3,
        "within_4_mm": 2 / 3,
        "found_yet_wrong": 1 / 3,
    }
    assert {name: lines["bone landmarks", name]["mean"] for name in expected} == pytest.approx(expected)


def test_stored_results_and_a_case_without_any(simulated, chain_result, tmp_path, capsys):
    for name in ("scan", "other"):
        (tmp_path / "data" / name).mkdir(parents=True)
        for file in ("scan.nii.gz", "canal.nii.gz", "landmarks.csv"):
            (tmp_path / "data" / name / file).write_bytes((simulated / file).read_bytes())
    assert cmfkit("evaluate", tmp_path / "data", "--results", chain_result.parent, "-o", tmp_path) == 1
    assert "other: no results" in capsys.readouterr().err
    cases, summary = (
        table(tmp_path / "chain_cases.csv", "case", "structure"),
        table(tmp_path / "chain_summary.csv", "of", "measure"),
    )
    assert float(cases["scan", "left canal"]["dice"]) > 0.6 and float(cases["other", "left canal"]["dice"]) == 0
    assert 0.45 < float(summary["bone landmarks", "detected"]["mean"]) <= 0.5


def test_evaluate_json_equals_the_command(simulated, tmp_path):
    configs = ["configs/inference.json", "configs/evaluate.json"]
    run = monai_run(configs, ROOT / "bundles/circle_expansion", dataset_dir=simulated.parent, output_dir=tmp_path / "a")
    assert run.returncode == 0, run.stderr
    assert cmfkit("evaluate", simulated.parent, "--bundle", "circle_expansion", "-o", tmp_path / "b") == 0
    first, second = (table(tmp_path / name / "circle_expansion_cases.csv", "structure") for name in "ab")
    assert first == second and 0.2 < float(first["both canals",]["dice"]) < 0.9


def test_an_unreadable_scan_counts_as_missed(tmp_path):
    (tmp_path / "data/a").mkdir(parents=True)
    (tmp_path / "data/a/scan.nii.gz").touch()
    write_nifti(phantom(0).canal, tmp_path / "data/a/canal.nii.gz")
    assert cmfkit("evaluate", tmp_path / "data", "-o", tmp_path) == 1
    assert table(tmp_path / "chain_summary.csv", "of", "measure")["both canals", "dice"]["misses"] == "1"


def test_a_name_stays_text(tmp_path):
    write_rows([{"case": "=cmd()", "x": -1.5}], ["case", "x"], tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "case,x\n'=cmd(),-1.5\n"

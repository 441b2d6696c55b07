"""`cmfkit measure`, and correcting a canal, on a case's stored results."""

import csv
import json
import re

import numpy as np
import pytest
from conftest import cmfkit, dice, summary_of

from cmf_common.landmark_files import read_landmarks
from cmf_common.markups import read_points, write_curves
from cmf_common.scans import read_volume, write_nifti
from cmf_common.volume import Volume
from cmfkit.measuring.cephalometry import USED


def cohort_row(folder):
    with (folder.parent / "cohort.csv").open() as file:
        return next(csv.DictReader(file))


def a_trusted_place(folder):
    side, stations = max(
        (
            (side, [one for one in canal["stations"] if one["lower_mm"]])
            for side, canal in summary_of(folder)["measurements"]["canal"].items()
        ),
        key=lambda pair: len(pair[1]),
    )
    return side, np.array(stations[len(stations) // 3]["position_mm"])


def test_implants_and_masks_reach_the_summary_the_report_and_the_table(own_result, tmp_path, capsys):
    side, at_mm = a_trusted_place(own_result)
    write_curves([at_mm + np.array([[0, 0, 2.5], [0, 0, 12]])], line := tmp_path / "<Roe> 36.mrk.json")
    tooth = Volume.empty(read_volume(own_result / "canal.nii.gz").grid)
    tooth.voxels[tuple(tooth.grid.to_index(at_mm + np.array([0, 0, 9])).round().astype(int))] = 38
    write_nifti(tooth, tmp_path / "tooth.nii.gz")
    assert cmfkit("measure", own_result, "--implant", line, "--diameter", 4, "--mask", tmp_path / "tooth.nii.gz") == 0
    implant, mask = summary_of(own_result)["measurements"]["clearances"]
    assert implant["too_close"] and implant["side"] == side and "UNDER 2 MM" in capsys.readouterr().out
    assert 3 < mask["distance_mm"] < 9 and mask["too_close"] is False
    page = (own_result / "report.html").read_text()
    assert (
        "UNDER 2 MM" in page
        and "Roe" not in re.sub(r'data:[^"]*', "", page) + (own_result / "summary.json").read_text()
    )
    assert cohort_row(own_result)["too_close"] == "True"


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        ([[0, 0, 0], [0, 0, 10]], [], "0 diameters for 1 implants"),
        ([[0, 0, 0], [0, 0, 10]], ["--diameter", 40], "expected 1 to 10 mm"),
        ([[0, 0, 0], [0, 0, 5], [0, 0, 10]], ["--diameter", 4], "line.mrk.json: holds 3 points"),
        ([[900, 0, 0], [900, 0, 10]], ["--diameter", 4], "outside the scan"),
    ],
)
def test_a_bad_plan_changes_nothing(own_result, full_result, tmp_path, capsys, points, options, message):
    write_curves([np.array(points, float)], tmp_path / "line.mrk.json")
    assert cmfkit("measure", own_result, "--implant", tmp_path / "line.mrk.json", *options) == 1
    assert message in capsys.readouterr().err and summary_of(own_result) == summary_of(full_result)


def test_points_moved_in_slicer_count_as_found_and_stay_as_saved(own_result, simulated):
    path, true = own_result / "landmarks.mrk.json", read_landmarks(simulated / "landmarks.csv")
    markups = json.loads(path.read_text())
    for point in markups["markups"][0]["controlPoints"]:
        if point["label"] in set(USED) - {"N"} and true[point["label"]].position_mm:
            point |= {"position": true[point["label"]].position_mm, "positionStatus": "defined"}
        elif point["label"] == "N":
            point["description"] = "uncertain"
    path.write_text(saved := json.dumps(markups))
    assert cmfkit("measure", own_result) == 0
    measures = summary_of(own_result)["measurements"]["cephalometry"]
    body_mm = np.linalg.norm(np.subtract(true["Go-L"].position_mm, true["Me"].position_mm))
    assert measures["body length left"]["value"] == pytest.approx(body_mm, abs=0.1)
    assert measures["SNA"]["missing"] == {"N": "uncertain"}
    assert cmfkit("measure", own_result, "--checked") == 0
    assert 65 < float(cohort_row(own_result)["SNA_deg"]) < 100 and path.read_text() == saved
    assert "From your corrected landmarks" in (own_result / "report.html").read_text()


def test_a_point_removed_in_slicer_is_not_used(own_result):
    markups = json.loads((path := own_result / "landmarks.mrk.json").read_text())
    points = markups["markups"][0]["controlPoints"]
    points[:] = [point for point in points if point["label"] != "Me"]
    path.write_text(json.dumps(markups))
    assert cmfkit("measure", own_result, "--checked") == 0
    assert summary_of(own_result)["measurements"]["cephalometry"]["body length left"]["missing"] == {"Me": "absent"}


def test_a_centreline_corrected_in_place_is_expanded_and_kept(own_result, full_result, simulated):
    left = own_result / "centrelines/canal_left.mrk.json"
    write_curves([read_points(left)[:-6]], left)
    corrected = left.read_text()
    scan = full_result.parents[1] / f"{full_result.name}.nii.gz"
    assert cmfkit("run", scan, "-o", own_result.parent, "--tracing", own_result / "centrelines", "--no-report") == 0
    before, after = (read_volume(folder / "canal.nii.gz").voxels for folder in (full_result, own_result))
    assert dice(before == 2, after == 2) > 0.8 and (after == 1).sum() < 0.9 * (before == 1).sum()
    assert left.read_text() == corrected
    # They would show the old canal.
    assert not [*own_result.glob("report.html"), *own_result.glob("meshes/*"), *own_result.glob("*.nrrd")]


def test_results_of_the_first_release_can_be_measured(own_result, tmp_path):
    summary, (_, at_mm) = summary_of(own_result), a_trusted_place(own_result)
    del summary["measurements"], summary["stages"]["measurements"]
    summary["canal"] = {side: {"status": "found", "length_mm": 70.0, "bridged_mm": []} for side in ("left", "right")}
    (own_result / "summary.json").write_text(json.dumps(summary))
    (own_result / "report.html").unlink()
    write_curves([at_mm + np.array([[0, 0, 8], [0, 0, 18]])], tmp_path / "line.mrk.json")
    assert cmfkit("measure", own_result, "--implant", tmp_path / "line.mrk.json", "--diameter", 3) == 0
    assert summary_of(own_result)["measurements"]["clearances"][0]["too_close"] is False


def test_asking_for_less_removes_nothing_and_a_result_is_no_tracing_of_itself(own_result, full_result, capsys):
    command = ["run", full_result.parents[1] / f"{full_result.name}.nii.gz", "-o", own_result.parent, "--no-report"]
    assert cmfkit(*command) == 0 and "finished before" in capsys.readouterr().out
    assert cmfkit(*command, "--tracing", own_result / "canal.nii.gz") == 1
    assert "canal.nii.gz: is this run's tracing" in capsys.readouterr().err
    assert summary_of(own_result) == summary_of(full_result) and (own_result / "report.html").exists()

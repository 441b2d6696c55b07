import numpy as np
import pytest

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.jobs import list_jobs
from cmf_common.landmarks import Landmark, Status
from cmf_common.results import Results
from cmf_common.volume import Volume

ONES = Volume(np.ones((4, 4, 4), np.uint8), Grid.aligned([0, 0, 0], 4, 1.0))


def save(folder, volume=ONES):
    results = Results(folder, "scan")
    results.put_landmarks({})
    results.put_volume("bones.nii.gz", volume)
    results.save()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_rerun_replaces_its_own_files_but_not_edited_ones(tmp_path):
    save(tmp_path)
    save(tmp_path)
    (tmp_path / "landmarks.mrk.json").write_text("corrected in Slicer")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"landmarks\.mrk\.json: was edited"):
        save(tmp_path)
    assert contents(tmp_path) == before


def test_another_scans_results_are_not_used(tmp_path):
    save(tmp_path)
    with pytest.raises(InputError, match="another scan"):
        Results(tmp_path, "other")


def test_a_failed_write_leaves_the_old_results_whole(tmp_path):
    def full_disk():
        raise OSError(28, "No space left on device")

    save(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="No space left"):
        save(tmp_path, full_disk)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, None, "out"), "no input"),
        (("a.nii", None, None), "no output folder"),
        (("a.nii", None, 202401), "not as a path"),
        ((["x/a.nii", "x/A.nii"], None, "out"), "share an output folder"),
        ((["a.nii", "b.nii"], None, "out", "t.fcsv"), "one tracing for 2 scans"),
    ],
)
def test_unclear_jobs_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        list_jobs(*arguments)


def test_a_dataset_is_paired_with_its_tracings(tmp_path):
    for name in ("scans/p1.nii.gz", "scans/p10.mha", "scans/notes.txt", "lines/P1.fcsv", "lines/p10.mrk.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    jobs = list_jobs(None, tmp_path / "scans", tmp_path / "out", tmp_path / "lines")
    assert [(job.folder.name, *(path.name for path in job.tracings)) for job in jobs] == [
        ("p1", "P1.fcsv"),
        ("p10", "p10.mrk.json"),
    ]


@pytest.mark.parametrize(
    ("made", "change", "standing"),
    [
        ("bones canal", None, 2),
        ("bones", None, 1),
        ("bones tube", None, 1),
        ("bones canal tube", None, 1),  # its canal is the tube's
        ("canal bones", None, 0),
        ("other canal", None, 0),
        ("bones canal", "edited", 0),
        ("bones canal", "removed", 0),
        ("bones tube", "edited as the tracing", 1),
    ],
)
def test_stored_stages_stand_only_while_nothing_under_them_changed(tmp_path, made, change, standing):
    results, path = Results(tmp_path / "case", "scan"), tmp_path / "case/landmarks.csv"
    results.put_landmarks({"N": Landmark((1, 2, 3), 1, Status.FOUND)})
    results.summary["stages"] = {name: {"key": name} for name in made.split()}
    results.save()
    if change == "removed":
        path.unlink()
    elif change:
        path.write_text(path.read_text() + "\n")
    results = Results(tmp_path / "case", "scan", inputs=[path] * (change == "edited as the tracing"))
    assert results.resume({"bones": "bones", "canal": "canal"}) == standing
    assert list(results.summary["stages"]) == ["bones", "canal"][:standing]
    assert bool(results.landmarks()) == bool(standing)

"""`cmfkit measure`: measurements from a user's plans and corrections, added to a case's results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.results import Results
from cmf_common.tables import read_text
from cmfkit.cohort import write_cohort
from cmfkit.measuring import plans
from cmfkit.measuring.canals import canals_of
from cmfkit.measuring.cephalometry import cephalometry
from cmfkit.measuring.clearance import Solid, clearance
from cmfkit.report.tables import REPORT, describe_clearance, describe_measure, with_measurements


@dataclass(frozen=True)
class Request:
    landmarks: Path | None = None
    checked: bool = False
    implants: Sequence[tuple[Path, float]] = ()
    masks: Sequence[Path] = ()


def measure(source: Path, request: Request) -> Iterator[str]:
    """`source` is a case's folder, which is updated, or a landmark file alone. Gives lines to show."""
    if source.is_file():
        if request.implants or request.masks or request.landmarks:
            raise InputError(f"{source}: a file; --implant, --mask and --landmarks need a case's result folder")
        return _lines(cephalometry(plans.corrected_landmarks(source, None, None, request.checked), source))
    results, lines = Results(source, None), list[str]()
    measurements, grid = results.summary.setdefault("measurements", {}), _grid_of(results)
    if solids := list(_solids(request, grid)):
        if results.edited("canal.nii.gz"):
            raise InputError(f"{source / 'canal.nii.gz'}: was edited, so its statuses no longer hold; use --tracing")
        canals = canals_of(results)
        measurements["clearances"] = [facts | clearance(solid, canals) for _, facts, solid in solids]
        for (name, _, _), entry in zip(solids, measurements["clearances"], strict=True):
            lines.append(f"{name}: {describe_clearance(entry)}")
    if request.landmarks or request.checked or not solids:
        path = request.landmarks or plans.edited_landmark_file(results)
        landmarks = plans.corrected_landmarks(path, results, grid, request.checked)
        measurements["cephalometry"] = cephalometry(landmarks, path)
        measurements["landmarks_corrected"] = bool(request.landmarks or request.checked or results.edited(path.name))
        lines += _lines(measurements["cephalometry"])
    _store(results)
    return iter(lines)


def _grid_of(results: Results) -> Grid:
    if not (labels := results.volume("canal.nii.gz") or results.volume("bones.nii.gz")):
        raise InputError(f"{results.folder}: its bones.nii.gz and canal.nii.gz are missing; run `cmfkit run` again")
    return labels.grid


def _solids(request: Request, grid: Grid) -> Iterator[tuple[str, dict[str, Any], Solid]]:
    """Each with its name for the terminal and its facts for the results, where a name could identify the patient."""
    for path, diameter_mm in request.implants:
        implant = plans.read_implant(path, diameter_mm, grid)
        length_mm = round(float(np.linalg.norm(np.diff(implant.ends_mm, axis=0))), 1)
        size = {"length_mm": length_mm, "diameter_mm": diameter_mm}
        yield str(path), {"kind": "implant", "centre_mm": _centre(implant.ends_mm), **size}, implant
    for path in request.masks:
        for name, one in plans.read_masks(path, grid):
            yield f"{path}, {name}", {"kind": "mask", "centre_mm": _centre(one.mask.points_mm())}, one


def _centre(points_mm: np.ndarray) -> list[float]:
    return points_mm.mean(axis=0).round(1).tolist()


def _lines(measures: dict[str, dict[str, Any]]) -> Iterator[str]:
    return (f"{title}: {describe_measure(entry)}" for title, entry in measures.items())


def _store(results: Results) -> None:
    if REPORT in results.summary.get("files", {}) and (path := results.folder / REPORT).exists():
        page = with_measurements(read_text(path), results.summary["measurements"])
        results.put_file(REPORT, lambda path: path.write_text(page, "utf-8"))
    results.save()
    if any((output := results.folder.resolve().parent).glob(".cohort*.csv.sha256")):
        write_cohort(output, None)

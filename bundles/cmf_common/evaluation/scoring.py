"""One case's results against its labels. Without results, as when a scan was refused, everything is a miss."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cmf_common.chances import BONES
from cmf_common.datalist import Entry
from cmf_common.evaluation.measures import compare
from cmf_common.landmark_files import read_landmarks
from cmf_common.landmark_list import STANDARD, LandmarkList
from cmf_common.landmarks import Landmark, Status
from cmf_common.results import Results
from cmf_common.scans import read_volume
from cmf_common.sides import Side
from cmf_common.training.example import NOT_MANDIBLE, NOT_MIDFACE, UNKNOWN
from cmf_common.training.folders import checked_labels
from cmf_common.volume import Volume

type Row = dict[str, Any]
_MAY_HIDE = {1: NOT_MANDIBLE, 2: NOT_MIDFACE}


def score_bones(entry: Entry, results: Results | None) -> Iterator[Row]:
    """Voxels that nobody labelled are left out, and so is a bone that nobody labelled."""
    found, true = _pair(entry, results, "bones")
    for label, name in BONES.items():
        labelled, unsure = true.mask(label), (true.voxels == _MAY_HIDE[label])
        if labelled.voxels.any() or not unsure.any():
            judged = Volume((found.voxels == label) & ~unsure & (true.voxels != UNKNOWN), true.grid)
            yield from _row(name, judged, labelled, _status(results, "bones", name))


def score_canals(entry: Entry, results: Results | None) -> Iterator[Row]:
    """Each side, and both as one mask, which is how the canal paper scores."""
    found, true = _pair(entry, results, "canal")
    for side in Side:
        name = side.name.lower()
        yield from _row(f"{name} canal", found.mask(side), true.mask(side), _status(results, "canal", name), tube=True)
    yield from _row("both canals", Volume(found.voxels > 0, true.grid), Volume(true.voxels > 0, true.grid), "")


def score_landmarks(
    entry: Entry, results: Results | None, listed: LandmarkList, groups: Sequence[str]
) -> Iterator[Row]:
    """`error_mm` is infinite for a miss, and NaN where the label says that the landmark is absent."""
    assert entry.landmarks
    placed, truth = (results and results.landmarks()) or {}, read_landmarks(entry.landmarks, listed)
    for one in dict.fromkeys((*listed.definitions, *STANDARD.definitions)):
        if one.name in truth and one.group in groups:
            point, true_mm = placed.get(one.name, Landmark()), truth[one.name].position_mm
            error_mm = math.dist(point.position_mm or [math.inf] * 3, true_mm) if true_mm else math.nan
            yield {
                "landmark": one.name,
                "group": one.group,
                "status": point.status,
                "confidence": point.confidence,
                "error_mm": error_mm,
            }


def _pair(entry: Entry, results: Results | None, kind: str) -> tuple[Volume, Volume]:
    true = read_volume(path := getattr(entry, kind))
    found = (results and results.volume(f"{kind}.nii.gz")) or Volume.empty(true.grid)
    return found, checked_labels(true, found.grid, path)


def _status(results: Results | None, group: str, name: str) -> str:
    return (results.summary if results else {}).get(group, {}).get(name, {}).get("status", Status.ABSENT)


def _row(structure: str, found: Volume, true: Volume, status: str, tube: bool = False) -> Iterator[Row]:
    if np.any(found.voxels) or np.any(true.voxels):
        yield {"structure": structure, "status": status, **compare(found, true, tube)}

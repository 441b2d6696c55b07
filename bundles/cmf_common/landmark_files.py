"""Landmarks in `landmarks.csv`, and in the files that users label them in."""

from collections.abc import Iterator
from pathlib import Path

from cmf_common.errors import InputError
from cmf_common.landmark_list import STANDARD, LandmarkList
from cmf_common.landmarks import Landmark, Landmarks, Status, in_order
from cmf_common.markups import read_markups, read_named_points, read_point_rows
from cmf_common.tables import write_rows

_COLUMNS = ["name", "x", "y", "z", "confidence", "status"]
_NOT_PLACED = [(0, 0, 0), (-1, -1, -1), (1, 1, 1)]  # as SkullEngine's files mark it


def write_landmarks(landmarks: Landmarks, path: Path) -> None:
    cells = ([name, *(one.position_mm or [""] * 3), one.confidence, one.status] for name, one in in_order(landmarks))
    write_rows((dict(zip(_COLUMNS, row, strict=True)) for row in cells), _COLUMNS, path)


def read_landmarks(path: Path, listed: LandmarkList | None = STANDARD) -> Landmarks:
    """The rows of a `name,x,y,z` table in LPS mm. A row without coordinates is an absent landmark.

    With no list, as for results, any name will do.
    """
    return _by_name(((where, row["name"], point) for where, row, point in _rows(path)), listed)


def read_labelled_landmarks(path: Path, listed: LandmarkList) -> Landmarks:
    """Someone's labels, as CSV or Slicer markups. A landmark that is merely not placed is left out, not absent."""
    if path.suffix.lower() != ".csv":
        points = ((str(path), name, Landmark.at(at, 1, Status.FOUND)) for name, at in read_named_points(path))
        return _by_name(points, listed)
    labelled = (
        (where, row["name"], point)
        for where, row, point in _rows(path)
        if point.position_mm not in (None, *_NOT_PLACED) or row.get("status", "").lower() == Status.ABSENT
    )
    return _by_name(labelled, listed)


def read_marked_landmarks(path: Path, listed: LandmarkList | None) -> Landmarks:
    """Landmarks with the statuses that the file gives them; a markup's status is its description."""
    if path.suffix.lower() == ".csv":
        points = [(where, row["name"], _unambiguous(row, point, where)) for where, row, point in _rows(path)]
    else:
        points = [
            (str(path), name, Landmark.at(at, 1, Status.UNCERTAIN if "uncertain" in note.lower() else Status.FOUND))
            for name, at, note in read_markups(path)
        ]
    return _by_name(iter(points), listed)


def _unambiguous(row: dict[str, str], point: Landmark, where: str) -> Landmark:
    if not point.position_mm and row.get("status", "").lower() == Status.ABSENT and any(row[axis] for axis in "xyz"):
        raise InputError(f"{where}: {row['name']} has coordinates and is marked absent; change one of the two")
    return point if point.position_mm not in _NOT_PLACED else Landmark()


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str], Landmark]]:
    for where, row, position_mm in read_point_rows(path, named=True):
        try:
            confidence = float((row.get("confidence") or str(float(bool(position_mm)))).replace(",", "."))
            status = Status((row.get("status") or "found").lower())
        except ValueError as error:
            raise InputError(f"{where}: a bad confidence or status ({error})") from error
        yield (
            where,
            row,
            Landmark(tuple(position_mm), confidence, status) if position_mm else Landmark(None, confidence),
        )


def _by_name(points: Iterator[tuple[str, str, Landmark]], listed: LandmarkList | None) -> Landmarks:
    landmarks: Landmarks = {}
    for where, written, point in points:
        if (name := listed.spelling(written, where) if listed else written) in landmarks:
            raise InputError(f"{where}: {written!r} is listed twice")
        if name is not None:
            landmarks[name] = point
    return landmarks

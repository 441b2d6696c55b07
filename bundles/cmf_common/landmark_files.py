"""`landmarks.csv`."""

from __future__ import annotations

import csv
from pathlib import Path

from cmf_common.errors import InputError
from cmf_common.landmarks import NAMES, Landmark, Landmarks, Status
from cmf_common.tables import coordinates, read_text, split_row

_SPELLINGS = {name.lower(): name for name in NAMES}


def write_landmarks(landmarks: Landmarks, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["name", "x", "y", "z", "confidence", "status"])
        for name in filter(landmarks.__contains__, NAMES):
            point = landmarks[name]
            table.writerow([name, *(point.position_mm or [""] * 3), point.confidence, point.status])


def read_landmarks(path: Path) -> Landmarks:
    """The rows of a `name,x,y,z` table in LPS mm. A row without coordinates is an absent landmark."""
    lines = read_text(path).splitlines()
    start, separator, columns = _find_header(path, lines)
    landmarks: Landmarks = {}
    for number, line in enumerate(lines[start + 1 :], start + 2):
        where, cells = f"{path}, line {number}", split_row(line, separator)
        if not any(cells):
            continue
        if any(cells[len(columns) :]):
            raise InputError(f"{where}: {len(cells)} values under {len(columns)} columns")
        row = dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
        name = _SPELLINGS.get(row["name"].lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
        if name is None or name in landmarks:
            raise InputError(f"{where}: {row['name']!r} is {'listed twice' if name else 'not a landmark name'}")
        landmarks[name] = _landmark(row, where)
    return landmarks


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines):
        for separator in ",;\t|":
            columns = split_row(line.lower(), separator)
            if {"name", "x", "y", "z"} <= set(columns):
                return number, separator, columns
    raise InputError(f"{path}: no header line with the columns name, x, y and z")


def _landmark(row: dict[str, str], where: str) -> Landmark:
    cells = [row[axis] for axis in "xyz"]
    try:
        confidence = float((row.get("confidence") or str(float(any(cells)))).replace(",", "."))
        status = Status((row.get("status") or "found").lower())
    except ValueError as error:
        raise InputError(f"{where}: a bad confidence or status ({error})") from error
    if status is Status.ABSENT or not any(cells):
        return Landmark(confidence=confidence)
    return Landmark(tuple(coordinates(cells, where)), confidence, status)

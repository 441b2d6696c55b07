"""3D Slicer's markups: `.mrk.json` and `.fcsv`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cmf_common.errors import InputError
from cmf_common.landmarks import NAMES, Landmark, Landmarks, in_order
from cmf_common.tables import coordinates, read_rows, read_text, split_row

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_FCSV_COLUMNS = ["id", "x", "y", "z", "ow", "ox", "oy", "oz", "vis", "sel", "lock", "label", "desc"]
type Marked = tuple[str, np.ndarray, str]  # a point's label, LPS position and description
_TO_LPS = {"LPS": (1, 1, 1), "1": (1, 1, 1), "RAS": (-1, -1, 1), "0": (-1, -1, 1)}


def write_landmark_markups(landmarks: Landmarks, path: Path) -> None:
    points = []
    for name, point in in_order(dict.fromkeys(NAMES, Landmark()) | landmarks):
        placed = {"position": point.position_mm} if point.position_mm else {"positionStatus": "undefined"}
        points.append({"label": name, "description": point.status, **placed})
    _write([("Fiducial", points)], path)


def write_curves(lines_mm: list[np.ndarray], path: Path) -> None:
    _write([("Curve", [{"position": point} for point in line.round(2).tolist()]) for line in lines_mm], path)


def _write(markups: list[tuple[str, list[dict[str, Any]]]], path: Path) -> None:
    entries = [{"type": kind, "coordinateSystem": "LPS", "controlPoints": points} for kind, points in markups]
    path.write_text(json.dumps({"@schema": _SCHEMA, "markups": entries}, indent=1), "utf-8")


def read_points(path: Path) -> np.ndarray:
    """(n, 3) LPS positions of all placed control points."""
    return np.array([point for _, point in read_named_points(path)], float).reshape(-1, 3)


def read_named_points(path: Path) -> list[tuple[str, np.ndarray]]:
    if path.suffix.lower() == ".csv":
        return [(row.get("name", ""), np.array(position)) for _, row, position in read_point_rows(path) if position]
    return [(name, point) for name, point, _ in read_markups(path)]


def read_markups(path: Path) -> list[Marked]:
    return _read_fcsv(path) if path.suffix.lower() == ".fcsv" else _read_json(path)


def read_point_rows(path: Path, named: bool = False) -> Iterator[tuple[str, dict[str, str], list[float] | None]]:
    """Each row of a CSV with its LPS position, if any. It is RAS if it says so, or has Slicer's columns r, a, s."""
    aliases = {
        "lmk_name": "name",
        "label": "name",
        "landmark": "name",
        "l": "x",
        "p": "y",
        "r": "x",
        "a": "y",
        "s": "z",
    }
    declared = re.search(r"coordinate ?system\W+(\w+)", text := read_text(path), re.IGNORECASE)
    in_ras = re.search(r'(^|[,;\t|]) *"?r"? *[,;\t|] *"?a"? *[,;\t|]', text, re.IGNORECASE | re.MULTILINE)
    signs = _to_lps("RAS" if in_ras else declared[1] if declared else "LPS", path)
    for where, row in read_rows(path, ["name", "x", "y", "z"][not named :], aliases):
        cells = [row[axis] for axis in "xyz"]
        placed = any(cells) and row.get("defined") != "0" and row.get("status", "").lower() != "absent"
        yield where, row, (signs * coordinates(cells, where) + 0.0).tolist() if placed else None


def _to_lps(system: object, path: Path) -> np.ndarray:
    if (signs := _TO_LPS.get(str(system).strip().upper())) is None:
        raise InputError(f"{path}: the coordinate system is {system!r}; expected LPS or RAS")
    return np.array(signs, float)


def _read_json(path: Path) -> list[Marked]:
    points = []
    try:
        for markup in json.loads(read_text(path))["markups"]:
            if markup.get("type") not in ("Curve", "Fiducial", "Line"):
                raise InputError(f"{path}: holds a markup of type {markup.get('type')!r}; expected curves or points")
            scale = _to_lps(markup.get("coordinateSystem", "LPS"), path)  # the schema's default
            units = markup.get("coordinateUnits", "mm")
            scale *= {"mm": 1, "um": 0.001}[units if isinstance(units, str) else units[0]]
            for point in markup.get("controlPoints", []):
                if point.get("positionStatus", "defined") == "defined":
                    position = coordinates([str(value) for value in point["position"]], str(path))
                    points.append((str(point.get("label", "")), scale * position, str(point.get("description", ""))))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not a Slicer markups file ({type(error).__name__}: {error})") from error
    return points


def _read_fcsv(path: Path) -> list[Marked]:
    text = read_text(path)
    system = re.search(r"#\s*CoordinateSystem\s*=\s*(\w+)", text, re.IGNORECASE)
    if not system:
        raise InputError(f"{path}: no '# CoordinateSystem =' line, so left and right are unknown")
    signs, points = _to_lps(system[1], path), []
    header = re.search(r"#\s*columns\s*=\s*(.*)", text, re.IGNORECASE)
    columns = re.findall(r"\w+", header[1].lower()) if header else _FCSV_COLUMNS
    if not set("xyz") <= set(columns):
        raise InputError(f"{path}: the '# columns =' line lacks x, y or z")
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip(' ,;\t"') and not line.lstrip(' "').startswith("#"):
            row = dict(zip(columns, max((split_row(line, mark) for mark in ";\t,"), key=len), strict=False))
            position = coordinates([row.get(axis, "") for axis in "xyz"], f"{path}, line {number}")
            points.append((row.get("label", ""), signs * position, row.get("desc", "")))
    return points

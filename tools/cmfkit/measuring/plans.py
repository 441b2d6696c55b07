"""What users bring to `cmfkit measure`: implants, masks and corrected landmarks."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.landmark_files import read_marked_landmarks
from cmf_common.landmark_list import STANDARD, Definition, LandmarkList
from cmf_common.landmarks import INDEX, Landmarks, Status
from cmf_common.markups import read_points
from cmf_common.results import Results
from cmf_common.scans import read_volume
from cmfkit.datasets.label_files import read_segments, structure_named
from cmfkit.measuring.clearance import Implant, Mask

_OWN_FILES = ("landmarks.csv", "landmarks.mrk.json")
_MOVED_MM = 0.1  # more than a spreadsheet's rounding to one decimal


def read_implant(path: Path, diameter_mm: float, grid: Grid) -> Implant:
    points_mm = read_points(path)
    if len(points_mm) != 2:
        raise InputError(f"{path}: holds {len(points_mm)} points; expected one line from an implant's neck to its tip")
    if not 2 <= (length_mm := np.linalg.norm(points_mm[1] - points_mm[0])) <= 70:
        raise InputError(f"{path}: the line is {length_mm:.1f} mm long; expected an implant of 2 to 70 mm")
    _require_inside(points_mm, grid, path)
    return Implant(points_mm, diameter_mm)


def read_masks(path: Path, grid: Grid) -> Iterator[tuple[str, Mask]]:
    """Each value of a label file, or each segment of a segmentation that is not named as a jaw or a canal."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.name.lower().endswith(".seg.nrrd"):
        layers = [
            (volume, {value: name for value, name in names.items() if not structure_named(name)})
            for volume, names in read_segments(path)
        ]
    else:
        volume = read_volume(path)
        if len(values := np.unique(volume.voxels[volume.voxels != 0])) > 100:
            raise InputError(f"{path}: holds {len(values)} different values; expected a mask, not a scan")
        layers = [(volume, {value: f"label {value:g}" for value in values.tolist()})]
    masks = [(name, volume.piece(value)) for volume, names in layers for value, name in names.items()]
    if not any(mask.voxels.size for _, mask in masks):
        raise InputError(f"{path}: nothing is marked in it, other than jaws and canals")
    for name, mask in masks:
        if mask.voxels.size:
            _require_inside(mask.points_mm().mean(axis=0, keepdims=True), grid, path)
            yield name, Mask(mask)


def _require_inside(points_mm: np.ndarray, grid: Grid, path: Path) -> None:
    if (outside := ~grid.contains(points_mm)).any():
        place = points_mm[outside][0].round(1).tolist()
        raise InputError(f"{path}: LPS {place} lies outside the scan; was it placed on another scan?")


def edited_landmark_file(results: Results) -> Path:
    edited = [name for name in _OWN_FILES if results.edited(name)]
    if len(edited) == 2:
        raise InputError(f"{results.folder}: {' and '.join(edited)} were both edited; choose one with --landmarks")
    return results.folder / (edited or _OWN_FILES)[0]


def corrected_landmarks(path: Path, results: Results | None, grid: Grid | None, checked: bool) -> Landmarks:
    """A point that was moved is the user's own, and so found.

    One that was removed from the case's own file is absent; one that another file leaves out stays as it was.
    """
    in_place = bool(results and path.resolve() in [(results.folder / name).resolve() for name in _OWN_FILES])
    automatic = _automatic(results) if results else {}
    own = [Definition(name, "bone", name) for name in automatic if name not in INDEX]  # of a user's own weights
    given = read_marked_landmarks(path, LandmarkList((*STANDARD.definitions, *own)))
    placed_mm = {name: np.array(one.position_mm) for name, one in given.items() if one.position_mm}
    if not placed_mm and not in_place:
        raise InputError(f"{path}: holds no placed landmark")
    if grid and placed_mm:
        _require_inside(np.array(list(placed_mm.values())), grid, path)
    for name, at_mm in placed_mm.items():
        before = automatic.get(name)
        if checked or (before and not np.linalg.norm(at_mm - (before.position_mm or np.nan)) < _MOVED_MM):
            given[name] = replace(given[name], status=Status.FOUND)
    return given if in_place else automatic | given


def _automatic(results: Results) -> Landmarks:
    kept = [name for name in _OWN_FILES if (results.folder / name).exists() and not results.edited(name)]
    return read_marked_landmarks(results.folder / kept[0], None) if kept else {}

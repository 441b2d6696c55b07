"""A data list's cases as training examples. Voxels stay on disk; only a few points of each case are kept."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from cmf_common.datalist import Entry, read_datalist
from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.intensity import Intensity, Levels, Scan
from cmf_common.landmark_files import read_landmarks
from cmf_common.landmark_list import STANDARD, LandmarkList
from cmf_common.scans import read_volume
from cmf_common.tracings import read_tracing
from cmf_common.training.example import NOT_MIDFACE
from cmf_common.training.stored import LabelledScan, spread_points
from cmf_common.volume import Volume
from cmf_common.weights import landmarks_of


class StoredCases(Sequence):
    def __init__(self, entries: list[Entry], landmarks: LandmarkList, intensity: Intensity) -> None:
        self.entries, self.landmarks, self.intensity = entries, landmarks, intensity
        self._facts: dict[int, tuple[Levels, dict[str, Any]]] = {}
        self._open = lru_cache(maxsize=12)(lambda path: read_volume(path, mapped=True))

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: Any) -> Any:
        entry = self.entries[index]
        image, bones, canal = (path and self._open(path) for path in (entry.image, entry.bones, entry.canal))
        assert image is not None
        if index not in self._facts:
            self._facts[index] = self.intensity(image.voxels, str(entry.image)), self._read_points(entry, image.grid)
        levels, points = self._facts[index]
        return LabelledScan(Scan(image, levels), image.grid.box, _as_bytes(bones), _as_bytes(canal), **points)

    @property
    def identity(self) -> str:
        """Changes with the cases and their labels, and not with the folder that they are in."""
        sizes = [
            [value.stat().st_size if isinstance(value, Path) else value for value in vars(entry).values()]
            for entry in self.entries
        ]
        return hashlib.sha256(repr(sizes).encode()).hexdigest()[:16]

    def _read_points(self, entry: Entry, grid: Grid) -> dict[str, Any]:
        paths = (entry.bones, entry.canal)
        bones, canal = (checked_labels(self._open(path), grid, path) if path else None for path in paths)
        listed = read_landmarks(entry.landmarks, self.landmarks) if entry.landmarks else {}
        return {
            "bone_points": spread_points(bones),
            "canal_points": spread_points(canal),
            "landmarks": {name: np.array(point.position_mm or [np.nan] * 3) for name, point in listed.items()},
            "lines_mm": list(read_tracing([entry.tracing], grid).values()) if entry.tracing else [],
        }


def checked_labels(labels: Volume, grid: Grid, path: Path) -> Volume:
    if not labels.grid.matches(grid):
        raise InputError(f"{path}: lies on another grid than its scan")
    if (strange := labels.voxels[(labels.voxels < 0) | (labels.voxels > 2) & (labels.voxels < NOT_MIDFACE)]).size:
        raise InputError(f"{path}: holds the label {strange[0]}; expected 0, 1 and 2")
    return labels


def _as_bytes(labels: Volume | None) -> Volume | None:
    return labels and Volume(labels.voxels.astype(np.uint8, copy=False), labels.grid)


def read_splits(
    dataset_dir: str | None,
    needs: Sequence[str],
    intensity: Intensity | None = None,
    table5_split: int | None = None,
    split: str = "training",
    labels: str = "dense",
    expanded_dir: str | None = None,
) -> tuple[StoredCases, StoredCases]:
    """The cases of `split` and of `validation` that have every file in `needs`. Test cases are never among them.

    Unless `labels` is dense, the former's canals are those that an expansion left in `expanded_dir/<labels>/`.
    """
    if split not in ("training", "sparse"):
        raise InputError(f"split is {split!r}; only the training and the sparse cases may be trained on")
    datalist = read_datalist(dataset_dir, table5_split)
    entries = {split: datalist.splits[split], "validation": datalist.splits["validation"]}
    if labels != "dense":
        entries[split] = [
            _expanded(entry, Path(str(expanded_dir), str(labels))) for entry in entries[split] if entry.tracing
        ]
    cases = []
    for name, listed in entries.items():
        if not (usable := [entry for entry in listed if all(getattr(entry, need) for need in needs)]):
            raise InputError(f"{dataset_dir}: none of its {len(listed)} {name} cases has {' and '.join(needs)}")
        cases.append(StoredCases(usable, datalist.landmarks, intensity or Levels.of))
    return cases[0], cases[1]


def _expanded(entry: Entry, folder: Path) -> Entry:
    if not (path := folder / entry.name / "canal.nii.gz").exists():
        raise InputError(f"{path}: missing; `cmfkit train ian` expands the tracings before it trains on them")
    return replace(entry, canal=path)


def landmarks_to_train(dataset_dir: str | None, initial_weights: str | None) -> LandmarkList:
    """Those of the data. A group that the data lacks stays as the initial weights have it."""
    listed = read_datalist(dataset_dir).landmarks if dataset_dir else STANDARD
    return listed.over(landmarks_of(initial_weights) if initial_weights else listed)

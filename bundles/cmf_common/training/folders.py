"""A training folder: one subfolder a case, as `cmfkit simulate` writes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from cmf_common.errors import InputError
from cmf_common.intensity import Scan
from cmf_common.landmark_files import read_landmarks
from cmf_common.landmarks import NAMES, positions
from cmf_common.scans import read_volume
from cmf_common.tracings import read_tracing
from cmf_common.training.stored import LabelledScan
from cmf_common.volume import Volume


@dataclass(frozen=True)
class CaseFolders(Sequence):
    folders: tuple[Path, ...]

    def __len__(self) -> int:
        return len(self.folders)

    def __getitem__(self, index: Any) -> Any:
        return read_case(self.folders[index])


def read_splits(dataset_dir: str | None, validation_share: float) -> tuple[CaseFolders, CaseFolders]:
    """Training and validation cases; the last ones by name validate."""
    if not dataset_dir:
        raise InputError("no training data: give --dataset_dir, or use `cmfkit train` to simulate scans on the fly")
    folders = tuple(path.parent for path in sorted(Path(str(dataset_dir)).glob("*/scan.nii.gz")))
    if len(folders) < 2:
        raise InputError(f"{dataset_dir}: {len(folders)} subfolders with a scan.nii.gz; training needs at least 2")
    count = min(max(1, round(validation_share * len(folders))), len(folders) - 1)
    return CaseFolders(folders[:-count]), CaseFolders(folders[-count:])


@lru_cache(maxsize=8)
def read_case(folder: Path) -> LabelledScan:
    scan = Scan(read_volume(folder / "scan.nii.gz"), str(folder / "scan.nii.gz"))
    landmarks, tracings_mm = None, None
    if (path := folder / "landmarks.csv").exists():
        listed = read_landmarks(path)
        landmarks = positions(listed), np.isin(NAMES, list(listed))
    if (path := folder / "tracing.mrk.json").exists():
        tracings_mm = list(read_tracing([path], scan.grid).values())
    bones, canal = (_read_labels(folder / name, scan) for name in ("bones.nii.gz", "canal.nii.gz"))
    return LabelledScan(scan, bones, canal, landmarks, tracings_mm)


def _read_labels(path: Path, scan: Scan) -> Volume | None:
    if not path.exists():
        return None
    labels = read_volume(path)
    if not labels.grid.matches(scan.grid):
        raise InputError(f"{path}: lies on another grid than its scan")
    if labels.voxels.min() < 0 or labels.voxels.max() > 2:
        raise InputError(
            f"{path}: holds labels from {labels.voxels.min()} to {labels.voxels.max()}; expected 0, 1 and 2"
        )
    return Volume(labels.voxels.astype(np.uint8, copy=False), labels.grid)

"""Training inside MONAI Label, which gives a list of `{"image", "label"}` and no output folder."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cmf_common.datalist import Entry
from cmf_common.errors import InputError
from cmf_common.intensity import Levels
from cmf_common.landmark_list import STANDARD
from cmf_common.scans import read_scan, read_volume, write_nifti
from cmf_common.sides import label_sides
from cmf_common.structures import STRUCTURES, Structure
from cmf_common.training.example import NOT_MANDIBLE, NOT_MIDFACE
from cmf_common.training.folders import StoredCases
from cmf_common.volume import Volume

_LARGEST_CANAL_MM3 = 3000


def in_monai_label() -> bool:
    return "monailabel.tasks.train.bundle" in sys.modules


def output_folder(bundle_root: str) -> str | None:
    """A new one for each of MONAI Label's runs. Anywhere else the user must name it."""
    return str(Path(bundle_root, "runs", time.strftime("trained_%Y%m%d_%H%M%S"))) if in_monai_label() else None


def offer(weights: Path) -> None:
    """Put a run's `model.pt` among those that MONAI Label lets the user choose, beside the shipped one."""
    if in_monai_label():
        (weights.parents[2] / "models" / f"{weights.parent.name}.pt").write_bytes(weights.read_bytes())


def as_examples(data: Sequence[Any]) -> Sequence[Any]:
    return SubmittedCases(data) if isinstance(data, list) and data and isinstance(data[0], dict) else data


class SubmittedCases(StoredCases):
    """Uncompressed copies in a temporary folder, so that no scan is held in memory. A canal is its own tracing."""

    def __init__(self, pairs: Sequence[dict[str, str]]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="cmfkit", ignore_cleanup_errors=True)
        entries = []
        for number, pair in enumerate(pairs):
            scan, files = read_scan(Path(pair["image"])).volume, {}
            for name, volume in (("image", scan), *_labels(Path(pair["label"]), scan)):
                files[name] = Path(self._folder.name, f"{number}_{name}.nii")
                write_nifti(volume, files[name])
            entries.append(Entry(str(number), tracing=files.get("canal"), **files))
        super().__init__(entries, STANDARD, Levels.of)


def _labels(path: Path, scan: Volume) -> Iterator[tuple[str, Volume]]:
    if not (given := read_volume(path)).grid.matches(scan.grid):
        raise InputError(f"{path}: lies on another grid than its scan")
    masks = {one: given.voxels == value for value, one in _meanings(path, given).items()}
    canal, bones = Volume.empty(scan.grid), Volume.empty(scan.grid)
    for one, mask in masks.items():
        (canal if one.group == "canal" else bones).voxels[mask] = one.label
    if canal.voxels.any():
        if (label_sides(canal).voxels != canal.voxels).sum() > 0.2 * np.count_nonzero(canal.voxels):
            raise InputError(f"{path}: its left canal lies on the patient's right, or its right one on the left")
        yield "canal", canal
    if labelled := {one.label for one in masks if one.group == "bones"}:
        bones.voxels[(canal.voxels > 0) & (2 in labelled)] = 2
        if len(labelled) == 1:
            bones.voxels[bones.voxels == 0] = NOT_MIDFACE if 1 in labelled else NOT_MANDIBLE
        yield "bones", bones


def _meanings(path: Path, given: Volume) -> dict[int, Structure]:
    """By the names that came with the label, since 3D Slicer renumbers segments; without any, by our own values."""
    counts = np.bincount(given.voxels[given.voxels > 0].astype(int))
    if names := _names(path):
        by_name = {one.name: one for one in STRUCTURES}
        meanings = {value: by_name[name] for value, name in names.items() if name in by_name}
    else:
        only_canals = len(counts) <= 3 and counts.max(initial=0) * given.grid.voxel_mm3 < _LARGEST_CANAL_MM3
        meanings = dict(enumerate(STRUCTURES[2:] if only_canals else STRUCTURES, 1))
    return {value: one for value, one in meanings.items() if counts[value : value + 1].any()}


def _names(path: Path) -> dict[int, str]:
    """From the index of the studies folder, in which the label is `labels/<tag>/<id>.<extension>`."""
    if not (index := path.parent.parent.with_name("datastore_v2.json")).is_file():
        return {}
    for key, case in json.loads(index.read_text("utf-8"))["objects"].items():
        if (label := case.get("labels", {}).get(path.parent.name)) and key + label["ext"] == path.name:
            return {int(one["idx"]): one["name"].strip().lower() for one in label["info"].get("label_info", [])}
    return {}

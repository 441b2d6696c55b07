"""A labelled data set: the `datalist.json` that `cmfkit import` writes, or case folders as `cmfkit simulate` does."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cmf_common.errors import InputError
from cmf_common.files import replacing
from cmf_common.landmark_list import STANDARD, LandmarkList
from cmf_common.tables import read_text

FORMAT, FILE_NAME = 1, "datalist.json"
SPLITS = ("training", "validation", "test", "sparse")
LABEL_FILES = {
    "bones": "bones.nii.gz",
    "canal": "canal.nii.gz",
    "tracing": "tracing.mrk.json",
    "landmarks": "landmarks.csv",
}


@dataclass(frozen=True)
class Entry:
    """One case's files. Those that it lacks are None."""

    name: str
    image: Path
    bones: Path | None = None
    canal: Path | None = None
    tracing: Path | None = None
    landmarks: Path | None = None


@dataclass(frozen=True)
class DataList:
    """`sparse` holds the cases that have a tracing and no other label."""

    splits: dict[str, list[Entry]]
    landmarks: LandmarkList = STANDARD
    unsplit: bool = False  # plain case folders, which name no splits

    def all(self) -> list[Entry]:
        return [entry for split in SPLITS for entry in self.splits[split]]

    def table5_split(self, number: int) -> DataList:
        """One of six random splits whose test sets are disjoint (the canal paper, section 5.4)."""
        labelled = sorted((entry for split in SPLITS[:3] for entry in self.splits[split]), key=lambda one: one.name)
        size, validating = len(labelled) // 6, max(1, len(self.splits["validation"]))
        if number not in range(1, 7) or not size:
            raise InputError(f"split {number} of {len(labelled)} cases: expected 1 to 6, and at least 6 cases")
        order = np.roll(np.random.RandomState(5).permutation(len(labelled)), -size * (number - 1))
        test, validation, training = (
            [labelled[n] for n in part] for part in np.split(order, [size, size + validating])
        )
        return replace(self, splits=self.splits | {"training": training, "validation": validation, "test": test})

    def write(self, folder: Path, **about: Any) -> None:
        def listed(entry: Entry) -> dict[str, str]:
            files = {key: path for key, path in vars(entry).items() if isinstance(path, Path)}
            if label := entry.canal or entry.bones:  # the key that MONAI's own examples look for
                files["label"] = label
            return {"name": entry.name} | {key: path.relative_to(folder).as_posix() for key, path in files.items()}

        splits = {split: list(map(listed, self.splits[split])) for split in SPLITS}
        content = {"format": FORMAT, **about, **splits, "landmark_list": self.landmarks.to_rows()}
        with replacing(folder / FILE_NAME) as draft:
            draft.write_text(json.dumps(content, indent=1) + "\n", "utf-8")


def read_datalist(dataset_dir: object, table5_split: int | None = None) -> DataList:
    """From a data list or its folder. Of plain case folders, the last 15% by name validate and none is for test."""
    if not dataset_dir:
        raise InputError("no labelled data: give --dataset_dir, a folder that `cmfkit import` or `simulate` wrote")
    path = Path(os.path.abspath(str(dataset_dir)))  # noqa: PTH100 (a link keeps its own name)
    file = path if path.is_file() else path / FILE_NAME
    datalist = _read_file(file) if file.is_file() else _read_folders(path)
    return datalist if table5_split is None else datalist.table5_split(table5_split)


def _read_file(file: Path) -> DataList:
    def entry(listed: dict[str, str]) -> Entry:
        files = {key: file.parent / listed[key] for key in LABEL_FILES if key in listed}
        return Entry(listed["name"], file.parent / listed["image"], **files)

    try:
        content = json.loads(read_text(file))
        if content["format"] != FORMAT:
            raise InputError(f"{file}: its format is {content['format']!r}; this release reads {FORMAT}")
        splits = {split: list(map(entry, content.get(split, []))) for split in SPLITS}
        datalist = DataList(splits, LandmarkList.from_rows(content["landmark_list"], file))
        _check(datalist.all(), file)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{file}: not a list that `cmfkit import` wrote ({type(error).__name__}: {error})") from error
    return datalist


def _check(entries: Sequence[Entry], file: Path) -> None:
    """A list may have been edited since it was imported."""
    seen: set[object] = set()
    for entry in entries:
        if entry.name.casefold() in seen or entry.image in seen:
            raise InputError(f"{file}: the case {entry.name} or its image is listed twice")
        if Path(entry.name).name != entry.name or entry.name in ("", ".."):
            raise InputError(f"{file}: {entry.name!r} cannot name a folder of results")
        if missing := [path for path in vars(entry).values() if isinstance(path, Path) and not path.exists()]:
            raise InputError(f"{missing[0]}: listed in {file}, but missing")
        seen |= {entry.name.casefold(), entry.image}


def _read_folders(root: Path) -> DataList:
    entries = []
    for scan in sorted(root.glob("*/scan.nii.gz")):
        files = {key: scan.with_name(name) for key, name in LABEL_FILES.items() if scan.with_name(name).exists()}
        entries.append(Entry(scan.parent.name, scan, **files))
    if not entries:
        raise InputError(
            f"{root}: no {FILE_NAME}, and no subfolder with a scan.nii.gz; run `cmfkit import` on it first"
        )
    first = len(entries) - max(1, round(0.15 * len(entries)))
    return DataList(
        {"training": entries[:first], "validation": entries[first:], "test": [], "sparse": []}, unsplit=True
    )

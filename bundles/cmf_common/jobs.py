"""From what the user named to one job a scan, each with a folder of its own."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from cmf_common.cases import Job
from cmf_common.errors import InputError
from cmf_common.readers.dicom_series import read_header
from cmf_common.scans import SCAN_SUFFIXES, case_name
from cmf_common.tracings import CENTRELINES, TRACING_SUFFIXES

Paths = str | Path | Sequence[str | Path] | None


def list_jobs(
    image: Paths, dataset_dir: Paths, output_dir: Paths, tracing: Paths = None, series: object = None
) -> list[Job]:
    """One job for each scan that `image` names or holds, or for each in `dataset_dir`.

    `tracing` is the files of a single scan, or a folder with a file named after each case.
    """
    images, outputs, tracings = _paths(image, "image"), _paths(output_dir, "output_dir"), _paths(tracing, "tracing")
    if len(outputs) != 1:
        raise InputError("no output folder: give --output_dir")
    if images and dataset_dir:
        raise InputError("give --image or --dataset_dir, not both")
    skipped = {path.resolve() for path in (*outputs, *tracings)}
    images = [scan for path in images for scan in (_scans_in(path, skipped) or [path])]
    for folder in _paths(dataset_dir, "dataset_dir"):
        if not (scans := _scans_in(folder, skipped, True)):
            raise InputError(f"{folder}: no scan files or DICOM folders in it")
        images += scans
    if not (images := list({os.path.abspath(path): path for path in images}.values())):  # noqa: PTH100
        raise InputError("no input: give --image SCAN or --dataset_dir FOLDER")
    if len(images) > 1 and not all(path.is_dir() for path in tracings):
        raise InputError(
            f"{tracings[0]}: one tracing for {len(images)} scans; give a folder with a file named after each"
        )
    chosen = None if series is None else str(series)
    named = zip(images, _distinct_names(images), strict=True)
    return [Job(path, outputs[0] / name, _tracings_of(name, tracings), chosen) for path, name in named]


class Jobs(Sequence):
    """`list_jobs` as a config's dataset. It looks at nothing until it is used, since MONAI's checks give no input."""

    def __init__(self, **options: Any) -> None:
        self._listed = cache(lambda: list_jobs(**options))

    def __len__(self) -> int:
        return len(self._listed())

    def __getitem__(self, index: Any) -> Any:
        return self._listed()[index]


def _paths(value: object, option: str) -> list[Path]:
    values = value if isinstance(value, list | tuple) else [] if value in (None, "") else [value]
    if not all(isinstance(item, str | Path) for item in values):
        raise InputError(f"--{option} was read as the value {value!r}, not as a path; start it with ./")
    return [Path(str(item)) for item in values]


def _scans_in(folder: Path, skipped: set[Path], cohort: bool = False) -> list[Path]:
    """A folder whose DICOM files are all of one study is one scan, unless it is known to be a `cohort`."""
    if not folder.is_dir():
        return []
    entries = [path for path in sorted(folder.glob("[!.]*")) if path.resolve() not in skipped]
    if any(path.name.lower() == "dicomdir" for path in entries):
        return [folder]
    scans = []
    for path in entries:
        if path.is_dir():
            scans += [] if (path / "summary.json").exists() and not _study(path) else _scans_in(path, skipped)
        elif path.name.lower().endswith(SCAN_SUFFIXES):
            scans.append(path)
        elif frames := _header_value(path, "NumberOfFrames", "1"):
            if frames == "1":
                return [folder]
            scans.append(path)
    studies = {_study(path) for path in scans}
    return [folder] if len(studies) == 1 and None not in studies and not cohort else scans


def _header_value(file: Path, tag: str, otherwise: str) -> str | None:
    """None if the file is no DICOM image. One that is damaged is reported when its scan is read."""
    with suppress(OSError, ValueError):
        try:
            header = read_header(file)
        except InputError:
            return otherwise
        return str(header.get(tag) or otherwise) if header is not None and "Rows" in header else None
    return None


def _study(path: Path) -> str | None:
    files = filter(Path.is_file, path.rglob("[!.]*")) if path.is_dir() else [path]
    return next(filter(None, (_header_value(file, "StudyInstanceUID", str(path)) for file in files)), None)


def _distinct_names(images: list[Path]) -> list[str]:
    """Scans of one name are told apart by their folders' names, and in one folder by their extensions."""
    paths, names = [Path(os.path.abspath(path)) for path in images], list(map(case_name, images))  # noqa: PTH100
    twins = Counter((path.parent, name.casefold()) for path, name in zip(paths, names, strict=True))
    names = [
        path.name if twins[path.parent, name.casefold()] > 1 else name for path, name in zip(paths, names, strict=True)
    ]
    for level in range(max(len(path.parents) for path in paths)):
        counts = Counter(name.casefold() for name in names)
        for number, path in enumerate(paths):
            if counts[names[number].casefold()] > 1 and level < len(path.parents) - 1:
                names[number] = f"{path.parents[level].name}_{names[number]}"
    if (most := Counter(name.casefold() for name in names).most_common(1)[0])[1] > 1:
        shared = [str(path) for path, name in zip(images, names, strict=True) if name.casefold() == most[0]]
        raise InputError(f"{' and '.join(shared)} would share an output folder; rename one")
    return names


def _tracings_of(name: str, tracings: list[Path]) -> tuple[Path, ...]:
    files = [path for path in tracings if not path.is_dir()]
    for folder in filter(Path.is_dir, tracings):
        named = [path for path in sorted(folder.iterdir()) if case_name(path).casefold() == name.casefold()]
        if folder.name == CENTRELINES and folder.resolve().parent.name == name:
            named = sorted(folder.iterdir())
        files += [path for path in named if path.name.lower().endswith(TRACING_SUFFIXES)]
    return tuple(files)

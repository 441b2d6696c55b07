"""The scans of a run, each with its tracing and its results."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cmf_common.errors import InputError
from cmf_common.field import FieldOfView
from cmf_common.intensity import Intensity, Levels, Scan
from cmf_common.results import Results
from cmf_common.scans import VOLUME_SUFFIXES, case_name, read_scan
from cmf_common.sides import Side
from cmf_common.tracings import TRACING_SUFFIXES, read_tracing

Paths = str | Path | Sequence[str | Path] | None


@dataclass(frozen=True)
class Job:
    image: Path
    folder: Path
    tracings: tuple[Path, ...] = ()


class Case:
    """A job with its scan in memory."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.intensity: Intensity = Levels.of  # the scale of the bundle that is running
        self._scans: dict[Intensity, Scan] = {}
        self.volume, regridded = read_scan(job.image)
        self.grid = self.volume.grid
        digest = hashlib.sha256(self.volume.voxels.ravel("F").data)
        digest.update((self.grid.affine.round(3) + 0.0).tobytes())
        self.results = Results(job.folder, digest.hexdigest())
        if regridded:
            self.results.put_volume("scan.nii.gz", self.volume)

    @property
    def scan(self) -> Scan:
        size_mm = self.grid.box.size_mm
        if not 15 <= size_mm.min() <= size_mm.max() <= 1000:
            found = " x ".join(f"{side:.0f}" for side in size_mm)
            raise InputError(
                f"{self.job.image}: spans {found} mm; expected 15 to 1000 mm a side. Is its spacing right?"
            )
        if self.intensity not in self._scans:
            self._scans[self.intensity] = Scan(self.volume, self.intensity(self.volume.voxels, str(self.job.image)))
        return self._scans[self.intensity]

    @cached_property
    def field(self) -> FieldOfView:
        return FieldOfView.of(self.volume)

    @cached_property
    def tracing(self) -> dict[Side, np.ndarray]:
        if not self.job.tracings:
            raise InputError(f"{self.job.image}: no tracing for this scan; give --tracing")
        return read_tracing(self.job.tracings, self.grid)


def list_jobs(image: Paths, dataset_dir: Paths, output_dir: Paths, tracing: Paths = None) -> list[Job]:
    """One job for each `image`, or for each scan file and DICOM folder in `dataset_dir`.

    `tracing` is the files of a single scan, or a folder with a file named after each case.
    """
    images, outputs, tracings = _paths(image, "image"), _paths(output_dir, "output_dir"), _paths(tracing, "tracing")
    if len(outputs) != 1:
        raise InputError("no output folder: give --output_dir")
    if images and dataset_dir:
        raise InputError("give --image or --dataset_dir, not both")
    for folder in _paths(dataset_dir, "dataset_dir"):
        images += _scans_in(folder, skip=[*outputs, *tracings])
    if not images:
        raise InputError("no input: give --image SCAN or --dataset_dir FOLDER")
    first_with: dict[str, Path] = {}
    for path in images:
        if (other := first_with.setdefault(case_name(path).casefold(), path)) is not path:
            raise InputError(f"{other} and {path} would share an output folder; rename one")
    if len(images) > 1 and not all(path.is_dir() for path in tracings):
        raise InputError(
            f"{tracings[0]}: one tracing for {len(images)} scans; give a folder with a file named after each"
        )
    return [Job(path, outputs[0] / case_name(path), _tracings_of(path, tracings)) for path in images]


def _paths(value: object, option: str) -> list[Path]:
    values = value if isinstance(value, list | tuple) else [] if value in (None, "") else [value]
    if not all(isinstance(item, str | Path) for item in values):
        raise InputError(f"--{option} was read as the value {value!r}, not as a path; start it with ./")
    return [Path(str(item)) for item in values]


def _scans_in(folder: Path, skip: list[Path]) -> list[Path]:
    skipped = {path.resolve() for path in skip}
    entries = [path for path in sorted(folder.glob("[!.]*")) if path.resolve() not in skipped]
    scans = [path for path in entries if path.is_dir() or path.name.lower().endswith(VOLUME_SUFFIXES)]
    if not scans:
        raise InputError(f"{folder}: no scan files or DICOM folders in it; for one DICOM series, give it as --image")
    return scans


def _tracings_of(image: Path, tracings: list[Path]) -> tuple[Path, ...]:
    files = [path for path in tracings if not path.is_dir()]
    for folder in filter(Path.is_dir, tracings):
        named = [path for path in sorted(folder.iterdir()) if case_name(path).casefold() == case_name(image).casefold()]
        files += [path for path in named if path.name.lower().endswith(TRACING_SUFFIXES)]
    return tuple(files)

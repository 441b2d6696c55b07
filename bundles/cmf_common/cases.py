"""One scan of a run, with its tracing and its results."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cmf_common.errors import InputError
from cmf_common.field import FieldOfView
from cmf_common.intensity import Intensity, Levels, Scan
from cmf_common.results import Results
from cmf_common.scans import read_scan
from cmf_common.sides import Side
from cmf_common.tracings import read_tracing


@dataclass(frozen=True)
class Job:
    image: Path
    folder: Path
    tracings: tuple[Path, ...] = ()
    series: str | None = None


class Case:
    """A job with its scan in memory."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.intensity: Intensity = Levels.of  # the scale of the bundle that is running
        self.device = "cpu"  # and its device
        self._levels: dict[Intensity, Levels] = {}
        file = read_scan(job.image, job.series)
        self.volume, self.gaps_mm = file.volume, file.gaps_mm
        self.grid = self.volume.grid
        digest = hashlib.sha256(self.volume.voxels.ravel("F").data)
        digest.update((self.grid.affine.round(3) + 0.0).tobytes())
        self.results = Results(job.folder, digest.hexdigest(), file.sides_assumed, job.tracings)
        if self.gaps_mm is not None and not self.results.stored("scan.nii.gz"):
            self.results.put_volume("scan.nii.gz", self.volume)

    @property
    def scan(self) -> Scan:
        size_mm = self.grid.box.size_mm
        if not 15 <= size_mm.min() <= size_mm.max() <= 1000:
            found = " x ".join(f"{side:.0f}" for side in size_mm)
            raise InputError(
                f"{self.job.image}: spans {found} mm; expected 15 to 1000 mm a side. Is its spacing right?"
            )
        if self.intensity not in self._levels:
            self._levels[self.intensity] = self.intensity(self.volume.voxels, str(self.job.image))
        return Scan(self.volume, self._levels[self.intensity], self.device)

    def steps_mm(self, points_mm: np.ndarray) -> np.ndarray:
        """The largest voxel side, or step between real slices, at each point."""
        steps_mm = np.full(len(points_mm), self.grid.spacing_mm.max())
        if self.gaps_mm is None:
            return steps_mm
        slices = self.grid.to_index(points_mm)[:, 2].round().astype(int).clip(0, len(self.gaps_mm) - 1)
        return np.maximum(steps_mm, self.gaps_mm[slices])

    @cached_property
    def field(self) -> FieldOfView:
        return FieldOfView.of(self.volume)

    @cached_property
    def tracing(self) -> dict[Side, np.ndarray]:
        if not self.job.tracings:
            raise InputError(f"{self.job.image}: no tracing for this scan; give --tracing")
        return read_tracing(self.job.tracings, self.grid)


def reading_ahead(first: Job) -> Callable[[Job], Case]:
    """`Case`, with the first job's scan already being read while the caller loads the networks."""
    pool = ThreadPoolExecutor(1)
    ahead = {} if "RANK" in os.environ else {first: pool.submit(Case, first)}  # a rank does not know its share yet
    pool.shutdown(wait=False)
    return lambda job: ahead.pop(job).result() if job in ahead else Case(job)

"""Grey values on a common scale, whether or not the scanner wrote Hounsfield units.

Importing this loads neither torch nor `scipy.signal`, so that a scan can be read while they load.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy
from scipy import ndimage

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.volume import Volume

if TYPE_CHECKING:
    import torch

AIR, DENSEST = -0.4, 2.0


@dataclass(frozen=True)
class Levels:
    """A scan's own grey values for soft tissue and dense bone, which the networks see as 0 and 1."""

    soft: float
    bone: float
    lowest: float = AIR
    highest: float = DENSEST

    @classmethod
    def of(cls, voxels: np.ndarray, name: str) -> Levels:
        """Soft tissue is a peak of the histogram; bone is the far tail above it, short of metal."""
        values = _unpadded(voxels)
        if values.size < 100 or np.unique(values).size < 3 or (voxels.dtype.kind != "f" and np.ptp(values) < 16):
            raise InputError(f"{name}: the image is blank or a mask; expected a CT or CBCT scan")
        jitter = np.random.default_rng(0).uniform(-0.5, 0.5, values.size) * (voxels.dtype.kind != "f")
        values = _without_metal(values + jitter)
        soft, dark = _soft_tissue(values), float(np.percentile(values, 0.5))
        noise, dense, densest, rare = (
            np.percentile(values[values >= min(soft, values.max())], [50, 90, 97, 99.5]) - soft
        )
        if dense < 3.5 * noise:  # under a tenth is bone, as in a large water bath
            densest = max(densest, 0.6 * rare)
        elif dense > 0.5 * (soft - dark):  # a small field, much of which may be metal
            densest = min(densest, 2.2 * dense)
        # The floor keeps the noise of a scan without bone from being stretched until it looks like bone.
        return cls(soft, soft + float(max(densest, 0.35 * (soft - dark), 1e-6)))

    def normalised(self, values: torch.Tensor) -> torch.Tensor:
        return ((values - self.soft) / (self.bone - self.soft)).clamp_(self.lowest, self.highest)


def _unpadded(voxels: np.ndarray) -> np.ndarray:
    """Some voxels, without the values that fill the space outside the field: the lowest, and that of the corners."""
    values = _some(voxels)
    middle = _some(voxels[tuple(slice(2 * size // 5, 3 * size // 5 + 1) for size in voxels.shape)])
    corners = voxels[np.ix_(*([0, -1],) * 3)].ravel()
    fills = [values.min(), *(value for value in corners if (corners == value).sum() >= 6)]
    return values[~np.isin(values, [value for value in fills if np.mean(middle == value) < 0.3])]


def _without_metal(values: np.ndarray) -> np.ndarray:
    """Crowns can fill so much of a small field that they would pass for its bone, and its bone for soft tissue."""
    dark, median, upper, top = np.percentile(values, [0.5, 50, 75, 97])
    metal = values > top + 2 * (top - dark)
    top_is_bone = top - median > 4 * (upper - median)
    return values[~metal] if top_is_bone and metal.mean() > 0.002 else values


def _soft_tissue(values: np.ndarray) -> float:
    """The brightest peak that is not bone. Air may be missing, and a small field's cortex makes a peak of its own."""
    low, high = np.percentile(values, 0.5), np.percentile(values[values > values.mean()], 90)
    counts, edges = np.histogram(values, 128, (low, high + 0.25 * (high - low)))
    density = ndimage.gaussian_filter1d(counts / values.size, 2, mode="constant")
    peaks = scipy.signal.find_peaks(np.pad(density, 1), prominence=min(0.002, density.max() / 2))[0] - 1
    darkest, *others = (edges[peaks] + edges[peaks + 1]) / 2
    soft = darkest
    for peak in others:
        gap, tail = peak - darkest, np.percentile(values[values >= min(peak, values.max())], 97) - peak
        here, before = (np.mean(np.abs(values - at) < max(0.15 * gap, 0.07 * (gap + tail))) for at in (peak, soft))
        over_air = soft == darkest and np.mean(values < darkest - 0.4 * gap) < 0.002
        is_body = over_air and here > 0.5 * np.mean(values > darkest + gap / 2)
        # Nothing much is brighter than solid bone, or than water in a phantom, which is near 0 HU or fills the field.
        no_bone = tail > 0.25 * gap or abs(peak) < 0.2 * gap or (is_body and here > before)
        if no_bone and (here > 0.35 * before or is_body):
            soft = peak
    return float(soft)


type Intensity = Callable[[np.ndarray, str], Levels]


@dataclass(frozen=True)
class FixedWindow:
    """The canal paper's scale: Hounsfield units from `low` to `high` become 0 to 1."""

    low: float
    high: float

    def __call__(self, voxels: np.ndarray, name: str) -> Levels:
        if voxels.max() < 256:
            raise InputError(f"{name}: its brightest value is {voxels.max()}; this preset needs Hounsfield units")
        return Levels(self.low, self.high, 0, 1)


@dataclass(frozen=True)
class ZScore:
    """SkullEngine's scale: standard deviations from the scan's mean, at most `limit` of them."""

    limit: float

    def __call__(self, voxels: np.ndarray, name: str) -> Levels:
        values = _some(voxels)
        mean, spread = float(values.mean()), max(float(values.std()), 1e-6)
        return Levels(mean, mean + spread, max(-self.limit, (float(values.min()) - mean) / spread), self.limit)


def _some(voxels: np.ndarray) -> np.ndarray:
    step = max(1, round((voxels.size / 3e5) ** (1 / 3)))
    return voxels[::step, ::step, ::step].ravel().astype(np.float32)


@dataclass(frozen=True)
class Scan:
    """A scan that gives the networks' input on any grid."""

    volume: Volume
    levels: Levels
    device: str = "cpu"

    @property
    def grid(self) -> Grid:
        return self.volume.grid

    def sample(self, grid: Grid) -> torch.Tensor:
        """Normalised values on `grid`, with air outside the scan."""
        from cmf_common.interpolation import interpolated

        spacing_mm = float(grid.spacing_mm.min())
        source = self.volume.cropped(self.grid.window(grid.box.grown(2 * spacing_mm)))
        if source.voxels.size:
            source = source.binned_toward(spacing_mm)
        air = self.levels.soft + self.levels.lowest * (self.levels.bone - self.levels.soft)
        return self.levels.normalised(interpolated(source, grid, air, self.device))

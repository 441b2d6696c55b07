"""Grey values on a common scale, whether or not the scanner wrote Hounsfield units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage, signal

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.volume import Volume

AIR, DENSEST = -0.4, 2.0


@dataclass(frozen=True)
class Levels:
    """A scan's own grey values for soft tissue and dense bone, which the networks see as 0 and 1."""

    soft: float
    bone: float

    @classmethod
    def of(cls, voxels: np.ndarray, name: str) -> Levels:
        """Soft tissue is the brightest large peak of the histogram; bone is its far tail."""
        step = max(1, round((voxels.size / 3e5) ** (1 / 3)))
        values = voxels[::step, ::step, ::step].ravel().astype(np.float32)
        values = values[values > values.min()]  # padding outside the field
        if values.size < 100 or values.min() == values.max():
            raise InputError(f"{name}: the image is blank or a mask; expected a CT or CBCT scan")
        span = (float(np.percentile(values, 0.5)), float(np.percentile(values[values > values.mean()], 98)))
        jitter = np.random.default_rng(0).uniform(-0.5, 0.5, values.size) * (voxels.dtype.kind != "f")
        counts, edges = np.histogram(values + jitter, 128, span)
        density = ndimage.gaussian_filter1d(counts / values.size, 2, mode="constant")
        peaks = signal.find_peaks(np.pad(density, 1), prominence=0.003)[0] - 1
        # A peak at the very top is saturated bone, unless it is large and unsaturated: then the scan has no bone.
        boneless = (density[peaks] > 0.02) & (span[1] < values.max())
        peaks = peaks[(density[peaks] > 0.004) & ((peaks < 112) | boneless)]
        peak = peaks[-1] if peaks.size else density.argmax()
        soft = float(edges[peak : peak + 2].mean())
        # The floor keeps the noise of a scan without bone from being stretched until it looks like bone.
        return cls(soft, max(float(np.percentile(values[values >= edges[peak]], 97)), soft + 0.35 * (soft - span[0])))

    def normalised(self, values: torch.Tensor) -> torch.Tensor:
        return ((values - self.soft) / (self.bone - self.soft)).clamp_(AIR, DENSEST)


class Scan:
    """A scan that gives the networks' input on any grid."""

    def __init__(self, volume: Volume, name: str) -> None:
        self.volume, self.grid = volume, volume.grid
        self.levels = Levels.of(volume.voxels, name)

    def sample(self, grid: Grid) -> torch.Tensor:
        """Normalised values on `grid`, with air outside the scan."""
        spacing_mm = float(grid.spacing_mm.min())
        source = self.volume.cropped(self.grid.window(grid.box.grown(2 * spacing_mm)))
        if source.voxels.size == 0:
            return torch.full(grid.shape, AIR)
        source = source.binned_toward(spacing_mm)
        air = self.levels.soft + AIR * (self.levels.bone - self.levels.soft)
        values = source.resampled(grid, fill=air, as_float=True).voxels
        return self.levels.normalised(torch.from_numpy(values))

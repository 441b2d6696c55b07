"""The part of a scan's grid that was really scanned."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cmf_common.grid import Grid
from cmf_common.volume import Volume


@dataclass(frozen=True)
class FieldOfView:
    """The grid or, if `round_about` names an axis, the cylinder in it."""

    grid: Grid
    round_about: int | None = None

    @classmethod
    def of(cls, volume: Volume) -> FieldOfView:
        """The field is round if one value fills all that lies outside the cylinder, and not the rim inside it."""
        grid = volume.grid
        axis = int(np.abs(grid.affine[2, :3] / grid.spacing_mm).argmax())
        steps = [max(1, size // 48) for size in grid.shape]
        some = np.moveaxis(volume.voxels[tuple(slice(None, None, step) for step in steps)], axis, 0)
        u, v = ((np.arange(0, size, steps[n]) + 0.5) / size * 2 - 1 for n, size in enumerate(grid.shape) if n != axis)
        radius, filled = np.hypot(u[:, None], v), some == some[0, 0, 0]
        outside, rim = filled[:, radius > 1.04], filled[:, (radius > 0.88) & (radius < 0.97)]
        return cls(grid, axis if outside.size and rim.size and outside.mean() > 0.99 and rim.mean() < 0.95 else None)

    def depth_mm(self, points_mm: ArrayLike) -> np.ndarray:
        """How far inside the field's edge each point lies; negative outside."""
        half = np.array(self.grid.shape) / 2
        offsets, half_mm = np.abs(self.grid.to_index(points_mm) + 0.5 - half) / half, half * self.grid.spacing_mm
        depth_mm = ((1 - offsets) * half_mm).min(axis=-1)
        if self.round_about is None:
            return depth_mm
        across = np.arange(3) != self.round_about
        return np.minimum(depth_mm, (1 - np.linalg.norm(offsets[..., across], axis=-1)) * half_mm[across].min())

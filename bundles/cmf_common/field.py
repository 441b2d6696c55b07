"""The part of a scan's grid that was really scanned."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import ConvexHull, QhullError

from cmf_common.grid import Box, Grid
from cmf_common.volume import Volume

_SAMPLES = 127  # along each axis; every third of them includes both ends


@dataclass(frozen=True)
class FieldOfView:
    """The grid, or of that the cylinder about the axis `round_about`, or what lies behind all `walls`.

    A wall is a row of its outward unit normal and its offset, in LPS mm.
    """

    grid: Grid
    round_about: int | None = None
    walls: np.ndarray | None = None

    @classmethod
    def of(cls, volume: Volume) -> FieldOfView:
        """Padding is the value that most of the grid's corners have."""
        lines = [np.linspace(0, size - 1, _SAMPLES).round().astype(int) for size in volume.grid.shape]
        corners = volume.voxels[np.ix_(*([0, -1],) * 3)].ravel()
        padding = volume.voxels[np.ix_(*lines)] == corners[(corners[:, None] == corners).sum(axis=1).argmax()]
        walls = _walls(volume.grid, lines, padding)
        return cls(volume.grid, _round_about(volume.grid, lines, padding) if walls is None else None, walls)

    def depth_mm(self, points_mm: ArrayLike) -> np.ndarray:
        """How far inside the field's edge each point lies; negative outside."""
        half = np.array(self.grid.shape) / 2
        offsets, half_mm = np.abs(self.grid.to_index(points_mm) + 0.5 - half) / half, half * self.grid.spacing_mm
        depth_mm = ((1 - offsets) * half_mm).min(axis=-1)
        if self.round_about is not None:
            across = np.arange(3) != self.round_about
            radius = np.linalg.norm(offsets[..., across], axis=-1)
            depth_mm = np.minimum(depth_mm, (1 - radius) * half_mm[across].min())
        if self.walls is not None and depth_mm.size:
            corners_mm = _beyond_mm(Box.around(np.reshape(points_mm, (-1, 3))).corners_mm, self.walls)
            nearest = self.walls[~(corners_mm.max(axis=0) < corners_mm.min(axis=0).max())]  # of up to a thousand
            depth_mm = np.minimum(depth_mm, -_beyond_mm(points_mm, nearest).max(axis=-1))
        return depth_mm


def _beyond_mm(points_mm: ArrayLike, walls: np.ndarray) -> np.ndarray:
    return np.asarray(points_mm) @ walls[:, :3].T + walls[:, 3]


def _round_about(grid: Grid, lines: list[np.ndarray], padding: np.ndarray) -> int | None:
    """The upright axis, if padding fills all that lies outside the cylinder about it, and not the rim inside it.

    This holds where air has the padding's value too, so that there are no walls to see.
    """
    axis = int(np.abs(grid.affine[2, :3] / grid.spacing_mm).argmax())
    u, v = ((lines[n] + 0.5) / size * 2 - 1 for n, size in enumerate(grid.shape) if n != axis)
    radius, shares = np.hypot(u[:, None], v), padding.mean(axis=axis)
    outside, rim = shares[radius > 1.04], shares[(radius > 0.88) & (radius < 0.97)]
    return axis if outside.size and rim.size and outside.mean() > 0.99 and rim.mean() < 0.95 else None


def _walls(grid: Grid, lines: list[np.ndarray], padding: np.ndarray) -> np.ndarray | None:
    """The hull of what is not padding, such as a cone-ended or turned cylinder, if it holds no padding itself.

    A field is convex and a head is not, so air of one value is not taken for padding.
    """
    filled = ndimage.binary_opening(padding[::3, ::3, ::3], np.ones((2, 2, 2)))
    if filled.mean() < 0.01:
        return None
    # Of a hull's corners, each is the first or the last along its own line on every axis.
    seen = outermost = ~padding
    for axis in range(3):
        number = np.arange(_SAMPLES).reshape([-1 if n == axis else 1 for n in range(3)])
        first, last = (way.argmax(axis=axis, keepdims=True) for way in (seen, np.flip(seen, axis)))
        outermost = outermost & ((number == first) | (number == _SAMPLES - 1 - last))

    def points_mm(mask: np.ndarray, step: int) -> np.ndarray:
        return grid.to_world(np.transpose([line[step * at] for line, at in zip(lines, mask.nonzero(), strict=True)]))

    try:
        walls = np.unique(ConvexHull(points_mm(outermost, 1)).equations.round(6), axis=0)
    except QhullError, ValueError:  # flat or blank
        return None
    within = 7 * (_beyond_mm(points_mm(filled, 3)[::7], walls).max(axis=1) < 0).sum()
    walls[:, 3] -= np.abs(walls[:, :3] @ grid.affine[:3, :3]).max(axis=1) / 2  # from voxels' centres to their faces
    return walls if within < 0.003 * (~filled).sum() else None

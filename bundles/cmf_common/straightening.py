"""A view in which a canal runs straight, and a right one looks like a left one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.polynomial import Polynomial
from torch.nn import functional

from cmf_common.grid import Grid
from cmf_common.sides import Side
from cmf_common.tubes import long_axis

_MM_PER_DEGREE = 14.0  # of the polynomial, which is too stiff to follow a detour


@dataclass(frozen=True)
class Straightening:
    """Slices across a canal's long axis, each shifted so that its middle lies on a smooth course."""

    steps_mm: np.ndarray  # (3, 3) from one voxel to the next: outward, up, and along the axis
    corners_mm: np.ndarray  # (slices, 3) each slice's first voxel
    shape: tuple[int, ...]

    @classmethod
    def along(
        cls, points_mm: np.ndarray, side: Side, shape: Sequence[int], spacing_mm: Sequence[float], roll: float = 0.0
    ) -> Straightening:
        """Through (n, 3) points on or around the canal, in any order. Past them the course goes straight on."""
        mean_mm, axis = points_mm.mean(axis=0), long_axis(points_mm)
        way = 1 if side == Side.LEFT else -1
        up = np.cross([1, way * roll, -way * roll], axis)
        up /= np.linalg.norm(up)
        steps_mm = np.array([way * np.cross(axis, up), up, axis]) * np.array(spacing_mm)[:, None]
        along_mm = (points_mm - mean_mm) @ axis
        low, high = along_mm.min(), along_mm.max()
        slices_mm = (low + high) / 2 + spacing_mm[2] * (np.arange(shape[2]) - (shape[2] - 1) / 2)
        degree, held_mm = int(np.clip((high - low) / _MM_PER_DEGREE, 1, 4)), slices_mm.clip(low, high)
        fits = [Polynomial.fit(along_mm, coordinate, degree) for coordinate in points_mm.T]
        slopes_at_mm = slices_mm.clip(0.85 * low, 0.85 * high)  # short of the turn toward a foramen
        course_mm = np.column_stack([fit(held_mm) + fit.deriv()(slopes_at_mm) * (slices_mm - held_mm) for fit in fits])
        return cls(steps_mm, course_mm - (np.array(shape[:2]) - 1) / 2 @ steps_mm[:2], tuple(shape))

    def positions_mm(self) -> np.ndarray:
        """(x, y, slices, 3) centres of the voxels."""
        across_mm = np.moveaxis(np.indices(self.shape[:2]), 0, -1) @ self.steps_mm[:2]
        return across_mm[:, :, None] + self.corners_mm

    def straightened(self, values: torch.Tensor, grid: Grid) -> torch.Tensor:
        """(channels, x, y, z) values on `grid`, in this view. Their edge continues outward."""
        return _sampled(values, grid.to_index(self.positions_mm()))

    def at(self, values: torch.Tensor, points_mm: np.ndarray) -> torch.Tensor:
        """This view's (x, y, slices) values at (n, 3) points; NaN outside it."""
        inverse = np.linalg.inv(self.steps_mm)
        ijk, shifts = ((some_mm - self.corners_mm[0]) @ inverse for some_mm in (points_mm, self.corners_mm))
        for axis in (0, 1):
            ijk[:, axis] -= np.interp(ijk[:, 2], shifts[:, 2], shifts[:, axis])
        outside = torch.from_numpy(((ijk < 0) | (ijk > np.array(self.shape) - 1)).any(axis=1))
        return _sampled(values[None], ijk[None, None])[0, 0, 0].masked_fill_(outside.to(values.device), np.nan)


def _sampled(values: torch.Tensor, ijk: np.ndarray) -> torch.Tensor:
    places = values.new_tensor(((2 * ijk + 1) / values.shape[1:] - 1)[..., ::-1].copy())
    return functional.grid_sample(values[None], places[None], "bilinear", "border", False)[0]

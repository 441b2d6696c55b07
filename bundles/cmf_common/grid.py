"""Geometry as a value, apart from the voxels."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

type Window = tuple[slice, ...]


def longest_axis(window: Window) -> int:
    return int(np.argmax([part.stop - part.start for part in window]))


def halves(window: Window) -> list[Window]:
    """Cut across its longest axis."""
    axis = longest_axis(window)
    start, stop = window[axis].start, window[axis].stop
    middle = (start + stop) // 2
    return [(*window[:axis], half, *window[axis + 1 :]) for half in (slice(start, middle), slice(middle, stop))]


@dataclass(frozen=True, eq=False)
class Box:
    """A box along the LPS axes."""

    low_mm: np.ndarray
    high_mm: np.ndarray

    @classmethod
    def around(cls, points_mm: np.ndarray) -> Box:
        return cls(points_mm.min(axis=0), points_mm.max(axis=0))

    @property
    def centre_mm(self) -> np.ndarray:
        return (self.low_mm + self.high_mm) / 2

    @property
    def size_mm(self) -> np.ndarray:
        return self.high_mm - self.low_mm

    @property
    def corners_mm(self) -> np.ndarray:
        return np.array(list(product(*zip(self.low_mm, self.high_mm, strict=True))))

    def grown(self, margin_mm: float | np.ndarray) -> Box:
        return Box(self.low_mm - margin_mm, self.high_mm + margin_mm)

    def at_least(self, size_mm: float) -> Box:
        return self.grown((size_mm - self.size_mm).clip(0) / 2)

    def within(self, other: Box) -> Box:
        return Box(*np.clip([self.low_mm, self.high_mm], other.low_mm, other.high_mm))

    def relative(self, points_mm: np.ndarray) -> np.ndarray:
        """Positions that run from -1 to 1 across the box."""
        return (points_mm - self.centre_mm) / np.maximum(self.size_mm / 2, 1.0)


@dataclass(frozen=True, eq=False)
class Grid:
    """A voxel lattice. `affine` (4x4) takes the index (i, j, k) of a voxel to its centre in LPS mm."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def aligned(cls, origin_mm: ArrayLike, shape: ArrayLike, spacing_mm: ArrayLike) -> Grid:
        """A grid along the LPS axes."""
        affine = np.eye(4)
        affine[:3, :3] *= np.asarray(spacing_mm)
        affine[:3, 3] = origin_mm
        return cls(tuple(int(n) for n in np.broadcast_to(shape, 3)), affine)

    @classmethod
    def centred(cls, centre_mm: ArrayLike, shape: ArrayLike, spacing_mm: ArrayLike) -> Grid:
        return cls.aligned(np.asarray(centre_mm) - (np.asarray(shape) - 1) / 2 * spacing_mm, shape, spacing_mm)

    @classmethod
    def covering(cls, box: Box, spacing_mm: float, multiple: int = 1) -> Grid:
        """The smallest aligned grid over `box` whose sides are multiples of `multiple` voxels."""
        shape = np.ceil((box.size_mm / spacing_mm + 1) / multiple - 1e-4) * multiple
        return cls.centred(box.centre_mm, shape, spacing_mm)

    @classmethod
    def anchored(cls, box: Box, spacing_mm: float, multiple: int) -> Grid:
        """Like `covering`, but of blocks that are fixed in space, so a network sees anatomy alike in any box."""
        block_mm = spacing_mm * multiple
        first, last = np.floor(box.low_mm / block_mm + 0.01), np.ceil(box.high_mm / block_mm - 0.01)
        return cls.aligned(first * block_mm + spacing_mm / 2, np.maximum(last - first, 1) * multiple, spacing_mm)

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_mm3(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    @property
    def box(self) -> Box:
        """The box around all voxel centres."""
        return Box.around(self.to_world(Box(np.zeros(3), np.array(self.shape) - 1.0).corners_mm))

    def to_world(self, ijk: ArrayLike) -> np.ndarray:
        return np.asarray(ijk) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, points_mm: ArrayLike) -> np.ndarray:
        return (np.asarray(points_mm) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def contains(self, points_mm: ArrayLike) -> np.ndarray:
        ijk = self.to_index(points_mm)
        i, j, k = ((ijk[..., axis] >= -0.5) & (ijk[..., axis] <= size - 0.5) for axis, size in enumerate(self.shape))
        return i & j & k

    def window(self, box: Box) -> Window:
        """Slices that hold all of this grid's voxels inside `box`; empty if there is none."""
        ijk = self.to_index(box.corners_mm)
        start, stop = np.clip([np.floor(ijk.min(axis=0)), np.ceil(ijk.max(axis=0)) + 1], 0, self.shape).astype(int)
        return tuple(map(slice, start, stop, strict=True))

    def moved(self, matrix: np.ndarray) -> Grid:
        """The grid at the positions that the 4x4 `matrix` takes this one's to."""
        return Grid(self.shape, matrix @ self.affine)

    def cropped(self, window: Window) -> Grid:
        affine = self.affine.copy()
        affine[:3, 3] = self.to_world([part.start for part in window])
        return Grid(tuple(int(part.stop - part.start) for part in window), affine)

    def binned(self, factor: ArrayLike) -> Grid:
        """The grid of blocks of `factor` voxels; a partial block at the far end is left out."""
        factors = np.broadcast_to(factor, 3)
        affine = self.affine @ np.diag([*factors, 1])
        affine[:3, 3] = self.to_world((factors - 1) / 2)
        return Grid(tuple(int(n) for n in np.array(self.shape) // factors), affine)

    def halved(self) -> Grid:
        """The grid whose blocks of two are this one's voxels."""
        affine = self.affine @ np.diag([0.5, 0.5, 0.5, 1])
        affine[:3, 3] = self.to_world([-0.25] * 3)
        return Grid(tuple(2 * size for size in self.shape), affine)

    def matches(self, other: Grid, tolerance_mm: float = 0.01) -> bool:
        corners_ijk = Box(np.zeros(3), np.array(self.shape, float)).corners_mm
        offset_mm = np.abs(self.to_world(corners_ijk) - other.to_world(corners_ijk)).max()
        return self.shape == other.shape and bool(offset_mm <= tolerance_mm)

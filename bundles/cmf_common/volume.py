"""Voxels on a grid, and their resampling."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from cmf_common.grid import Box, Grid, Window, halves

type Test = Callable[[np.ndarray], np.ndarray]
_PART_VOXELS = 8_000_000  # ITK copies what it is given, so a large volume goes to it in parts


@dataclass(frozen=True, eq=False)
class Volume:
    """`voxels[i, j, k]` lies at `grid.to_world((i, j, k))`."""

    voxels: np.ndarray
    grid: Grid

    @classmethod
    def empty(cls, grid: Grid) -> Volume:
        """A label map of zeros, in the memory order of image files."""
        return cls(np.zeros(grid.shape, np.uint8, order="F"), grid)

    @classmethod
    def from_itk(cls, image: sitk.Image) -> Volume:
        affine = np.eye(4)
        affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
        affine[:3, 3] = image.GetOrigin()
        return cls(sitk.GetArrayFromImage(image).T, Grid(image.GetSize(), affine))

    def to_itk(self) -> sitk.Image:
        image = sitk.GetImageFromArray(self.voxels.T.view(np.uint8) if self.voxels.dtype == bool else self.voxels.T)
        origin, spacing, direction = _itk_geometry(self.grid)
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        image.SetDirection(direction)
        return image

    def cropped(self, window: Window) -> Volume:
        return Volume(self.voxels[window], self.grid.cropped(window))

    def moved(self, matrix: np.ndarray) -> Volume:
        return Volume(self.voxels, self.grid.moved(matrix))

    def mask(self, label: int) -> Volume:
        return Volume(self.voxels == label, self.grid)

    def trimmed(self) -> Volume:
        """Without the zeros around it."""
        return self.cropped(occupied_window(self.voxels))

    def piece(self, label: int) -> Volume:
        """The trimmed mask of a label. It holds no larger array alive."""
        part = self.cropped(occupied_window(self.voxels, lambda values: values == label))
        return Volume(np.equal(part.voxels, label, order="F"), part.grid)

    def points_mm(self) -> np.ndarray:
        """(n, 3) centres of the voxels that are not zero."""
        window = occupied_window(self.voxels)
        return self.grid.cropped(window).to_world(np.argwhere(self.voxels[window]))

    def box(self, counts: Test = np.asarray) -> Box | None:
        """A box around the voxels that count: by default, those that are not zero."""
        grid = self.grid.cropped(occupied_window(self.voxels, counts))
        return grid.box if all(grid.shape) else None

    def at(self, points_mm: np.ndarray) -> np.ndarray:
        """Linearly interpolated values at (n, 3) points; the edge continues outward."""
        ijk = self.grid.to_index(points_mm).T
        return ndimage.map_coordinates(self.voxels, ijk, output=np.float32, order=1, mode="nearest")

    def nearest(self, points_mm: np.ndarray) -> np.ndarray:
        """The value of the voxel nearest to each of (n, 3) points."""
        ijk = self.grid.to_index(points_mm).round().astype(int).clip(0, np.array(self.grid.shape) - 1)
        return self.voxels[tuple(ijk.T)]

    def resampled(self, grid: Grid, fill: float = 0, nearest: bool = False, as_float: bool = False) -> Volume:
        """This volume on `grid`, in its own type or as float32. Only the voxels that `grid` overlaps are touched."""
        result = Volume(np.empty(grid.shape, np.float32 if as_float else self.voxels.dtype, order="F"), grid)
        self._fill(result, fill, sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear)
        return result

    def _fill(self, target: Volume, fill: float, method: int) -> None:
        grid = target.grid
        source = self.cropped(self.grid.window(grid.box.grown(float(grid.spacing_mm.max()))))
        if source.voxels.size == 0:
            target.voxels.fill(fill)
        elif max(source.voxels.size, target.voxels.size) > _PART_VOXELS and max(grid.shape) > 16:
            for half in halves(tuple(slice(0, size) for size in grid.shape)):
                source._fill(target.cropped(half), fill, method)
        else:
            pixel = sitk.sitkFloat32 if target.voxels.dtype == np.float32 else sitk.sitkUnknown
            geometry = _itk_geometry(grid)
            image = sitk.Resample(source.to_itk(), grid.shape, sitk.Transform(), method, *geometry, fill, pixel)
            target.voxels[:] = sitk.GetArrayViewFromImage(image).T

    def binned_toward(self, spacing_mm: float) -> Volume:
        """Block means, with blocks no larger than `spacing_mm`: the step that keeps downsampling from aliasing."""
        factors = np.clip(np.floor(spacing_mm / self.grid.spacing_mm + 0.1), 1, self.grid.shape).astype(int)
        if factors.max() == 1:
            return self
        # Voxels that fill no block are dropped at the same end of the patient, whichever way the file's axes run.
        starts = np.where(self.grid.affine[:3, :3].sum(axis=0) < 0, np.array(self.grid.shape) % factors, 0)
        whole_blocks = self.cropped(tuple(map(slice, starts, self.grid.shape, strict=True)))
        grid, depth = whole_blocks.grid.binned(factors), max(1, _PART_VOXELS // self.voxels[..., : factors[2]].size)
        means = np.empty(grid.shape, self.voxels.dtype, order="F")
        for start in range(0, grid.shape[2], depth):
            slab = Volume(whole_blocks.voxels[..., start * factors[2] : (start + depth) * factors[2]], self.grid)
            means[..., start : start + depth] = sitk.GetArrayFromImage(
                sitk.BinShrink(slab.to_itk(), factors.tolist())
            ).T
        return Volume(means, grid)


def occupied_window(voxels: np.ndarray, counts: Test = np.asarray) -> Window:
    """The smallest slices around the voxels that count; empty slices if there is none. No whole mask is made."""
    plane, depths = np.zeros(voxels.shape[:2], bool), list[np.bool_]()
    for slab in map(counts, np.array_split(voxels, voxels.size // _PART_VOXELS + 1, axis=2)):
        plane |= slab.any(axis=2)
        depths.extend(np.ravel(slab.any(axis=(0, 1))))
    hits = [np.flatnonzero(line) for line in (plane.any(axis=1), plane.any(axis=0), depths)]
    return tuple(slice(int(hit[0]), int(hit[-1]) + 1) if hit.size else slice(0, 0) for hit in hits)


def _itk_geometry(grid: Grid) -> tuple[list[float], list[float], list[float]]:
    direction = grid.affine[:3, :3] / grid.spacing_mm
    return grid.affine[:3, 3].tolist(), grid.spacing_mm.tolist(), direction.ravel().tolist()

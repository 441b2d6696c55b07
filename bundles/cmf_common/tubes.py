"""Lines in space, and tubes around them."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from cmf_common.grid import Box, Grid
from cmf_common.volume import Volume


def arc_lengths_mm(line_mm: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.linalg.norm(np.diff(line_mm, axis=0), axis=1).cumsum()])


def evenly(line_mm: np.ndarray, step_mm: float) -> np.ndarray:
    """The same polyline with points at most `step_mm` apart."""
    arc_mm = arc_lengths_mm(line_mm)
    steps = np.linspace(0, arc_mm[-1], int(np.ceil(arc_mm[-1] / step_mm)) + 1)
    return np.column_stack([np.interp(steps, arc_mm, axis) for axis in line_mm.T])


def long_axis(points_mm: np.ndarray) -> np.ndarray:
    """The unit vector along which a canal's points spread most, pointing back and up."""
    axis = np.linalg.eigh(np.cov(points_mm.T, bias=True))[1][:, -1]
    return axis * np.sign(axis[1] + axis[2] or 1)


def runs(marked: np.ndarray) -> list[slice]:
    """Each unbroken stretch of a line's marked points."""
    return [run for (run,) in ndimage.find_objects(ndimage.label(marked)[0])]


def draw_tube(target: Volume, line_mm: np.ndarray, radius_mm: float, label: int = 1) -> None:
    """Label the voxels whose centres are within `radius_mm` of the line, and those that it passes through."""
    points_mm = evenly(line_mm, min(0.1, radius_mm / 4))
    tree = KDTree(points_mm)
    for piece_mm in np.array_split(points_mm, max(1, int(arc_lengths_mm(line_mm)[-1] / 4))):
        part = target.cropped(target.grid.window(Box.around(piece_mm).grown(radius_mm)))
        if not part.voxels.size:
            continue
        centres_mm = part.grid.to_world(np.moveaxis(np.indices(part.grid.shape), 0, -1))
        part.voxels[np.isfinite(tree.query(centres_mm, distance_upper_bound=radius_mm)[0])] = label
    crossed = target.grid.to_index(points_mm[target.grid.contains(points_mm)]).round().astype(int)
    target.voxels[tuple(crossed.clip(0, np.array(target.grid.shape) - 1).T)] = label


def draw_lines(grid: Grid, lines_mm: Iterable[np.ndarray], radius_mm: float) -> Volume:
    mask = Volume.empty(grid)
    for line_mm in lines_mm:
        draw_tube(mask, line_mm, radius_mm)
    return mask


def means_by_key(points_mm: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The mean of the points with each key, in the keys' order."""
    groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return np.column_stack([np.bincount(groups, axis) for axis in points_mm.T]) / np.bincount(groups)[:, None]

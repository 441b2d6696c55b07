"""Smooths a jagged dense label (the canal paper, section 3.1)."""

import numpy as np
from scipy import ndimage
from scipy.spatial import Delaunay

from cmf_common.volume import occupied_window


def alpha_shape(mask: np.ndarray, radius_voxels: float = 5.0) -> np.ndarray:
    """The voxels of the Delaunay tetrahedra whose circumradius is under `radius_voxels`, with holes filled."""
    window, result = occupied_window(mask), mask.copy()
    part = mask[window]
    surface = np.argwhere(part & ~ndimage.binary_erosion(part))
    if len(surface) < 5:
        return result
    # Lattice points are coplanar and cospherical, so they are nudged, and each voxel is probed on several sides.
    rng = np.random.default_rng(0)
    mesh = Delaunay(surface + rng.normal(0, 1e-3, surface.shape))
    small = np.append(_circumradii(mesh.points[mesh.simplices]) < radius_voxels, False)
    near = np.argwhere(ndimage.maximum_filter(part, 2 * int(radius_voxels) - 1) & ~part)
    inside = np.any([small[mesh.find_simplex(near + probe)] for probe in rng.normal(0, 0.03, (4, 3))], axis=0)
    result[window][tuple(near[inside].T)] = True
    result[window] = ndimage.binary_fill_holes(result[window])
    return result


def _circumradii(corners: np.ndarray) -> np.ndarray:
    edges = corners[:, 1:] - corners[:, :1]
    centres = np.linalg.solve(2 * edges, np.square(edges).sum(axis=2, keepdims=True))
    return np.linalg.norm(centres[..., 0], axis=1)

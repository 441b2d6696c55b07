"""Random smooth maps that make one person's anatomy into another's."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from cmfkit.simulator.spline import PointMap

# Where faces differ most, in a skull's frame: the centre, the reach and the typical displacement along each axis.
_TRAITS_MM = np.array(
    [
        [0, 10, -60, 32, 1.5, 3, 3],  # the maxilla: forward or back, long or short
        [0, 15, -115, 40, 3.5, 4.5, 5],  # the chin, which also makes a face asymmetric
        [0, -5, -15, 14, 0.5, 2, 1.5],  # the bridge of the nose
        [0, -5, 15, 22, 0.5, 2.5, 1.5],  # the brow
        [48, 70, -92, 25, 2.5, 3, 4],  # the angles of the jaw
        [-48, 70, -92, 25, 2.5, 3, 4],
        [55, 30, -30, 22, 2, 2, 1.5],  # the cheekbones
        [-55, 30, -30, 22, 2, 2, 1.5],
        [0, 85, -35, 25, 0.5, 3, 3],  # the skull's base
    ]
)


def ripples(rng: np.random.Generator, *scales: tuple[float, float]) -> PointMap:
    """A deformation from pairs of a length scale and a typical displacement in mm."""
    waves = np.vstack([rng.normal(0, 1 / length_mm, (12, 3)) for length_mm, _ in scales])
    sizes = np.vstack([rng.normal(0, size_mm / 6**0.5, (12, 3)) for _, size_mm in scales])
    phases = rng.uniform(0, 2 * np.pi, len(waves))
    return lambda points_mm: points_mm + np.sin((points_mm @ waves.T + phases).astype(np.float32)) @ sizes


def bumps(
    rng: np.random.Generator, centres_mm: np.ndarray, reach_mm: ArrayLike, size_mm: ArrayLike, usual_mm: ArrayLike = 0
) -> PointMap:
    """Moves the surroundings of each centre by `usual_mm`, give or take `size_mm`."""
    moves_mm = rng.normal(size=centres_mm.shape).clip(-2.2, 2.2) * size_mm + usual_mm
    widths = -2 * np.asarray(reach_mm) ** 2
    return lambda points_mm: points_mm + np.exp(cdist(points_mm, centres_mm, "sqeuclidean") / widths) @ moves_mm


def sink_upper_lip(to_face: PointMap, nose_mm: np.ndarray, edge_mm: np.ndarray, depth_mm: float) -> PointMap:
    """The lip that hangs from `nose_mm` falls back by `depth_mm` at `edge_mm`, behind the lower one."""

    def sunken(points_mm: np.ndarray) -> np.ndarray:
        points_mm = to_face(points_mm)
        hanging = np.interp(points_mm[:, 2], [edge_mm[2] - 4, edge_mm[2] + 1, nose_mm[2]], [0, 1, 0])
        near = np.exp(-np.square((points_mm - edge_mm)[:, :2] / 28).sum(axis=1))
        return points_mm - np.outer(hanging * near, [0, depth_mm, 0])

    return sunken


def draw_pose(rng: np.random.Generator, mirrored: bool, excess: float) -> PointMap:
    """From the scan's positions to those of the skull's donor: another pose, size and face."""
    turn = Rotation.from_euler("xyz", rng.normal(0, [11, 4.5, 6]), degrees=True).as_matrix()
    stretch = np.diag(rng.uniform(0.92, 1.14) * rng.uniform(0.93, 1.07, 3)) + rng.normal(0, 0.015, (3, 3))
    stretch[1, 2] += rng.normal(0, 0.05)  # faces that lean forward or back
    matrix = np.diag([-1 if mirrored else 1, 1, 1]) @ stretch @ turn
    deform = ripples(
        rng, (60, rng.uniform(1.5, 4)), (22, rng.uniform(0.6, 1.7) * (1 + excess)), (10, 0.45 + excess / 2)
    )
    traits = bumps(rng, _TRAITS_MM[:, :3], _TRAITS_MM[:, 3], _TRAITS_MM[:, 4:] * rng.uniform(0.3, 1.1))
    return lambda points_mm: traits(deform(points_mm @ matrix.T))

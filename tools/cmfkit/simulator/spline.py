"""Smooth maps between two people's anatomy."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

type PointMap = Callable[[np.ndarray], np.ndarray]


class Spline:
    """The thin-plate spline that takes `source_mm` to `target_mm`, both (n, 3).

    At `stiffness` 0 it passes through every pair; as that grows (mm) it tends to the best affine map.
    Pairs with a NaN are left out.
    """

    def __init__(self, source_mm: np.ndarray, target_mm: np.ndarray, stiffness: float = 0.0) -> None:
        known = np.isfinite(source_mm + target_mm).all(axis=1)
        self.knots_mm, count = source_mm[known], int(known.sum())
        basis = self._basis(self.knots_mm)
        system = np.zeros((count + 4, count + 4))
        system[:count] = basis + stiffness * np.eye(count, count + 4)
        system[count:, :count] = basis[:, count:].T
        self.weights = np.linalg.solve(system, np.vstack([target_mm[known], np.zeros((4, 3))]))

    def __call__(self, points_mm: np.ndarray) -> np.ndarray:
        return self._basis(points_mm) @ self.weights

    def _basis(self, points_mm: np.ndarray) -> np.ndarray:
        return np.hstack([-cdist(points_mm, self.knots_mm), points_mm, np.ones((len(points_mm), 1))])


def invert(forward: PointMap, points_mm: np.ndarray, steps: int = 8) -> np.ndarray:
    """The points that `forward` takes to `points_mm`, by Newton's method. NaN rows stay NaN."""
    known = np.isfinite(points_mm).all(axis=1)
    goal, guess = points_mm[known], points_mm[known].copy()
    probes = np.vstack([np.zeros(3), np.eye(3)])
    for _ in range(steps):
        values = forward((guess[:, None] + probes).reshape(-1, 3)).reshape(-1, 4, 3)
        jacobian = (values[:, 1:] - values[:, :1]).transpose(0, 2, 1)
        guess += np.linalg.solve(jacobian, (goal - values[:, 0])[..., None])[..., 0].clip(-30, 30)
    result = np.full_like(points_mm, np.nan)
    result[known] = guess
    return result

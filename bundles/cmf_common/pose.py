"""How a head is turned in its scan, so that the landmark networks can be shown it upright."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from cmf_common.grid import Box, Grid
from cmf_common.results import Results

_KEY = "head_turn_deg"


@dataclass(frozen=True)
class Pose:
    """The rotation vector, in LPS, that takes an upright head to this one."""

    turn_deg: tuple[float, ...] = (0.0, 0.0, 0.0)

    @classmethod
    def stored_in(cls, results: Results) -> Pose:
        return cls(tuple(results.summary.get(_KEY, cls.turn_deg)))

    def store_in(self, results: Results) -> None:
        results.summary.pop(_KEY, None)
        if any(self.turn_deg):
            results.summary[_KEY] = list(self.turn_deg)

    @property
    def axes(self) -> np.ndarray:
        """Its columns are the head's left, back and up."""
        return Rotation.from_rotvec(self.turn_deg, degrees=True).as_matrix()

    def grid_around(self, points_mm: np.ndarray, cover: Callable[[Box], Grid]) -> Grid:
        """A grid along the head's axes. `cover` makes it from the points' box, as that would be were it upright."""
        return cover(Box.around(points_mm @ self.axes)).moved(from_matvec(self.axes))

"""How a head is turned in its scan, so that the landmark networks can be shown it upright."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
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

    def grid_around(self, points_mm: np.ndarray, cover: Callable[[Box], Grid]) -> Grid:
        """A grid along the head's axes. `cover` makes it from the points' box, as that would be were it upright."""
        turn = np.eye(4)
        turn[:3, :3] = Rotation.from_rotvec(self.turn_deg, degrees=True).as_matrix()
        upright = cover(Box.around(points_mm @ turn[:3, :3]))
        return Grid(upright.shape, turn @ upright.affine)

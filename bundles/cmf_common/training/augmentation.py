"""Random moves of a stored scan with all its labels."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from cmf_common.landmark_list import STANDARD, LandmarkList
from cmf_common.training.example import Example


@dataclass
class RandomMove:
    """Scales and turns about each axis with `affine_chance`, and mirrors left and right with `mirror_chance`.

    A simulated example is varied enough, and passes unchanged.
    """

    scales: list[float]
    degrees: float
    affine_chance: float
    mirror_chance: float
    landmarks: LandmarkList = STANDARD

    def __call__(self, example: Example, rng: np.random.Generator) -> Example:
        if not hasattr(example, "moved"):
            return example
        linear = np.diag([-1.0 if rng.random() < self.mirror_chance else 1.0, 1, 1])
        if rng.random() < self.affine_chance:
            turn = Rotation.from_euler("xyz", rng.uniform(-self.degrees, self.degrees, 3), degrees=True)
            linear = turn.as_matrix() @ np.diag(rng.uniform(self.scales[0], self.scales[1], 3)) @ linear
        centre_mm = example.field.centre_mm
        return example.moved(from_matvec(linear, centre_mm - linear @ centre_mm), self.landmarks.mirrors())

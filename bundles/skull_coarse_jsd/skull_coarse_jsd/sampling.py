"""Training patches for the segmentation model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmf_common.grid import Grid
from cmf_common.training.example import UNKNOWN, Example
from cmf_common.training.patches import Patch, anywhere, pick


@dataclass
class BoneSampler:
    """Patches around the mandible and the rest of the skull and, `elsewhere` of the time, anywhere in the field."""

    shape: Sequence[int]
    spacing_mm: float
    elsewhere: float = 0.2

    def __call__(self, example: Example, rng: np.random.Generator) -> Patch | None:
        skull_mm, jaw_mm = example.bone_points_mm(1), example.bone_points_mm(2)
        points_mm = skull_mm if len(skull_mm) and (rng.random() < 0.25 or not len(jaw_mm)) else jaw_mm
        if len(points_mm) and rng.random() > self.elsewhere:
            centre_mm = pick(points_mm, 25, rng) + np.array([0, 20, 0])
        else:
            centre_mm = anywhere(example.field, rng)
        view = example.view(Grid.centred(centre_mm, self.shape, self.spacing_mm))
        return None if (view.bones == UNKNOWN).all() else {"image": view.image[None], "label": view.bones}

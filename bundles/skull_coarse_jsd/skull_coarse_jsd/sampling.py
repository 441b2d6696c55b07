"""Training patches for the segmentation model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmf_common.grid import Grid
from cmf_common.training.example import Example
from cmf_common.training.patches import Patch, pick


@dataclass
class BoneSampler:
    """Patches around the mandible, which hold the face and the neck too, and around the rest of the skull."""

    shape: Sequence[int]
    spacing_mm: float

    def __call__(self, example: Example, rng: np.random.Generator) -> Patch | None:
        skull_mm, jaw_mm = example.bone_points_mm(1), example.bone_points_mm(2)
        points_mm = skull_mm if len(skull_mm) and (rng.random() < 0.25 or not len(jaw_mm)) else jaw_mm
        if not len(points_mm):
            return None
        centre_mm = pick(points_mm, 25, rng) + np.array([0, 20, 0])
        view = example.view(Grid.centred(centre_mm, self.shape, self.spacing_mm))
        return {"image": view.image[None], "label": view.bones}

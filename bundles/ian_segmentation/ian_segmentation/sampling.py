"""Training patches, each with its position in the jaw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from cmf_common.blocks import corners_in
from cmf_common.grid import Box, Grid
from cmf_common.training.example import Example
from cmf_common.training.patches import Patch, pick


@dataclass
class CanalSampler:
    """Patches on the canal and, `elsewhere` of the time, on other bone."""

    shape: Sequence[int]
    spacing_mm: float
    elsewhere: float

    def __call__(self, example: Example, rng: np.random.Generator) -> Patch | None:
        points_mm = example.canal_points_mm()
        if not len(points_mm):
            return None
        if rng.random() < self.elsewhere:
            points_mm = example.bone_points_mm(2 if rng.random() < 0.65 else 1)
        centre_mm = pick(points_mm, 8, rng) if len(points_mm) else pick(example.field.centre_mm[None], 40, rng)
        grid = Grid.centred(centre_mm, self.shape, self.spacing_mm)
        corners = corners_in(_frame(example, rng), grid) + torch.tensor(rng.normal(0, 0.07, 3)).float()
        view = example.view(grid)
        return {"image": view.image[None], "label": view.canal, "corners": corners}


def _frame(example: Example, rng: np.random.Generator) -> Box:
    """The mandible's box or, as when the bundle runs alone on a jaw-sized scan, the field of view."""
    jaw_mm = example.bone_points_mm(2)
    alone = example.field.size_mm[2] < 110 and rng.random() < 0.4
    return example.field if alone or not len(jaw_mm) else Box.around(jaw_mm)

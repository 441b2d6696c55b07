"""Training patches with a tracing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.distance import cdist

from cmf_common.blocks import corners_in
from cmf_common.grid import Grid
from cmf_common.training.example import Example, either_canal
from cmf_common.training.patches import Patch, pick
from cmf_common.training.straight_sampling import StraightSampler
from cmf_common.tubes import evenly
from deep_label_expansion.tracing_channel import tracing_channel, tracing_frame


@dataclass
class TracedSampler:
    """Patches along a tracing and, `at_ends` of the time, at one of its ends, where most errors are."""

    shape: Sequence[int]
    spacing_mm: float
    at_ends: float = 0.0

    def __call__(self, example: Example, rng: np.random.Generator) -> Patch | None:
        lines_mm = example.tracings_mm()
        if not lines_mm or not len(example.canal_points_mm()):
            return None
        line_mm = lines_mm[rng.integers(len(lines_mm))]
        along_mm = line_mm[[0, -1]] if rng.random() < self.at_ends else evenly(line_mm, 1)
        grid = Grid.centred(pick(along_mm, 6, rng), self.shape, self.spacing_mm)
        view = example.view(grid)
        image = torch.stack([view.image, tracing_channel([line_mm], grid).to(view.image.device)])
        return {"image": image, "label": either_canal(view.canal), "corners": corners_in(tracing_frame(line_mm), grid)}


class TracedStraightSampler(StraightSampler):
    def more_channels(self, example: Example, grid: Grid, canal_mm: np.ndarray) -> list[torch.Tensor] | None:
        beside = [line_mm for line_mm in example.tracings_mm() if cdist(line_mm, canal_mm).min() < 5]
        return [tracing_channel(beside, grid)] if beside else None

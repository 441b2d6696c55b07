"""Training patches that hold a whole canal, straightened."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from cmf_common.grid import Box, Grid
from cmf_common.sides import Side
from cmf_common.straightening import Straightening
from cmf_common.training.example import UNKNOWN, Example
from cmf_common.training.patches import Draft, Patch
from cmf_common.volume import Volume


@dataclass
class StraightSampler:
    """One canal, straightened along a course with the faults that the first network's has."""

    shape: Sequence[int]
    spacing_mm: Sequence[float]
    source_mm: float  # the spacing of the image that is straightened

    def __call__(self, example: Example, rng: np.random.Generator) -> Draft | None:
        side = Side(int(rng.integers(1, 3)))
        if not len(points_mm := example.canal_points_mm(side)):
            return None
        view = example.view(grid := Grid.covering(Box.around(points_mm).grown(9), self.source_mm))
        points_mm = Volume((view.canal == side).cpu().numpy(), grid).points_mm()[::5]
        if not len(points_mm) or np.linalg.norm(np.ptp(points_mm, axis=0)) < 15:
            return None
        if (more := self.more_channels(example, grid, points_mm)) is None:
            return None
        layers = [view.canal == side, view.canal == UNKNOWN, view.image, *more]
        return partial(self._straightened, torch.stack([one.half().cpu() for one in layers]), grid, points_mm, side)

    def more_channels(self, example: Example, grid: Grid, canal_mm: np.ndarray) -> list[torch.Tensor] | None:
        """What the network sees besides the scan; None if the example lacks it."""
        return []

    def _straightened(
        self, layers: torch.Tensor, grid: Grid, points_mm: np.ndarray, side: Side, rng: np.random.Generator
    ) -> Patch:
        spacing_mm = np.array(self.spacing_mm) * rng.uniform(0.92, 1.08, 3)
        course = Straightening.along(_strayed(points_mm, rng), side, self.shape, spacing_mm, rng.normal(0, 0.08))
        layers = course.straightened(layers.float(), grid)
        return {"image": layers[2:], "label": (layers[0] > 0.5).to(torch.uint8).masked_fill_(layers[1] > 0, UNKNOWN)}


def _strayed(points_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The points, shifted, with a few detours, and short of either end."""
    weights = np.exp(-np.square(points_mm[:, None] - rng.choice(points_mm, 4)).sum(axis=2) / (2 * 9.0**2))
    moved_mm = points_mm + rng.normal(0, 0.5, 3) + weights @ (rng.normal(0, 1, (4, 3)) * rng.exponential(1, (4, 1)))
    order = np.argsort(points_mm[:, 1] + points_mm[:, 2])
    front, back = (rng.exponential(0.05, 2).clip(max=0.3) * len(order)).astype(int)
    return moved_mm[order[front : len(order) - back]]

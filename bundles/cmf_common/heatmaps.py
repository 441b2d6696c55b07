"""From a `HeatmapNet` to landmarks.

Each landmark's map is one distribution over all its cells and one more outcome, "absent", whose logit is 0. So close
neighbours do not compete, as they would in the paper's single softmax, and a missing landmark has an answer.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from cmf_common.blocks import device_of
from cmf_common.grid import Grid
from cmf_common.landmarks import Landmark, Landmarks, Status

type Decoder = Callable[[torch.Tensor, list[str], Grid, Grid], Landmarks]


def predict_heatmaps(image: torch.Tensor, network: nn.Module, mirror_order: list[int] | None) -> torch.Tensor:
    """The network's maps for an (x, y, z) image; given each landmark's partner, their mean with the mirror image's."""
    image = image.to(device_of(network))[None, None]
    if mirror_order is None:
        return network(image)[0]
    mirrored = network(image.flip(2))[0, mirror_order].flip(1)
    return mirrored.add_(network(image)[0]).div_(2)


def log_total(logits: torch.Tensor) -> torch.Tensor:
    """What turns (..., x, y, z) logits into log probabilities. The floor keeps slow subnormal numbers out."""
    return nn.functional.softplus(logits.clamp(min=-60).logsumexp(dim=(-3, -2, -1)))


@dataclass
class HeatmapDecoder:
    """A landmark's confidence is the probability within `reach` cells of its peak; its position is their centroid."""

    found_above: float
    absent_below: float
    reach: int = 2

    def __call__(self, logits: torch.Tensor, names: list[str], grid: Grid, field: Grid) -> Landmarks:
        """`grid` is that of the network's input. Nothing is placed outside `field`, the scan's grid."""
        cells = grid.binned(2)
        return {name: self._decode(one, cells, field) for name, one in zip(names, logits.contiguous(), strict=True)}

    def _decode(self, logits: torch.Tensor, cells: Grid, field: Grid) -> Landmark:
        peak = np.unravel_index(int(logits.argmax()), logits.shape)
        window = tuple(
            slice(max(n - self.reach, 0), min(n + self.reach + 1, size))
            for n, size in zip(peak, logits.shape, strict=True)
        )
        total = log_total(logits)
        chances = (logits[window] - total).double().exp().cpu().numpy()
        confidence = float(chances.sum())
        if confidence >= self.absent_below:
            centroid = np.indices(chances.shape).reshape(3, -1) @ chances.ravel() / confidence
            position_mm = cells.cropped(window).to_world(centroid)
            if field.contains(position_mm):
                status = Status.FOUND if confidence >= self.found_above else Status.UNCERTAIN
                return Landmark.at(position_mm, confidence, status)
        return Landmark(confidence=round(confidence, 3))

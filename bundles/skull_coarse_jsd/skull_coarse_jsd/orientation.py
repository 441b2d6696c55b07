"""Recognises a head that lies otherwise than its header says, which would swap or scramble every result."""

from dataclasses import dataclass

import torch
from torch import nn

from cmf_common.heatmaps import log_total

_FLIPS = {"upside down": (4,), "back to front": (3,), "upside down and back to front": (3, 4)}


@dataclass
class OrientationCheck:
    """Evidence for a head is the sum of the bone landmarks' peak probabilities: about 10 for a whole one.

    Unless it is over `plain_above`, flipped images are tried too. One wins with `ratio` times as much plus `margin`.
    """

    plain_above: float
    ratio: float
    margin: float

    def __call__(self, batch: torch.Tensor, logits: torch.Tensor, network: nn.Module) -> str | None:
        """How the (1, 1, x, y, z) image, whose maps are `logits`, is wrong, if it is."""
        if (upright := _evidence(logits)) > self.plain_above:
            return None
        flipped = {name: _evidence(network(batch.flip(axes))[0]) for name, axes in _FLIPS.items()}
        best = max(flipped, key=flipped.__getitem__)
        return best if flipped[best] > self.ratio * upright + self.margin else None


def _evidence(logits: torch.Tensor) -> float:
    return float((logits.amax(dim=(1, 2, 3)) - log_total(logits)).exp().sum())

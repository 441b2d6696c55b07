"""Recognises a head that lies otherwise than its header says, which would swap or scramble every result."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from cmf_common.errors import InputError
from cmf_common.heatmaps import log_total

_FLIPS = {"upside down": (4,), "back to front": (3,), "upside down and back to front": (3, 4)}


@dataclass(frozen=True)
class Misorientation:
    how: str
    clear: bool  # if not, it counts only once the scan proves to hold a bone of the head

    def refusal(self, image: Path) -> InputError:
        verb = "is" if self.clear else "seems to be"
        return InputError(f"{image}: the head {verb} {self.how} against the header; correct its orientation")


@dataclass
class OrientationCheck:
    """Evidence for a head is the sum of the bone landmarks' peak probabilities: about 10 for a whole one.

    Unless it is over `plain_above`, flipped images are tried too. One wins with `ratio` times as much plus `margin`.
    A small field has little evidence either way, so for upside down `slight_ratio` and `slight_margin` will do. Back to
    front needs the full lead: that flip can win slightly on a piece of jaw that lies correctly.
    """

    plain_above: float
    ratio: float
    margin: float
    slight_ratio: float = 1.3
    slight_margin: float = 0.1

    def __call__(self, batch: torch.Tensor, logits: torch.Tensor, network: nn.Module) -> Misorientation | None:
        """How the (1, 1, x, y, z) image, whose maps are `logits`, is wrong, if it is."""
        if (upright := _evidence(logits)) > self.plain_above:
            return None
        flipped = {name: _evidence(network(batch.flip(axes))[0]) for name, axes in _FLIPS.items()}
        best = max(flipped, key=flipped.__getitem__)
        if flipped[best] > self.ratio * upright + self.margin:
            return Misorientation(best, clear=True)
        if flipped["upside down"] > self.slight_ratio * upright + self.slight_margin:
            return Misorientation("upside down", clear=False)
        return None


def _evidence(logits: torch.Tensor) -> float:
    return float((logits.amax(dim=(1, 2, 3)) - log_total(logits)).exp().sum())

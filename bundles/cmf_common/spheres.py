"""SkullEngine's landmarks (section 2.1): one softmax over the background and a sphere around each landmark."""

from dataclasses import dataclass

import numpy as np
import torch

from cmf_common.chances import pieces
from cmf_common.grid import Grid
from cmf_common.landmarks import Landmark, Landmarks, Status
from cmf_common.volume import Volume, occupied_window


@dataclass
class SphereDecoder:
    """A landmark is the weighted centroid of its largest piece over `threshold`.

    The paper checks nothing, so it is `uncertain` at best.
    """

    threshold: float

    def __call__(self, logits: torch.Tensor, names: list[str], grid: Grid, field: Grid) -> Landmarks:
        """`logits` (1 + landmarks, x, y, z) lie on `grid`. Nothing is placed outside `field`."""
        chances = (Volume(one.cpu().numpy(), grid) for one in logits.softmax(dim=0)[1:])
        return {name: self._decode(chance, field) for name, chance in zip(names, chances, strict=True)}

    def _decode(self, chance: Volume, field: Grid) -> Landmark:
        chance = chance.cropped(occupied_window(chance.voxels > self.threshold))
        if not chance.voxels.size:
            return Landmark()
        numbers, sizes = pieces(chance.voxels > self.threshold)
        largest = numbers == sizes.argmax()
        position_mm = chance.grid.to_world(np.average(np.argwhere(largest), axis=0, weights=chance.voxels[largest]))
        confidence = chance.voxels[largest].mean()
        return Landmark.at(position_mm, confidence, Status.UNCERTAIN) if field.contains(position_mm) else Landmark()

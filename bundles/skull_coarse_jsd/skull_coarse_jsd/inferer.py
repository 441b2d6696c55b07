"""The scan at 2 mm, and the three networks' passes over it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from cmf_common.blocks import device_of
from cmf_common.grid import Grid, Window
from cmf_common.heatmaps import predict_heatmaps
from cmf_common.runner import Data
from cmf_common.volume import occupied_window
from skull_coarse_jsd.orientation import OrientationCheck


@dataclass
class Downsample:
    spacing_mm: float
    multiple: int

    def __call__(self, data: Data) -> Data:
        scan = data["case"].scan
        grid = Grid.covering(scan.grid.box, self.spacing_mm, self.multiple)
        # A NIfTI header holds eighths of a mm exactly, so this grid is the same when it is read back.
        grid = Grid.aligned((grid.box.low_mm * 8).round() / 8, grid.shape, self.spacing_mm)
        return data | {"image": scan.sample(grid), "grid": grid}


@dataclass(frozen=True)
class JointPrediction:
    bones: torch.Tensor  # (2, x, y, z) probabilities of midface and mandible
    window: Window  # the part of the image that the heatmaps are for
    heatmaps: dict[str, torch.Tensor]
    misoriented: str | None


@dataclass
class JointInferer:
    """Segments the whole image, then looks for landmarks within `margin` voxels of the bone that it found."""

    orientation: OrientationCheck
    margin: int
    multiple: int

    def __call__(self, image: torch.Tensor, network: nn.ModuleDict) -> JointPrediction:
        batch = image.to(device_of(network))[None, None]
        logits = network["segmentation"](batch)[0] + network["segmentation"](batch.flip(2))[0].flip(1)
        bones = (logits.contiguous() / 2).softmax(dim=0)[1:]
        window = self._around((bones.sum(dim=0) > 0.5).cpu().numpy())
        heatmaps = {name: predict_heatmaps(image[window], network[name], name) for name in ("bone", "face")}
        misoriented = self.orientation(batch[:, :, *window], heatmaps["bone"], network["bone"])
        return JointPrediction(bones, window, heatmaps, misoriented)

    def _around(self, bone: np.ndarray) -> Window:
        window = []
        for part, size in zip(occupied_window(bone), bone.shape, strict=True):
            length = min(size, -(-(part.stop - part.start + 2 * self.margin) // self.multiple) * self.multiple)
            start = int(np.clip((part.start + part.stop - length) // 2, 0, size - length))
            window.append(slice(start, start + length))
        return tuple(window)

"""The scan at 2 mm, and the three networks' passes over it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from cmf_common.blocks import device_of
from cmf_common.grid import Grid, Window
from cmf_common.heatmaps import predict_heatmaps
from cmf_common.inferer import Inferer
from cmf_common.intensity import Scan
from cmf_common.landmark_list import LandmarkList
from cmf_common.runner import Data
from cmf_common.volume import occupied_window
from skull_coarse_jsd.orientation import Misorientation, OrientationCheck


@dataclass
class Downsample:
    """A scan with voxels under `fine_below_mm` is averaged from half the spacing, so its lattice leaves no trace.

    A small one gets air around it, to `least_mm`. In training a field ends in air, and the input's border is far off.
    """

    spacing_mm: float
    multiple: int
    fine_below_mm: float = 0.0
    least_mm: float = 0.0

    def __call__(self, data: Data) -> Data:
        scan = data["case"].scan
        grid = Grid.anchored(scan.grid.box.at_least(self.least_mm), self.spacing_mm, self.multiple)
        return data | {"image": self.on(grid, scan), "grid": grid}

    def on(self, grid: Grid, scan: Scan) -> torch.Tensor:
        if scan.grid.voxel_mm3 >= self.fine_below_mm**3:
            return scan.sample(grid)
        return nn.functional.avg_pool3d(scan.sample(grid.halved()).permute(2, 1, 0)[None], 2)[0].permute(2, 1, 0)


@dataclass(frozen=True)
class JointPrediction:
    bones: torch.Tensor  # (2, x, y, z) probabilities of midface and mandible
    window: Window  # the part of the image that the heatmaps are for
    heatmaps: dict[str, torch.Tensor]  # of the bone landmarks, if there are any; the face's wait for the head's pose
    misoriented: Misorientation | None


@dataclass
class JointInferer(Inferer):
    """Segments the whole image, then looks for bone landmarks within `margin` voxels of the bone that it found.

    That window is widened to `least` voxels a side.
    """

    landmarks: LandmarkList
    orientation: OrientationCheck | None
    mirror: bool
    margin: int
    multiple: int
    least: int = 0

    def predict(self, image: torch.Tensor, network: nn.ModuleDict) -> JointPrediction:
        bones = predict_heatmaps(image, network["segmentation"], [0, 1, 2] if self.mirror else None)
        bones = bones.contiguous().softmax(dim=0)[1:]
        window = self._around((bones.sum(dim=0) > 0.5).cpu().numpy())
        heatmaps = self.heatmaps(image[window], network, "bone")
        misoriented = None
        if self.orientation and "bone" in heatmaps:
            batch = image[window].to(device_of(network))[None, None]
            misoriented = self.orientation(batch, heatmaps["bone"], network["bone"])
        return JointPrediction(bones, window, heatmaps, misoriented)

    def heatmaps(self, image: torch.Tensor, network: nn.ModuleDict, group: str) -> dict[str, torch.Tensor]:
        """That group's, under its name, or nothing if the landmark list has no such group."""
        if group not in network:
            return {}
        order = self.landmarks.mirror_order(group) if self.mirror else None
        return {group: predict_heatmaps(image, network[group], order)}

    def _around(self, bone: np.ndarray) -> Window:
        window = []
        for part, size in zip(occupied_window(bone), bone.shape, strict=True):
            margin = max(self.margin, (self.least - part.stop + part.start) // 2)
            start, stop = (part.start - margin) // self.multiple, -(-(part.stop + margin) // self.multiple)
            window.append(slice(max(start * self.multiple, 0), min(stop * self.multiple, size)))
        return tuple(window)

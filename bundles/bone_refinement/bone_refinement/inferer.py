"""The two networks' passes over their tiles, and the merge onto the scan's grid."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from bone_refinement.planning import Plan
from cmf_common.chances import BONES, as_bytes, labels_on, volume_ml
from cmf_common.grid import Grid, Window, halves, longest_axis
from cmf_common.inferer import Inferer
from cmf_common.interpolation import interpolated
from cmf_common.runner import Data
from cmf_common.volume import Volume


@dataclass
class TileInferer(Inferer):
    """Runs each tile with `halo` voxels around it. The thin-bone network can add midface, but take none away."""

    halo: int
    multiple: int
    guided: bool = True  # whether the networks also see the coarse bones

    def predict(self, plan: Plan, network: nn.ModuleDict) -> dict[int, Volume]:
        bones = {label: Volume.empty(plan.grid) for label in BONES}
        for tile in plan.tiles:
            bones[1].voxels[tile], bones[2].voxels[tile] = self._chances(plan, tile, network["surface"])
        for crop in plan.thin_crops:
            midface = bones[1].voxels[crop]
            np.maximum(midface, self._chances(plan, crop, network["thin_bone"])[0], out=midface)
        return bones

    def _chances(self, plan: Plan, window: Window, network: nn.Module) -> np.ndarray:
        """A tile that the GPU has no room for is halved."""
        try:
            return self._in_one_pass(plan, window, network)
        except torch.OutOfMemoryError:
            if max(plan.grid.cropped(window).shape) <= 2 * self.multiple:
                raise
        return np.concatenate([self._chances(plan, half, network) for half in halves(window)], longest_axis(window) + 1)

    def _in_one_pass(self, plan: Plan, window: Window, network: nn.Module) -> np.ndarray:
        core = plan.grid.cropped(window)
        shape = -(-(np.array(core.shape) + 2 * self.halo) // self.multiple) * self.multiple
        before = (shape - core.shape) // 2
        grid = Grid.aligned(core.to_world(-before), shape, core.spacing_mm)
        guides = plan.coarse.values() if self.guided else []
        coarse = (interpolated(chance, grid, 0, plan.scan.device).div_(255) for chance in guides)
        logits = network(torch.stack([plan.scan.sample(grid), *coarse], dim=-1).movedim(-1, 0)[None])[0]
        inner = tuple(slice(start, start + size) for start, size in zip(before, core.shape, strict=True))
        return as_bytes(logits[:, *inner].contiguous().softmax(dim=0)[1:])


class StoreBones:
    """Where nothing was refined, the coarse bones stand."""

    def __call__(self, data: Data) -> Data:
        case, bones = data["case"], data["pred"] or data["coarse"]
        case.results.put_volume("bones.nii.gz", labels_on(case.grid, bones, case.device))
        for label, chance in bones.items():
            entry = case.results.summary["bones"][BONES[label]]
            entry |= {"volume_ml": volume_ml(chance), "spacing_mm": round(float(chance.grid.spacing_mm[0]), 2)}
        return data

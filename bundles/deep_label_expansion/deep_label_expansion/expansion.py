"""Inference: each traced side is cropped, expanded and decoded on its own, so the sides cannot join."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import nn

from cmf_common.blocks import corners_in, device_of
from cmf_common.canal_path import CanalPath, Doubts, PathFinder, resolution_doubts, store_canals
from cmf_common.grid import Grid
from cmf_common.inferer import Inferer
from cmf_common.runner import Data
from cmf_common.second_look import FirstLook, LookAlong
from cmf_common.sides import Side
from cmf_common.tubes import arc_lengths_mm, draw_tube
from cmf_common.volume import Volume
from deep_label_expansion.tracing_channel import tracing_channel, tracing_frame


@dataclass
class CropAroundTracing:
    """`image` holds, for each side, the (2, x, y, z) scan and tracing, and the crop's corners."""

    spacing_mm: float
    multiple: int

    def __call__(self, data: Data) -> Data:
        case, grids, crops = data["case"], {}, {}
        for side, line_mm in case.tracing.items():
            grid = grids[side] = Grid.covering(tracing_frame(line_mm), self.spacing_mm, self.multiple)
            image = torch.stack([case.scan.sample(grid), tracing_channel([line_mm], grid).to(case.device)])
            crops[side] = (image, corners_in(tracing_frame(line_mm), grid))
        return data | {"grids": grids, "image": crops}


class ExpandEachSide(Inferer):
    def predict(self, crops: dict[Side, tuple[torch.Tensor, ...]], networks: nn.ModuleDict) -> dict[Side, np.ndarray]:
        network = networks["expansion"]
        logits = {
            side: network(*(part[None].to(device_of(network)) for part in crop))[0] for side, crop in crops.items()
        }
        return {side: (one[1] - one[0]).sigmoid().cpu().numpy() for side, one in logits.items()}


@dataclass
class DecodeAlongTracing:
    """Keeps the canal within `reach_mm` of the tracing, and doubts one that leaves part of the tracing bare."""

    finder: PathFinder
    look: LookAlong
    reach_mm: float
    sharp_below_mm: float

    def __call__(self, data: Data) -> Data:
        case, paths = data["case"], {}
        doubts: dict[Side, Doubts] = {side: {"this side was not traced": True} for side in Side}
        for side, chance in data["pred"].items():
            near = Volume.empty(data["grids"][side])
            draw_tube(near, case.tracing[side], self.reach_mm)
            doubts[side] = {"the scan shows no canal along the tracing": True}
            first = FirstLook(side, data["image"][side][0], Volume(chance, near.grid), near.voxels > 0)
            path, disputed = self.look(data["network"], first, partial(self.finder, allowed=first.allowed))
            if path:
                paths[side], coarse = path, resolution_doubts(case, path, self.sharp_below_mm)
                doubts[side] = self._bare(path, case.tracing[side]) | coarse | disputed
        store_canals(case, paths, doubts)
        return data

    def _bare(self, path: CanalPath, line_mm: np.ndarray) -> Doubts:
        gaps_mm, nearest = KDTree(path.line_mm).query(line_mm)
        bare_mm = (bare := gaps_mm > self.reach_mm).mean() * arc_lengths_mm(line_mm)[-1]
        where = bare_mm > 2 and path.near(path.line_mm[nearest[bare]], 0)
        return {f"{bare_mm:.0f} mm of the tracing has no canal beside it": where}

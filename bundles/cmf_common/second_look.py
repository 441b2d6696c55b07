"""A second opinion on each canal, from a network that sees the whole of it straightened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import nn

from cmf_common.blocks import device_of
from cmf_common.canal_path import CanalPath, Doubts
from cmf_common.grid import Box
from cmf_common.sides import Side
from cmf_common.straightening import Straightening
from cmf_common.tubes import long_axis, means_by_key
from cmf_common.volume import Volume

_SHORTEST_MM = 15.0  # of the canals that the network is trained on
_TUBE_MM = 3.5  # from the line, within which the outline is judged


@dataclass(frozen=True)
class FirstLook:
    """The (channels, x, y, z) image that the first network saw, its probabilities, and where a canal may lie."""

    side: Side
    image: torch.Tensor
    chance: Volume
    allowed: np.ndarray


@dataclass
class LookAlong:
    """Straightens the scan along the first path, and gives the `straightened` network `share` of the say.

    That network's probabilities are the mean over views turned by each of `rolls` (radians). If the path then moves
    by over `agrees_mm`, it looks once more along the new one, and the stretch that moved is in doubt. So is one
    whose outline, between the two probabilities of `outline`, is not sharp to `sharp_mm`.
    """

    shape: Sequence[int]
    spacing_mm: Sequence[float]
    rolls: Sequence[float]
    share: float
    agrees_mm: float
    sharp_mm: float
    outline: Sequence[float] = (0.03, 0.97)

    def __call__(
        self, networks: nn.ModuleDict, first: FirstLook, find: Callable[[Volume], CanalPath | None]
    ) -> tuple[CanalPath | None, Doubts]:
        rough = find(first.chance)
        if not rough or rough.length_mm < _SHORTEST_MM or "straightened" not in networks:
            return rough, {}
        path = rough
        for _ in range(2):
            better = find(both := self._both(networks["straightened"], first, path.line_mm))
            if not better or better.length_mm < _SHORTEST_MM:
                return better, {"the second network sees little of it": True}
            path = better
            if not (moved := ~path.near(rough.line_mm, self.agrees_mm)).any():
                break
        vague = path.near(_vague_mm(both, path, self.outline, self.sharp_mm), _TUBE_MM)
        return path, {"the two networks disagree on its course": moved, "its outline is vague": vague}

    def _both(self, network: nn.Module, first: FirstLook, line_mm: np.ndarray) -> Volume:
        grid, voxels = first.chance.grid, first.chance.voxels.copy()
        views = [Straightening.along(line_mm, first.side, self.shape, self.spacing_mm, roll) for roll in self.rolls]
        logits = network(torch.stack([view.straightened(first.image, grid) for view in views]).to(device_of(network)))
        window = grid.window(Box.around(line_mm).grown(10))
        near, allowed = voxels[window], first.allowed[window]
        points_mm = grid.cropped(window).to_world(np.argwhere(allowed))
        seen = [view.at((one[1] - one[0]).sigmoid(), points_mm) for view, one in zip(views, logits, strict=True)]
        near[allowed] += self.share * np.nan_to_num(torch.stack(seen).nanmean(dim=0).cpu().numpy() - near[allowed])
        return Volume(voxels, grid)


def _vague_mm(chance: Volume, path: CanalPath, outline: Sequence[float], sharp_mm: float) -> np.ndarray:
    """Where the middle of all that may be canal lies over `sharp_mm` from the middle of what surely is."""
    chance = chance.cropped(chance.grid.window(path.chance.grid.box))
    axis, lines_mm = long_axis(path.line_mm), []
    for level in outline:
        points_mm = Volume(chance.voxels > level, chance.grid).points_mm()
        points_mm = points_mm[KDTree(path.line_mm).query(points_mm)[0] < _TUBE_MM]
        if not len(points_mm):
            return path.line_mm
        lines_mm.append(means_by_key(points_mm, np.round(points_mm @ axis / 0.6)))
    return np.vstack([one[KDTree(other).query(one)[0] > sharp_mm] for one, other in (lines_mm, lines_mm[::-1])])

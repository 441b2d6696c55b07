"""A second, finer look at each bone landmark."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax

from cmf_common.blocks import device_of
from cmf_common.grid import Grid
from cmf_common.landmarks import Landmark, Status
from cmf_common.pose import Pose
from cmf_common.runner import Data


@dataclass
class LookCloser:
    """Moves each bone landmark to the mean of its `close_up` map times a Gaussian of `prior_mm` around its first place.

    One that moves over `agrees_mm`, or whose map then spreads over `sharp_mm` (root mean square), is uncertain.
    If the weights have no such network, or the scan's voxels are over `coarsest_mm`, nothing moves, and it takes a
    confidence of `alone_above` to stay found.
    """

    spacing_mm: float
    multiple: int
    reach: int  # cells, each of two voxels
    prior_mm: float
    agrees_mm: float
    sharp_mm: float
    coarsest_mm: float
    alone_above: float

    def __call__(self, data: Data) -> Data:
        case, names, landmarks = data["case"], data["bone_names"], dict(data["landmarks"])
        placed = [row for row, name in enumerate(names) if landmarks[name].position_mm]
        if not placed or "close_up" not in data["network"] or case.grid.spacing_mm.max() > self.coarsest_mm:
            weak = [names[row] for row in placed if landmarks[names[row]].confidence < self.alone_above]
            landmarks |= {name: landmarks[name].doubted() for name in weak}
            return data | {"landmarks": landmarks}
        first_mm = np.array([landmarks[names[row]].position_mm for row in placed])
        near_mm, logits = self._maps(data, placed, first_mm)
        chances = softmax(logits - np.square(near_mm - first_mm[:, None]).sum(axis=2) / (2 * self.prior_mm**2), axis=1)
        for row, start_mm, cells_mm, chance in zip(placed, first_mm, near_mm, chances, strict=True):
            old, new_mm = landmarks[names[row]], chance @ cells_mm
            spread_mm = np.sqrt(chance @ np.square(cells_mm - new_mm).sum(axis=1))
            sure = np.linalg.norm(new_mm - start_mm) <= self.agrees_mm and spread_mm <= self.sharp_mm
            landmarks[names[row]] = Landmark.at(new_mm, old.confidence, old.status if sure else Status.UNCERTAIN)
        return data | {"landmarks": landmarks}

    def _maps(self, data: Data, rows: list[int], first_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (landmarks, n, 3) centres of the cells around each first place, and their (landmarks, n) logits."""
        network, margin_mm = data["network"]["close_up"], 2 * self.spacing_mm * (self.reach + 2)
        grid = Pose.stored_in(data["case"].results).grid_around(
            first_mm, lambda box: Grid.anchored(box.grown(margin_mm), self.spacing_mm, self.multiple)
        )
        cells, steps = grid.binned(2), np.indices([2 * self.reach + 1] * 3).reshape(3, -1).T - self.reach
        near = cells.to_index(first_mm).round().astype(int)[:, None] + steps
        inputs = data["case"].scan.sample(grid)[None, None], torch.tensor(rows), torch.from_numpy(near)
        return cells.to_world(near), network(*(part.to(device_of(network)) for part in inputs)).cpu().numpy()

"""Labelled scans on disk as training examples."""

from __future__ import annotations

import numpy as np
import torch

from cmf_common.grid import Box, Grid
from cmf_common.intensity import Scan
from cmf_common.landmarks import NAMES
from cmf_common.training.example import UNKNOWN, View
from cmf_common.volume import Volume


class LabelledScan:
    """An `Example` from a scan and whichever of its labels exist."""

    def __init__(
        self,
        scan: Scan,
        bones: Volume | None = None,
        canal: Volume | None = None,
        landmarks: tuple[np.ndarray, np.ndarray] | None = None,
        tracings_mm: list[np.ndarray] | None = None,
    ) -> None:
        self.scan, self.bones, self.canal, self._tracings_mm = scan, bones, canal, tracings_mm or []
        self.landmarks_mm, self.known = landmarks or (np.full((len(NAMES), 3), np.nan), np.zeros(len(NAMES), bool))
        self.field: Box = scan.grid.box
        self._bone_points = {label: _spread(bones and bones.mask(label)) for label in (1, 2)}
        self._canal_points = _spread(canal)

    def bone_points_mm(self, label: int) -> np.ndarray:
        return self._bone_points[label]

    def canal_points_mm(self) -> np.ndarray:
        return self._canal_points

    def tracings_mm(self) -> list[np.ndarray]:
        return self._tracings_mm

    def view(self, grid: Grid) -> View:
        bones, canal = (
            torch.from_numpy(labels.resampled(grid, nearest=True).voxels) if labels else torch.full(grid.shape, UNKNOWN)
            for labels in (self.bones, self.canal)
        )
        return View(self.scan.sample(grid), bones.to(torch.uint8), canal.to(torch.uint8))


def _spread(mask: Volume | None) -> np.ndarray:
    points_mm = mask.points_mm() if mask else np.empty((0, 3))
    return points_mm[:: len(points_mm) // 1000 + 1].copy()

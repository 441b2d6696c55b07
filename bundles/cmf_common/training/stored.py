"""Labelled scans as training examples."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from nibabel.affines import apply_affine

from cmf_common.grid import Box, Grid
from cmf_common.intensity import Scan
from cmf_common.sides import Side
from cmf_common.training.example import UNKNOWN, View
from cmf_common.volume import Volume

type Points = dict[int, np.ndarray]


def spread_points(labels: Volume | None) -> Points:
    """Up to 500 positions of label 1, and of label 2."""
    every = {label: labels.mask(label).points_mm() if labels else np.empty((0, 3)) for label in (1, 2)}
    return {label: points_mm[:: len(points_mm) // 500 + 1].copy() for label, points_mm in every.items()}


@dataclass(frozen=True)
class LabelledScan:
    """An `Example` from a scan and whichever of its labels exist. The points are `spread_points` of the labels."""

    scan: Scan
    field: Box
    bones: Volume | None
    canal: Volume | None
    bone_points: Points
    canal_points: Points
    landmarks: dict[str, np.ndarray]
    lines_mm: list[np.ndarray]
    mirrored: bool = False

    def bone_points_mm(self, label: int) -> np.ndarray:
        return self.bone_points[label]

    def canal_points_mm(self, side: int | None = None) -> np.ndarray:
        return self.canal_points[side] if side else np.vstack(list(self.canal_points.values()))

    def tracings_mm(self) -> list[np.ndarray]:
        return self.lines_mm

    def view(self, grid: Grid) -> View:
        bones, canal = (
            torch.from_numpy(labels.resampled(grid, nearest=True).voxels) if labels else torch.full(grid.shape, UNKNOWN)
            for labels in (self.bones, self.canal)
        )
        if self.mirrored:
            canal = torch.where((canal == 1) | (canal == 2), 3 - canal, canal)
        self._hide_unlabelled_side(canal, grid)
        return View(self.scan.sample(grid), bones.to(torch.uint8), canal.to(torch.uint8))

    def moved(self, matrix: np.ndarray, mirrors: Mapping[str, str]) -> LabelledScan:
        """The patient moved by a 4x4 `matrix` within the same field. In a mirror image left and right change names."""
        flips = bool(np.linalg.det(matrix) < 0)
        names = {name: mirrors.get(name) if flips else name for name in self.landmarks}
        return LabelledScan(
            Scan(self.scan.volume.moved(matrix), self.scan.levels),
            self.field,
            self.bones and self.bones.moved(matrix),
            self.canal and self.canal.moved(matrix),
            {label: apply_affine(matrix, points) for label, points in self.bone_points.items()},
            {3 - side if flips else side: apply_affine(matrix, points) for side, points in self.canal_points.items()},
            {new: apply_affine(matrix, self.landmarks[old]) for old, new in names.items() if new},
            [apply_affine(matrix, line_mm) for line_mm in self.lines_mm],
            self.mirrored != flips,
        )

    def _hide_unlabelled_side(self, canal: torch.Tensor, grid: Grid) -> None:
        """Where only one canal was labelled, the other half of the jaw is not known to be free of one."""
        labelled = [side for side, points_mm in self.canal_points.items() if len(points_mm)]
        if len(labelled) == 1:
            outward = 1 if labelled[0] == Side.LEFT else -1
            x_mm = grid.affine[0, 3] + grid.affine[0, 0] * np.arange(grid.shape[0])
            canal[outward * x_mm < (outward * self.canal_points[labelled[0]][:, 0]).min() - 20] = UNKNOWN

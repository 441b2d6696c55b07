"""Training patches: the image, and a coarse mask with the faults that the coarse model's has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from cmf_common.grid import Grid
from cmf_common.landmarks import GROUPS
from cmf_common.training.example import Example, View
from cmf_common.training.patches import Patch, pick

_TEETH_AND_JOINTS = GROUPS["bone"] + GROUPS["tooth"]


@dataclass
class RefinementSampler:
    """Patches on a bone's surface or, with `centres`, near those landmarks. Some are coarser, as coarse scans are."""

    shape: Sequence[int]
    spacing_mm: float
    coarsest_mm: float
    centres: Sequence[str] = ()
    guided: bool = True
    thinnest: float = 0.5  # the share of a coarse voxel that bone may have to fill for the guide to show it

    def __call__(self, example: Example, rng: np.random.Generator) -> Patch | None:
        points_mm = self._candidates(example, rng)
        if not len(points_mm):
            return None
        spacing_mm = self.spacing_mm if rng.random() < 0.6 else rng.uniform(self.spacing_mm, self.coarsest_mm)
        view = example.view(Grid.centred(pick(points_mm, 12 if self.centres else 6, rng), self.shape, spacing_mm))
        guides = [degrade(_hollowed(view, rng), spacing_mm, self.thinnest, rng)] if self.guided else []
        return {"image": torch.cat([view.image[None], *guides]), "label": view.bones}

    def _candidates(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        """A case that lacks the landmarks gives points of its bones instead."""
        names = self.centres or (_TEETH_AND_JOINTS if rng.random() < 0.3 else [])
        labelled = example.landmarks
        points_mm = np.array([labelled[name] for name in names if name in labelled]).reshape(-1, 3)
        if len(points_mm):
            return points_mm[np.isfinite(points_mm[:, 0])]
        label = 1 if self.centres else int(rng.choice([1, 2]))
        return example.bone_points_mm(label if len(example.bone_points_mm(label)) else 3 - label)


def _hollowed(view: View, rng: np.random.Generator) -> torch.Tensor:
    """The bones, at times without their marrow and faint walls, which the coarse network takes for soft tissue."""
    return view.bones * (view.image > rng.uniform(0.05, 0.3)) if rng.random() < 0.3 else view.bones


def degrade(bones: torch.Tensor, spacing_mm: float, thinnest: float, rng: np.random.Generator) -> torch.Tensor:
    """(2, x, y, z) chances of midface and mandible: blurred, shifted, and too fat or too thin by turns."""
    factor = max(2, round(2 / spacing_mm))
    masks = torch.stack([bones == 1, bones == 2]).float()[None]
    shift = rng.normal(0, 0.4 / spacing_mm, 3).round().astype(int).tolist()
    masks = functional.pad(masks, [pad for step in shift for pad in (step, -step)], "replicate")
    coarse = functional.avg_pool3d(masks, factor, ceil_mode=True)
    coarse = torch.lerp(coarse, functional.avg_pool3d(coarse, 3, 1, 1, count_include_pad=False), rng.uniform(0, 0.8))
    drift = torch.tensor(rng.normal(rng.uniform(0.25, thinnest), 0.1, (1, 1, 4, 4, 4)), dtype=torch.float32).clamp(
        min=0.12
    )
    threshold = functional.interpolate(drift.to(bones.device), coarse.shape[2:], mode="trilinear")
    coarse = torch.sigmoid(rng.uniform(2, 5) * torch.log((coarse + 0.01) / threshold))
    fine = functional.interpolate(coarse, scale_factor=factor, mode="trilinear")
    return fine[0, :, : bones.shape[0], : bones.shape[1], : bones.shape[2]]

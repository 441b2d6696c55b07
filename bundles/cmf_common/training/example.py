"""What a patch sampler may ask of a labelled scan, be it stored or simulated."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from cmf_common.grid import Box, Grid

# Labels of voxels that were not, or not fully, annotated.
UNKNOWN, NOT_MANDIBLE, NOT_MIDFACE = 255, 254, 253


def either_canal(labels: torch.Tensor) -> torch.Tensor:
    """Left and right as one label."""
    return labels.masked_fill(labels == 2, 1)


@dataclass(frozen=True)
class View:
    """An example on one grid: normalised image, and labels as in `bones.nii.gz` and `canal.nii.gz`."""

    image: torch.Tensor
    bones: torch.Tensor
    canal: torch.Tensor


class Example(Protocol):
    @property
    def field(self) -> Box:
        """The scan's field of view."""

    @property
    def landmarks(self) -> dict[str, np.ndarray]:
        """The position of each landmark that somebody looked for; NaN if it is absent."""

    def bone_points_mm(self, label: int) -> np.ndarray:
        """(n, 3) points spread over the midface (1) or mandible (2); none if it is not in view."""

    def canal_points_mm(self, side: int | None = None) -> np.ndarray:
        """(n, 3) points spread along one side's canal, or both."""

    def tracings_mm(self) -> list[np.ndarray]:
        """A radiologist's lines along the canals' roofs, (n, 3) each."""

    def view(self, grid: Grid) -> View: ...

"""What a patch sampler may ask of a labelled scan, be it stored or simulated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from cmf_common.grid import Box, Grid

# Labels of voxels that were not, or not fully, annotated.
UNKNOWN, NOT_MANDIBLE = 255, 254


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
    def landmarks_mm(self) -> np.ndarray:
        """(175, 3), NaN where a landmark is absent or not known."""

    @property
    def known(self) -> np.ndarray:
        """(175,), False where nobody looked for the landmark."""

    def bone_points_mm(self, label: int) -> np.ndarray:
        """(n, 3) points spread over the midface (1) or mandible (2); none if it is not in view."""

    def canal_points_mm(self) -> np.ndarray:
        """(n, 3) points spread along both canals."""

    def tracings_mm(self) -> list[np.ndarray]:
        """A radiologist's lines along the canals' roofs, (n, 3) each."""

    def view(self, grid: Grid) -> View: ...

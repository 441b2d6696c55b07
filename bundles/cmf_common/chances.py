"""Probability maps as bytes, and the labels that they give on a scan's grid."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy import ndimage

from cmf_common.cases import Case
from cmf_common.grid import Grid
from cmf_common.interpolation import interpolated
from cmf_common.volume import Volume

HALF = 127
BONES = {1: "midface", 2: "mandible"}


def as_bytes(chances: torch.Tensor) -> np.ndarray:
    return (chances * 255).round_().to(torch.uint8).cpu().numpy()


def coarse_file(label: int) -> str:
    return f"coarse/{BONES[label]}.nii.gz"


def read_coarse(case: Case) -> dict[int, Volume] | None:
    """The chances of midface (1) and mandible (2) that `skull_coarse_jsd` left, if it has run."""
    found = {label: volume for label in BONES if (volume := case.results.volume(coarse_file(label)))}
    return found if len(found) == len(BONES) else None


def labels_on(grid: Grid, chances: Mapping[int, Volume], device: str = "cpu", above: float = HALF + 0.5) -> Volume:
    """Each label where its chance, interpolated, is `above` that: by default, a half as a byte."""
    labels, depth = Volume.empty(grid), 8 if device == "cpu" else 64  # few slices' floats stay in a CPU's cache
    for label, chance in chances.items():
        if box := chance.box(lambda values: values > above):
            part = labels.cropped(grid.window(box.grown(float(chance.grid.spacing_mm.max()))))
            for start in range(0, part.grid.shape[2] if part.voxels.size else 0, depth):
                stop = min(start + depth, part.grid.shape[2])
                slab = part.cropped((*(slice(0, size) for size in part.grid.shape[:2]), slice(start, stop)))
                np.copyto(
                    slab.voxels, int(label), where=(interpolated(chance, slab.grid, 0, device) > above).cpu().numpy()
                )
    return labels


def pieces(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Connected pieces numbered from 1, and the voxel count of each number (0 for the background)."""
    numbers, count = ndimage.label(mask, np.ones((3, 3, 3)))
    return numbers, np.bincount(numbers[mask], minlength=count + 1)


def volume_ml(chance: Volume) -> float:
    return round(sum(np.count_nonzero(plane > HALF) for plane in chance.voxels.T) * chance.grid.voxel_mm3 / 1000, 2)

"""Draws training patches from examples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from cmf_common.errors import InputError
from cmf_common.grid import Box, Grid
from cmf_common.landmarks import GROUPS, rows
from cmf_common.training.example import Example

Patch = dict[str, Any]
Sampler = Callable[[Example, np.random.Generator], Patch | None]


class Patches(Dataset):
    """`count` patches an epoch, `per_example` from each example drawn.

    Making a patch costs more than learning from it, so each is shown `reuse` times on average, out of a pool.
    """

    def __init__(
        self, data: Sequence[Example], sampler: Sampler, count: int, per_example: int = 1, reuse: int = 1, seed: int = 0
    ) -> None:
        self.data, self.sampler, self.count = data, sampler, count
        self.per_example, self.reuse, self.seed = per_example, reuse, seed
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        """An epoch's patches depend only on the seed and its number, so a resumed run sees the same ones."""
        self.rng = np.random.default_rng([self.seed, epoch])
        self.pool: list[Patch] = []

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Patch:
        while len(self.pool) < min(self.count - index, 32 * self.reuse):
            self.pool += self._draw() * self.reuse
        return self.pool.pop(self.rng.integers(len(self.pool)))

    def _draw(self) -> list[Patch]:
        for _ in range(200):
            example = self.data[int(self.rng.integers(len(self.data)))]
            if patches := [patch for _ in range(self.per_example) if (patch := self.sampler(example, self.rng))]:
                return [{key: value.cpu() for key, value in patch.items()} for patch in patches]
        raise InputError("none of 200 training cases drawn has the labels that this stage learns from")


def pick(points_mm: np.ndarray, spread_mm: float, rng: np.random.Generator) -> np.ndarray:
    """A position near one of the points."""
    return rng.choice(points_mm) + rng.uniform(-spread_mm, spread_mm, 3)


def anywhere(field: Box, rng: np.random.Generator) -> np.ndarray:
    """A position at any height in the field, and not at its rim, where there is only air."""
    return field.centre_mm + field.size_mm * rng.uniform(-0.5, 0.5, 3) * [0.5, 0.5, 0.9]


@dataclass
class LandmarkSampler:
    """Patches near one group of landmarks. The label gives each one's voxel index and whether it is known."""

    group: str
    shape: Sequence[int]
    spacing_mm: float
    spread_mm: float
    elsewhere: float = 0.06

    def __call__(self, example: Example, rng: np.random.Generator) -> Patch | None:
        chosen = rows(GROUPS[self.group])
        points_mm, known = example.landmarks_mm[chosen], example.known[chosen]
        if not known.any():
            return None
        present_mm = points_mm[np.isfinite(points_mm[:, 0])]
        centre_mm = Box.around(present_mm).centre_mm if len(present_mm) else self._empty_place(example)
        if rng.random() < self.elsewhere:
            centre_mm = anywhere(example.field, rng)
        grid = Grid.centred(pick(centre_mm[None], self.spread_mm, rng), self.shape, self.spacing_mm)
        points_ijk = np.where(grid.contains(points_mm)[:, None], grid.to_index(points_mm), np.nan)
        label = torch.tensor(np.column_stack([points_ijk, known]), dtype=torch.float32)
        return {"image": example.view(grid).image[None], "label": label}

    @staticmethod
    def _empty_place(example: Example) -> np.ndarray:
        """Where a group that is wholly absent would most likely be invented: above the front of the mandible."""
        jaw_mm = example.bone_points_mm(2)
        return jaw_mm.mean(axis=0) + np.array([0, -15, 5]) if len(jaw_mm) else example.field.centre_mm


def fixed_patches(data: Sequence[Example], sampler: Sampler, count: int) -> list[Patch]:
    """The same `count` patches at every validation."""
    patches = Patches(data, sampler, count)
    return [patches[index] for index in range(count)]

"""Draws training patches from examples."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from cmf_common.errors import InputError
from cmf_common.grid import Box, Grid
from cmf_common.training.example import Example
from cmf_common.training.submitted import as_examples

type Patch = dict[str, Any]
type Draft = Callable[[np.random.Generator], Patch]  # gives another patch each time that it is shown
type Sampler = Callable[[Example, np.random.Generator], Patch | Draft | None]
_POOLED = 32  # patches that each step chooses among


@dataclass
class Patches(Dataset):
    """`count` patches an epoch, `per_example` from each example drawn.

    Making a patch costs more than learning from it, so each is shown `reuse` times on average, out of a pool.
    With `nonempty_batch`, batches of that size in which nothing is labelled are dropped.
    With `threads`, examples are drawn ahead while the network learns; the patches are the same either way.
    """

    data: Sequence[Example]
    sampler: Sampler
    count: int
    per_example: int = 1
    reuse: int = 1
    seed: int = 0
    augment: Callable[[Example, np.random.Generator], Example] | None = None
    nonempty_batch: int = 0
    threads: int = field(default_factory=lambda: min(max(torch.get_num_threads() // 2, 1), 8))

    def __post_init__(self) -> None:
        self.data = as_examples(self.data)
        self._workers = ThreadPoolExecutor(self.threads, initializer=_use_one_core) if self.threads else None
        self._ahead: dict[tuple[int, int], Future] = {}
        self.start_epoch(0)

    def start_epoch(self, epoch: int, rank: int = 0) -> None:
        """An epoch's patches depend only on the seed, its number and the rank, so a resumed run sees the same ones."""
        self.rng = np.random.default_rng([self.seed, epoch, rank])
        self.epoch, self.rank, self.drawn = epoch, rank, 0
        self.forget_before(epoch)
        self.pool: list[Patch | Draft] = []
        self.batch: list[Patch] = []

    def forget_before(self, epoch: int) -> None:
        for key in [key for key in self._ahead if key[0] < epoch]:
            self._ahead.pop(key).cancel()

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Patch:
        if not self.nonempty_batch:
            return self._take(index)
        for _ in range(500):
            if self.batch:
                return self.batch.pop()
            batch = [self._take(index) for _ in range(self.nonempty_batch)]
            self.batch = batch if any((patch["label"] == 1).any() for patch in batch) else []
        raise InputError("none of 500 batches drawn holds any canal; are the labels empty?")

    def _take(self, index: int) -> Patch:
        while len(self.pool) < min(self.count - index, _POOLED * self.reuse):
            self.pool += self._next_drawn() * self.reuse
        drawn = self.pool.pop(self.rng.integers(len(self.pool)))
        return drawn(self.rng) if callable(drawn) else drawn

    def _next_drawn(self) -> list[Patch | Draft]:
        number, self.drawn = self.drawn, self.drawn + 1
        if not self._workers:
            return self.draw(self.epoch, number)
        usual = -(-self.count // (self.per_example * self.reuse))
        coming = [(self.epoch, n) for n in range(number, max(usual, number + self.threads + 1))]
        coming += [(self.epoch + 1, n) for n in range(usual)]  # an epoch starts by filling its pool
        for key in coming[: _POOLED // self.per_example + 2 * self.threads]:
            if key not in self._ahead:
                self._ahead[key] = self._workers.submit(self.draw, *key)
        return self._ahead.pop(coming[0]).result()

    def draw(self, epoch: int, number: int) -> list[Patch | Draft]:
        """The patches of one example."""
        rng = np.random.default_rng([self.seed, epoch, self.rank, number + 1])
        for _ in range(200):
            example = self.data[int(rng.integers(len(self.data)))]
            example = self.augment(example, rng) if self.augment else example
            if patches := [patch for _ in range(self.per_example) if (patch := self.sampler(example, rng))]:
                return [one if callable(one) else {key: value.cpu() for key, value in one.items()} for one in patches]
        raise InputError("none of 200 cases drawn has the labels that this stage learns from")


def _use_one_core() -> None:
    torch.get_num_threads()  # a thread's first call sets it up, and would undo the next line
    torch.set_num_threads(1)


def pick(points_mm: np.ndarray, spread_mm: float, rng: np.random.Generator) -> np.ndarray:
    """A position near one of the points."""
    return rng.choice(points_mm) + rng.uniform(-spread_mm, spread_mm, 3)


def anywhere(field: Box, rng: np.random.Generator) -> np.ndarray:
    """A position at any height in the field, and not at its rim, where there is only air."""
    return field.centre_mm + field.size_mm * rng.uniform(-0.5, 0.5, 3) * [0.5, 0.5, 0.9]


@dataclass
class LandmarkSampler:
    """Patches near a group of landmarks, or with `singly` near one of them.

    The label gives each one's voxel index and whether it is known. `overturned` of the patches are upside down or
    back to front, and have no landmarks, so that such a scan can be told from an upright one.
    """

    names: Sequence[str]
    shape: Sequence[int]
    spacing_mm: float
    spread_mm: float
    elsewhere: float = 0.06
    singly: bool = False
    overturned: float = 0.0

    def __call__(self, example: Example, rng: np.random.Generator) -> Patch | None:
        labelled = example.landmarks
        known = np.array([name in labelled for name in self.names])
        points_mm = np.array([labelled.get(name, [np.nan] * 3) for name in self.names])
        present_mm = points_mm[np.isfinite(points_mm[:, 0])]
        if not (len(present_mm) if self.singly else known.any()):
            return None
        present_mm = rng.choice(present_mm, 1) if self.singly else present_mm
        centre_mm = Box.around(present_mm).centre_mm if len(present_mm) else self._empty_place(example)
        if rng.random() < self.elsewhere:
            centre_mm = anywhere(example.field, rng)
        grid = Grid.centred(pick(centre_mm[None], self.spread_mm, rng), self.shape, self.spacing_mm)
        points_ijk = np.where(grid.contains(points_mm)[:, None], grid.to_index(points_mm), np.nan)
        image, label = example.view(grid).image, torch.tensor(np.column_stack([points_ijk, known]), dtype=torch.float32)
        if self.overturned and rng.random() < self.overturned:
            image, label[:, :3] = image.flip([[2], [2], [2], [1], [1, 2]][rng.integers(5)]), np.nan
        return {"image": image[None], "label": label}

    @staticmethod
    def _empty_place(example: Example) -> np.ndarray:
        """Where a group that is wholly absent would most likely be invented: above the front of the mandible."""
        jaw_mm = example.bone_points_mm(2)
        return jaw_mm.mean(axis=0) + np.array([0, -15, 5]) if len(jaw_mm) else example.field.centre_mm


def fixed_patches(data: Sequence[Example], sampler: Sampler, count: int, nonempty_batch: int = 0) -> list[Patch]:
    """The same `count` patches at every validation."""
    patches = Patches(data, sampler, count, nonempty_batch=nonempty_batch, threads=0)
    return [patches[index] for index in range(count if len(data) else 0)]

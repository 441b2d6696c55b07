"""Processes that paint patches without end."""

import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from cmf_common.training.patches import Patches
from cmfkit.simulator import anatomy

type Painted = dict[str, np.ndarray]  # a few patches, stacked; unlike tensors they need no shared memory
_VIEWS = 4  # of each draft


@dataclass
class _Painters(IterableDataset):
    sources: Sequence[Patches]

    def __iter__(self) -> Iterator[tuple[int, Painted]]:
        worker = get_worker_info()
        assert worker
        source = self.sources[worker.id]
        rng = np.random.default_rng([source.seed, worker.id])
        for number in itertools.count():
            patches = []
            for drawn in source.draw(worker.id, number):
                patches += [drawn(rng) for _ in range(_VIEWS)] if callable(drawn) else [drawn]
            stacks = {key: torch.stack([patch[key] for patch in patches]) for key in patches[0]}
            stacks["image"] = stacks["image"].half()
            yield worker.id, {key: stack.numpy() for key, stack in stacks.items()}


def painting(sources: Sequence[Patches]) -> Iterator[tuple[int, Painted]]:
    """Start one process for each source. Gives what they paint as it comes, with the source's number."""
    with ThreadPoolExecutor(os.cpu_count()) as threads:  # once, before the fork, and not in every process
        list(threads.map(lambda entry: anatomy.surface_mm(entry, None), anatomy.entries("mandibles")))
    loader: DataLoader = DataLoader(
        _Painters(sources),
        batch_size=None,
        num_workers=len(sources),
        collate_fn=lambda painted: painted,
        multiprocessing_context="fork",
        in_order=False,
    )
    return iter(loader)

"""This process's place among those that `torchrun` started. Alone, it is rank 0 of 1."""

import atexit
import os
from collections.abc import Sequence
from datetime import timedelta

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def join(device: str) -> None:
    """Meet the other ranks, each on its own GPU if `device` is cuda."""
    if count() > 1 and not distributed.is_initialized():
        if device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        # The others wait while one rank imports a data set.
        distributed.init_process_group("nccl" if device == "cuda" else "gloo", timeout=timedelta(hours=6))
        atexit.register(distributed.destroy_process_group)


def wait_for_all() -> None:
    if count() > 1:
        distributed.barrier()


def share[Item](items: Sequence[Item]) -> Sequence[Item]:
    return items[rank() :: count()]


def gather[Item](items: list[Item]) -> list[Item]:
    """Every rank's items, on every rank."""
    if count() == 1:
        return items
    parts: list[list[Item]] = [[]] * count()
    distributed.all_gather_object(parts, items)
    return [item for part in parts for item in part]


def replicated(network: nn.Module, device: str) -> nn.Module:
    """The network on its device, with its gradients averaged over the ranks."""
    join(device)
    return DistributedDataParallel(network.to(device)) if count() > 1 else network.to(device)

"""Strict, safe loading and saving of weights."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cmf_common.blocks import ConvBlock
from cmf_common.errors import InputError
from cmf_common.files import replacing


def read_weights(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: the weights file is missing")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise InputError(f"{path}: damaged, or not a plain PyTorch state dict") from error
    if not isinstance(state, dict):
        raise InputError(f"{path}: holds a {type(state).__name__}; expected a state dict")
    return state


def load_weights(network: nn.Module, path: str | Path) -> None:
    state, expected = read_weights(Path(path)), network.state_dict()
    wrong = sorted(map(str, state.keys() ^ expected.keys()))
    wrong = wrong or [key for key in expected if getattr(state[key], "shape", None) != expected[key].shape]
    if wrong:
        raise InputError(f"{path}: the weights do not fit this network ({len(wrong)} entries differ, first {wrong[0]})")
    if not all(value.isfinite().all() for value in state.values()):
        raise InputError(f"{path}: the weights hold NaN or infinite values")
    network.load_state_dict(state)


def save_weights(network: nn.Module, path: Path) -> None:
    """One flat state dict, with the convolution kernels in half precision."""
    state = {key: value.cpu().contiguous() for key, value in network.state_dict().items()}
    with replacing(path) as draft, draft.open("wb") as file:
        torch.save({key: value.half() if value.ndim > 1 else value for key, value in state.items()}, file)


def for_inference(network: nn.Module, weights: str, device: str | torch.device) -> nn.Module:
    """The network with its weights, and with batch norm folded into the convolutions."""
    load_weights(network, weights)
    for block in [module for module in network.eval().modules() if isinstance(module, ConvBlock)]:
        block.fold_norm()
    return network.to(device, memory_format=torch.channels_last_3d).requires_grad_(False)  # type: ignore[call-overload]

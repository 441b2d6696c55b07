"""Strict, safe loading and saving of weights."""

import hashlib
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cmf_common.blocks import ConvBlock
from cmf_common.errors import InputError
from cmf_common.files import replacing
from cmf_common.landmark_list import STANDARD, LandmarkList
from cmf_common.notes import NOTES_KEY, Notes
from cmf_common.precision import tuned_for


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


def landmarks_of(path: str | None) -> LandmarkList:
    """The landmarks that the weights place."""
    return Notes.of(read_weights(Path(path)), path).landmarks if path else STANDARD


def part_of(state: dict[str, Any], name: str) -> dict[str, Any]:
    """The entries of one of a bundle's networks."""
    return {key.removeprefix(f"{name}."): value for key, value in state.items() if str(key).startswith(f"{name}.")}


def lacks_part(path: str | None, name: str) -> bool:
    return not (path and part_of(read_weights(Path(path)), name))


def digest_of(path: str | None, names: list[str]) -> str:
    """Tells whether these parts are the ones that a config was made for, whatever else the file holds."""
    state = read_weights(Path(path)) if path else {}
    parts = (part_of(state, name) for name in names)
    kernels = [part[key] for part in parts for key in sorted(part) if getattr(part[key], "ndim", 0) > 2]
    return hashlib.sha256(b"".join(kernel.detach().half().numpy().tobytes() for kernel in kernels)).hexdigest()[:16]


def load_state(network: nn.Module, state: dict[str, Any], path: str | Path) -> None:
    state, expected = {key: value for key, value in state.items() if key != NOTES_KEY}, network.state_dict()
    wrong = sorted(map(str, state.keys() ^ expected.keys()))
    wrong = wrong or [key for key in expected if getattr(state[key], "shape", None) != expected[key].shape]
    if wrong:
        raise InputError(f"{path}: the weights do not fit this network ({len(wrong)} entries differ, first {wrong[0]})")
    if not all(value.isfinite().all() for value in state.values()):
        raise InputError(f"{path}: the weights hold NaN or infinite values")
    network.load_state_dict(state)


def load_weights(network: nn.Module, path: str | Path, config: Notes | None = None) -> None:
    state = read_weights(Path(path))
    if config:
        Notes.of(state, path).require_config(config, path)
    load_state(network, state, path)


def save_weights(network: nn.Module, path: Path, notes: Notes | None = None, exact: bool = False) -> None:
    """One flat state dict. Unless `exact`, the convolution kernels are in half precision."""
    state = {key: value.cpu().contiguous() for key, value in network.state_dict().items()}
    state = {key: value.half() if value.ndim > 2 and not exact else value for key, value in state.items()}
    with replacing(path) as draft, draft.open("wb") as file:
        torch.save(state | (notes.as_entry() if notes else {}), file)


def for_inference(network: nn.Module, weights: str | None, device: str | torch.device, config: Notes) -> nn.Module:
    """The network with its weights, and with batch norm folded into the convolutions."""
    if not weights:
        raise InputError("the paper's preset ships no weights: train it, and give the result as --weights")
    load_weights(network, weights, config)
    for block in [module for module in network.eval().modules() if isinstance(module, ConvBlock)]:
        block.fold_norm()
    network.to(device, memory_format=torch.channels_last_3d).requires_grad_(False)  # type: ignore[call-overload]
    return tuned_for(network, torch.device(device))

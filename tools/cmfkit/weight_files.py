"""Users' own weights: which bundle each file is for, and the canal paper's checkpoints."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cmf_common.blocks import SECOND_LOOKS
from cmf_common.errors import InputError
from cmf_common.notes import NOTES_KEY, Notes
from cmf_common.padunet import PadUNet
from cmf_common.readers.archives import unzipped
from cmf_common.weights import load_state, read_weights, save_weights
from cmfkit.bundles import ALL_BUNDLES, BUNDLES_DIR, STAGES

logger = logging.getLogger("cmfkit")


def weights_by_bundle(paths: Iterable[Path]) -> dict[str, Path]:
    """Each path is a `model.pt`, a bundle's folder, or the output folder of `cmfkit train`."""
    found: dict[str, Path] = {}
    for path in paths:
        files = [path / folder / "model.pt" for folder in ("", "models", *STAGES)] if path.is_dir() else [path]
        if not (files := [file for file in files if file.exists()]):
            raise InputError(f"{path}: no such weights; expected a model.pt, or the folder of a finished training run")
        for file in files:
            if (other := found.setdefault(bundle := _bundle_of(file), file)) != file:
                raise InputError(f"{other} and {file} are both weights of {bundle}; give one")
    return found


@contextmanager
def unpacked(paths: Iterable[Path]) -> Iterator[list[Path]]:
    """The paths, with each zip of a bundle replaced by that bundle's folder for as long as the block runs."""
    with ExitStack() as stack:
        yield [
            _root_in(stack.enter_context(unzipped(path))) if path.suffix.lower() == ".zip" else path for path in paths
        ]


def _root_in(folder: Path) -> Path:
    if len(configs := [*folder.glob("configs/inference.json"), *folder.glob("*/configs/inference.json")]) != 1:
        raise InputError(f"{folder}: holds {len(configs)} bundles; expected one, as `cmfkit pack` writes it")
    return configs[0].parents[1]


def roots_by_bundle(roots: Iterable[Path]) -> dict[str, Path]:
    """A bundle is known by its package, whatever its folder is called."""
    found: dict[str, Path] = {}
    for root in roots:
        if not (names := [name for name in ALL_BUNDLES if (root / name / "__init__.py").is_file()]):
            raise InputError(f"{root}: not one of cmfkit's bundles; expected its zip or unzipped folder")
        if (other := found.setdefault(names[0], root)) != root:
            raise InputError(f"{other} and {root} are both {names[0]}; give one")
    return found


def _bundle_of(file: Path) -> str:
    def shapes(state: dict[str, Any]) -> dict[str, Any]:
        needed = (key for key in state if str(key).partition(".")[0] not in SECOND_LOOKS)
        return {key: getattr(state[key], "shape", None) for key in needed}

    state = read_weights(file)
    for bundle in STAGES:
        if (
            Notes.of(state, file).bundle == bundle
            if NOTES_KEY in state
            else shapes(state) == shapes(read_weights(BUNDLES_DIR / bundle / "models/model.pt"))
        ):
            return bundle
    raise InputError(f"{file}: the weights fit no bundle; a checkpoint of the canal paper needs `cmfkit import` first")


def import_checkpoint(path: Path, padding_mode: str | None, output: Path) -> None:
    """A checkpoint of the canal paper's authors, as `output/model.pt` for the bundle's `paper.json`."""
    if not padding_mode:
        raise InputError(
            f"{path}: a checkpoint does not record its padding. Give --padding zeros for the published weights and "
            "code from before November 2022, or --padding replicate for later code"
        )
    if (result := output / "model.pt").exists():
        raise InputError(f"{result}: exists already; choose another output folder")
    # Their checkpoints keep scores beside the weights, as numpy scalars, under either of numpy's module names.
    scalar = np.float64(0).__reduce__()[0]
    numbers = [
        scalar,
        (scalar, "numpy.core.multiarray.scalar"),
        np.dtype,
        np.dtypes.Float64DType,
        np.dtypes.Float32DType,
    ]
    with torch.serialization.safe_globals(numbers):  # type: ignore[arg-type]
        saved = read_weights(path)
    try:
        state = {key.removeprefix("module."): value for key, value in saved.get("state_dict", saved).items()}
        width, inputs = state["ec0.0.weight"].shape[:2]
        positional = "pos_emb_layer.bias" in state
        patch = 8 * round(len(state["pos_emb_layer.bias"]) ** (1 / 3)) if positional else 80
        bundle = {(1, True): "ian_segmentation", (1, False): "ian_segmentation", (2, True): "deep_label_expansion"}[
            inputs, positional
        ]
    except (LookupError, AttributeError, ValueError) as error:
        raise InputError(f"{path}: not a checkpoint of the canal paper's PadUNet ({error!r})") from error
    network = PadUNet(inputs, 1, width, positional, patch, padding_mode)
    load_state(network, state | {"replicates_edges": network.replicates_edges}, path)
    overlays = ["paper.json"] if positional else ["paper.json", "table2_row5.json"]
    save_weights(
        network, result, Notes(bundle, overlays, {"width": width, "spacing_mm": 0.3, "patch": patch}), exact=True
    )
    logger.info("%s: %s, blocks of %d voxels, padding %s", result, bundle, patch, padding_mode)

"""The weights that a stage starts from."""

from pathlib import Path
from typing import Any

from torch import nn

from cmf_common.errors import InputError
from cmf_common.notes import Notes
from cmf_common.weights import load_state, part_of, read_weights

# Where each group's heatmap layers lie in its bundle's state dict.
_MAPS = [("bone", "bone.maps"), ("bone", "close_up.maps"), ("face", "face.maps"), ("tooth", "maps")]
_STAGES = {"bone": "bone", "face": "face", "tooth": "teeth"}


def load_initial(
    network: nn.Module, path: Path, wanted: Notes, stand_ins: dict[str, str], shipped: str | None
) -> set[str]:
    """Load a whole `model.pt`, keeping each landmark's map by its name.

    A missing part is copied from the `shipped` weights, if given, or else from its stand-in.
    Returns the stages that must still be trained: those, and any with new landmarks.
    """
    state, fresh = read_weights(path), network.state_dict()
    had = Notes.of(state, path)
    had.require_config(wanted, path)
    untrained = {name for name in stand_ins if not part_of(state, name)}
    for name in untrained:
        source = (
            (part_of(read_weights(Path(shipped)), name) or part_of(fresh, name))
            if shipped
            else part_of(state, stand_ins[name])
        )
        state |= {f"{name}.{key}": value for key, value in source.items()}
    for group, layer in _MAPS:
        old, new = had.landmarks.names(group), wanted.landmarks.names(group)
        if old != new and wanted.overlays:
            raise InputError(f"{path}: trained on other {group} landmarks; the paper's networks cannot change them")
        if old != new and f"{layer}.weight" in state and f"{layer}.weight" in fresh:
            for key in (f"{layer}.weight", f"{layer}.bias"):
                state[key] = _rows_by_name(state[key], old, fresh[key], new)
            untrained |= {_STAGES[group]} if set(new) - set(old) else set()
    load_state(network, state, path)
    return untrained


def _rows_by_name(saved: Any, old: list[str], fresh: Any, new: list[str]) -> Any:
    rows = fresh.clone()
    for number, name in enumerate(new):
        if name in old:
            rows[number] = saved[old.index(name)]
    return rows


def transfer(network: nn.Module, path: Path) -> None:
    """Copy the layers that both networks have (SkullEngine, section 2.1); new input channels start at zero."""
    source, copied = read_weights(path), 0
    for key, value in network.state_dict().items():
        if key in source and source[key].shape == value.shape:
            value.copy_(source[key])
            copied += value.ndim > 1
        elif key in source and key.startswith("trunk.down.0.0.0"):
            value.zero_()[:, : source[key].shape[1]] = source[key]
    if not copied:
        raise InputError(f"{path}: shares no layer with this network; expected one stage's weights.pt")

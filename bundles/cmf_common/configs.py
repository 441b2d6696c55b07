"""A bundle's configs, with their overlays and settings, and the runner that they define."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from cmf_common.errors import InputError, root_input_error
from cmf_common.notes import Notes
from cmf_common.runner import Runner
from cmf_common.weights import read_weights

type Settings = dict[str, Any]


def config_files(root: Path, name: str, overlays: Sequence[str] = ()) -> list[str]:
    files = [root / "configs" / file for file in (f"{name}.json", *overlays)]
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"{missing[0]}: no such config")
    return list(map(str, files))


def applicable(settings: Settings, files: list[str]) -> Settings:
    """Those settings that the config has an entry for."""
    parser = ConfigParser(ConfigParser.load_config_files(files))
    return {key: value for key, value in settings.items() if key in parser}


def as_setting(path: Path) -> str:
    """MONAI reads a value that starts with `$`, `@` or `%` as code or a reference; an absolute path cannot."""
    return str(path.absolute())


def read_config(root: Path, name: str, notes: Notes, settings: Settings) -> ConfigParser:
    """Under the overlays and settings that weights with these notes need."""
    files, parser = config_files(root, name, notes.overlays), ConfigParser()
    parser.read_config(files)
    parser.update(applicable(settings | notes.settings, files))
    return parser


def runner_at(root: Path, weights: Path | None, settings: Settings) -> Runner:
    """The evaluator of the bundle in `root`, with its own weights loaded or these."""
    notes, own = Notes.of(read_weights(weights), weights) if weights else Notes(), {"bundle_root": as_setting(root)}
    if weights:
        own["weights"] = as_setting(weights)
        if (shape := weights.with_name("shape.npz")).exists():
            own["shape_model"] = as_setting(shape)
    try:
        runner = read_config(root, "inference", notes, settings | own).get_parsed_content("evaluator")
    except RuntimeError as error:
        raise root_input_error(error) or error from None
    _ = runner.network
    return runner

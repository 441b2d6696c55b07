"""A bundle's config files with their overlays, and the settings that users lay over them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from cmf_common.errors import InputError
from cmfkit.bundles import BUNDLES_DIR

Settings = dict[str, Any]


def config_files(bundle: str, name: str, overlays: Sequence[str] = ()) -> list[str]:
    files = [BUNDLES_DIR / bundle / "configs" / file for file in (f"{name}.json", *overlays)]
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"{missing[0]}: no such config")
    return list(map(str, files))


def applicable(settings: Settings, files: list[str]) -> Settings:
    """Those settings that the config has an entry for."""
    parser = ConfigParser(ConfigParser.load_config_files(files))
    return {key: value for key, value in settings.items() if key in parser}


def parse_settings(pairs: Iterable[str], bundles: Iterable[str], paper: bool) -> Settings:
    """`KEY=VALUE` pairs. MONAI would pass over a misspelt key, so each must be in one of the bundles' configs."""
    settings = {}
    for key, _, text in (pair.partition("=") for pair in pairs):
        try:
            settings[key] = json.loads(text)
        except ValueError:
            settings[key] = text
    unknown = set(settings)
    for bundle in bundles:
        names = ("train", "inference", "paper") if paper else ("train", "inference")
        for file in filter(Path.exists, (BUNDLES_DIR / bundle / f"configs/{name}.json" for name in names)):
            unknown -= applicable(settings, [str(file)]).keys()
    if unknown:
        raise InputError(f"--set {min(unknown)}: no config of this run has such an entry")
    return settings


def as_setting(path: Path) -> str:
    """MONAI reads a value that starts with `$`, `@` or `%` as code or a reference; an absolute path cannot."""
    return str(path.absolute())

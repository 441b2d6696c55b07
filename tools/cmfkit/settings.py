"""The settings that users lay over the bundles' configs."""

import json
from collections.abc import Iterable
from pathlib import Path

from cmf_common.configs import Settings, applicable
from cmf_common.errors import InputError
from cmfkit.bundles import BUNDLES_DIR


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

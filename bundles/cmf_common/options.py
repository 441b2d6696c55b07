"""`python -m monai.bundle run` takes any option as a new entry of the config, so a misspelt one would pass."""

import difflib
import inspect
import json
import re
import sys
from pathlib import Path

from monai.bundle import ConfigWorkflow, run

from cmf_common.errors import InputError


def refuse_unknown(bundle_root: str) -> None:
    if Path(sys.argv[0]).parts[-2:] != ("bundle", "__main__.py") or sys.argv[1:2] != ["run"]:
        return
    configs = [
        *Path(bundle_root).glob("configs/*.json"),
        *map(Path, re.findall(r"[^\s'\",=\[]+\.json", " ".join(sys.argv))),
    ]
    known = {key for file in filter(Path.is_file, configs) for key in json.loads(file.read_text("utf-8"))}
    known |= {*inspect.signature(run).parameters, *inspect.signature(ConfigWorkflow).parameters, "_meta_"}
    for option in filter(None, (re.match(r"--\+?([\w-]+)", word) for word in sys.argv[2:])):
        if (name := option[1].replace("-", "_")) not in known:
            hint = "".join(f"; is --{close} meant?" for close in difflib.get_close_matches(name, known, 1))
            raise InputError(f"--{option[1]}: this bundle has no such setting{hint}")

"""`cmfkit label-app`: MONAI Label's stock `monaibundle` app, with the six bundles and one model that chains them."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from cmf_common.errors import InputError
from cmf_common.structures import STRUCTURES
from cmfkit.bundles import ALL_BUNDLES
from cmfkit.chain import chain_of
from cmfkit.packing import Files, as_json, bundle_files, write_new

ONE_CLICK = "bones_and_canals"
_START = '''"""Starts MONAI Label for this machine alone, with its online look-ups off."""

import runpy
import sys
from pathlib import Path

from monailabel.config import settings

settings.MONAI_LABEL_TRACKING_ENABLED = False
# By default any web page that the user opens may read the server's scans.
settings.MONAI_LABEL_CORS_ORIGINS = ["http://127.0.0.1:{port}"]
import monailabel.app

settings.MONAI_LABEL_CORS_ORIGINS = []  # the server has them now, and its training process cannot take any
sys.argv[1:1] = ["start_server", "--app", str(Path(__file__).resolve().parent), *{options!r}]
runpy.run_module("monailabel.main", run_name="__main__")
'''


def prepare_app(output: Path, studies: Path | None, port: int, weights: Mapping[str, Path]) -> str:
    """Returns the command that starts it."""
    output = output.absolute()
    models = {bundle: bundle_files(bundle, weights.get(bundle)) for bundle in ALL_BUNDLES}
    models = {ONE_CLICK: _one_click(models["circle_expansion"])} | models
    files = {output / "model" / model / name: content for model in models for name, content in models[model].items()}
    files[output / "main.py"] = _stock_app()
    files[output / "start.py"] = _start_script((studies or output / "studies").absolute(), port, list(models))
    write_new(files)
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([sys.executable, str(output / "start.py")])


def _stock_app() -> bytes:
    try:
        installed = metadata.distribution("monailabel").files or []
        return next(file for file in installed if file.match("monaibundle/main.py")).read_binary()
    except metadata.PackageNotFoundError, StopIteration:
        raise InputError(
            "MONAI Label is not installed here. It needs an environment of its own: see docs/monai-label.md"
        ) from None


def _start_script(studies: Path, port: int, models: list[str]) -> bytes:
    options = ["--studies", str(studies), "--host", "127.0.0.1", "--port", str(port)]
    for key, value in {"models": ",".join(models), "zoo_source": "local", "sam2": "false"}.items():
        options += ["--conf", key, value]
    return _START.format(port=port, options=options).encode()


def _one_click(plain: Files) -> Files:
    """Made from the bundle that has no network. It runs the bundles beside it, with whatever weights they have."""
    config, described = (json.loads(plain[f"configs/{name}.json"]) for name in ("inference", "metadata"))
    config = {key: config[key] for key in ("imports", "path", "code", "device", "network_def", "post_transforms")}
    roots = [f"$os.path.join(os.path.dirname(@bundle_root), '{name}')" for name in chain_of(False)]
    serve = {"_target_": "cmf_common.serving.Serve", "_requires_": "@code", "roots": roots, "answer": "combined"}
    described |= dict.fromkeys(["name", "task", "description"], "Refined bones, canals and landmarks from a plain scan")
    described["network_data_format"]["outputs"]["mask"]["channel_def"] = dict(
        enumerate(["background", *(one.name for one in STRUCTURES)])
    )
    return {
        name: content for name, content in plain.items() if name.startswith(("cmf_common/", "models/", "LICENSE"))
    } | {
        "configs/inference.json": as_json(config | {"pre_transforms": [serve]}),
        "configs/metadata.json": as_json(described),
    }

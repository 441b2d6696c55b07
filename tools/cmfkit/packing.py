"""`cmfkit pack`: each bundle with all the code that it needs, as a zip that is the same bytes each time."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import cmf_common
from cmf_common.configs import read_config
from cmf_common.errors import InputError
from cmf_common.files import replacing
from cmf_common.notes import Notes
from cmf_common.weights import read_weights
from cmfkit.bundles import ALL_BUNDLES, BUNDLES_DIR
from cmfkit.chain import load_runner

type Files = dict[str, bytes]  # by their paths in the bundle
_OWN_CARD = """# {bundle}, with a user's own weights

Packed by cmfkit {version}. **These are not the shipped weights**, so cmfkit's accuracy figures and its rules for
`found` do not vouch for them. Ask whoever trained them what data they saw. Research software, not a medical device.

```
python -m monai.bundle run --config_file configs/inference.json --image SCAN --output_dir OUT
```
"""


def write_zips(output: Path, weights: Mapping[str, Path]) -> list[Path]:
    """All six, or only those that `weights` are for. A file that is there and differs is never replaced."""
    written = {}
    for bundle in weights or ALL_BUNDLES:
        content = written[output / f"{bundle}.zip"] = _zipped(bundle, bundle_files(bundle, weights.get(bundle)))
        written[output / f"{bundle}.zip.sha256"] = f"{hashlib.sha256(content).hexdigest()}  {bundle}.zip\n".encode()
    write_new(written)
    return list(written)[::2]


def write_new(files: Mapping[Path, bytes]) -> None:
    for path, content in files.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path}: exists and differs; move it, or choose another output folder")
    for path, content in files.items():
        with replacing(path) as draft:
            draft.write_bytes(content)


def bundle_files(bundle: str, weights: Path | None = None) -> Files:
    root, common = BUNDLES_DIR / bundle, Path(cmf_common.__file__).parent
    files = {
        "LICENSE": (root / "LICENSE").read_bytes(),
        **dict(_read(root, "configs/*.json", "configs/*.conf", "docs/*.md", "docs/*.jpg", f"{bundle}/*.py")),
        **dict(_read(root, "models/model.pt", "models/shape.npz")),
        **dict(_read(common.parent, "cmf_common/**/*.py", "cmf_common/*.csv")),
    }
    # The manual stays behind, so links to it become its pages' names.
    files["docs/README.md"] = re.sub(
        rb"\[([^]]*)\]\(\.\./\.\./\.\./([^)]*)\)", rb"\1 (cmfkit's \2)", files["docs/README.md"]
    )
    return _with_weights(bundle, files, weights) if weights else files


def _read(folder: Path, *patterns: str) -> Iterator[tuple[str, bytes]]:
    for path in (path for pattern in patterns for path in folder.glob(pattern)):
        yield path.relative_to(folder).as_posix(), path.read_bytes()


def _with_weights(bundle: str, files: Files, weights: Path) -> Files:
    """The overlays that the weights need are merged in, so that the zip runs by the usual command."""
    load_runner(bundle, weights, device="cpu")
    notes, root = Notes.of(read_weights(weights), weights), BUNDLES_DIR / bundle
    files = {name: content for name, content in files.items() if not name.startswith("docs/")}
    files["models/model.pt"] = weights.read_bytes()
    if (shape := weights.with_name("shape.npz")).exists():
        files["models/shape.npz"] = shape.read_bytes()
    for name, key in (("inference", "weights"), ("train", "initial_weights")) if notes.overlays else ():
        config = read_config(root, name, notes, {key: "$@bundle_root + '/models/model.pt'"}).get()
        files[f"configs/{name}.json"] = as_json({key: value for key, value in config.items() if key != "_meta_"})
    metadata = json.loads(files["configs/metadata.json"]) | {"data_source": "A user's own; see docs/README.md"}
    if notes.as_entry():  # the default network's channels no longer hold
        metadata["network_data_format"]["outputs"].pop("pred")
    files["configs/metadata.json"] = as_json(metadata)
    files["docs/README.md"] = _OWN_CARD.format(bundle=bundle, version=cmf_common.__version__).encode()
    return files


def as_json(value: object) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()


def _zipped(bundle: str, files: Files) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in sorted(files):
            member = zipfile.ZipInfo(f"{bundle}/{name}")  # dated 1980
            member.create_system, member.external_attr = 3, 0o100644 << 16
            archive.writestr(member, files[name], zipfile.ZIP_STORED)  # zlib's builds compress differently
    return buffer.getvalue()

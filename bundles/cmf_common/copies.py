"""Each zip has its own copy of the code, and a process can import only one copy of a package."""

import sys
from pathlib import Path

from cmf_common.errors import InputError


def require_own(bundle_root: str) -> None:
    """Refuse to run a bundle on code that differs from its own."""
    root = Path(bundle_root)
    if not (root / "configs/inference.json").is_file():
        raise InputError(f"{root}: no bundle; run this in a bundle's folder, or give --bundle_root")
    for own in (file.parent.resolve() for file in root.glob("*/__init__.py")):
        used = getattr(sys.modules.get(own.name), "__file__", None)
        if used and (other := Path(used).parent.resolve()) != own and _sources(other) != _sources(own):
            raise InputError(
                f"{root}: has another version of {own.name} than {other}, which this process already uses. Run it in "
                "a process of its own, or take only its weights with `cmfkit run --weights` or `cmfkit pack --weights`"
            )


def _sources(package: Path) -> dict[Path, str]:
    return {file.relative_to(package): file.read_text("utf-8") for file in package.rglob("*.py")}

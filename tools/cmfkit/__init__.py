"""Bones, nerve canals and landmarks from head CT and dental CBCT."""

from typing import TYPE_CHECKING, Any

from cmf_common import __version__
from cmf_common.errors import InputError

if TYPE_CHECKING:
    from cmfkit.api import Result, run

__all__ = ["InputError", "Result", "__version__", "run"]


def __getattr__(name: str) -> Any:
    """The API needs torch, which `cmfkit --help` must not wait for."""
    if name in ("Result", "run"):
        from cmfkit import api

        return getattr(api, name)
    raise AttributeError(f"module 'cmfkit' has no attribute {name!r}")

"""A case as it lies in a user's folder, and what is wrong with a set of them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from cmf_common.errors import InputError
from cmf_common.tables import read_text

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "training"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["synthetic", "syntetic", "sparse"], "sparse"),
}


class Structure(StrEnum):
    """What a label can mean."""

    MIDFACE = "midface"
    MANDIBLE = "mandible"
    LEFT = "left canal"
    RIGHT = "right canal"
    CANAL = "canal"  # either or both: the side follows from the position
    UPPER_JAW = "upper jaw"  # part of the midface, whose rest is not labelled
    BACKGROUND = "background"
    IGNORE = "ignore"  # left out of the loss


type Meanings = dict[int, Structure]


@dataclass
class Source:
    name: str
    scan: Path | None = None
    labels: dict[Path, Meanings | None] = field(default_factory=dict)  # None: the file or the user must say
    tracings: list[Path] = field(default_factory=list)
    landmarks: list[Path] = field(default_factory=list)
    split: str | None = None
    group: str = ""  # splits are stratified by it


class Problems:
    """Messages that each start with a file, by the case that they spoil."""

    def __init__(self) -> None:
        self.by_case: dict[str, list[str]] = {}

    def add(self, case: str, message: str) -> None:
        self.by_case.setdefault(case, []).append(message)

    @contextmanager
    def of(self, case: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(case, str(error))

    def lines(self) -> list[str]:
        return [message for messages in self.by_case.values() for message in messages]


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except ValueError as error:
        raise InputError(f"{path}: not JSON ({error})") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds a {type(content).__name__}; expected names with their values")
    return content

"""The 175 landmarks: their names, and a set of placed ones."""

import csv
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import numpy as np

_ROWS = list(csv.DictReader(Path(__file__).with_name("landmark_definitions.csv").read_text("utf-8").splitlines()))
NAMES = [row["name"] for row in _ROWS]
INDEX = {name: number for number, name in enumerate(NAMES)}
MIRROR = np.array([INDEX[row["mirror"]] for row in _ROWS])
GROUPS = {group: [row["name"] for row in _ROWS if row["group"] == group] for group in ("bone", "tooth", "face")}
ON_MANDIBLE = GROUPS["bone"][GROUPS["bone"].index("MF-R") :]
ON_SKULL = [name for name in GROUPS["bone"] if name not in ON_MANDIBLE]


class Status(StrEnum):
    FOUND = "found"
    UNCERTAIN = "uncertain"
    ABSENT = "absent"


@dataclass(frozen=True)
class Landmark:
    position_mm: tuple[float, ...] | None = None
    confidence: float = 0.0
    status: Status = Status.ABSENT

    @classmethod
    def at(cls, position_mm: np.ndarray, confidence: float, status: Status) -> Landmark:
        """Rounded as in the files, so that a later stage sees the same value from memory and from disk."""
        return cls(tuple(round(float(value), 2) for value in position_mm), round(float(confidence), 3), status)

    def moved(self, position_mm: np.ndarray) -> Landmark:
        return Landmark.at(position_mm, self.confidence, self.status)

    def doubted(self) -> Landmark:
        """At best uncertain."""
        return replace(self, status=Status.UNCERTAIN) if self.position_mm else self


type Landmarks = dict[str, Landmark]


def in_order(landmarks: Landmarks) -> list[tuple[str, Landmark]]:
    """The standard landmarks in their own order, then a user's."""
    return sorted(landmarks.items(), key=lambda item: INDEX.get(item[0], len(NAMES)))


def rows(names: list[str]) -> list[int]:
    return [INDEX[name] for name in names]


def paired(*stems: str) -> list[str]:
    """`paired("Go", "Me")` is `["Go-R", "Go-L", "Me"]`."""
    return [name for stem in stems for name in (f"{stem}-R", f"{stem}-L", stem) if name in INDEX]


def as_array(positions_mm: dict) -> np.ndarray:
    """(175, 3) in the order of `NAMES`, NaN where there is no position."""
    values = (positions_mm.get(name) for name in NAMES)
    return np.array([[np.nan] * 3 if value is None else value for value in values], float)


def positions(landmarks: Landmarks) -> np.ndarray:
    return as_array({name: point.position_mm for name, point in landmarks.items()})

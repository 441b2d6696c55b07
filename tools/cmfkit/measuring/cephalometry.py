"""Cephalometry in a Frankfort frame. docs/measuring.md gives each definition in words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmf_common.errors import InputError
from cmf_common.landmarks import Landmarks, Status, paired

FRAME = "Po Or"
_OCCLUSAL = "U6MBC L6MBC U0 L0"


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def angle_deg(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.degrees(np.arccos(np.clip(unit(first) @ unit(second), -1, 1))))


@dataclass(frozen=True)
class Head:
    """Landmarks in LPS mm. The name of a pair without its side stands for the pair's midpoint."""

    points_mm: dict[str, np.ndarray]

    def __getitem__(self, stem: str) -> np.ndarray:
        return np.mean([self.points_mm[name] for name in paired(stem)], axis=0)

    @property
    def axes(self) -> np.ndarray:
        """Rows: left, forward and up. The Frankfort plane holds both porions and the orbitales' midpoint.

        Without the porions the orbitales alone say where left is, and forward is any direction across that: lengths
        and angles within the side view do not depend on it.
        """
        if self.has(FRAME):
            left, ahead = unit(self["Po-L"] - self["Po-R"]), self["Or"] - self["Po"]
        else:
            left = unit(self["Or-L"] - self["Or-R"])
            ahead = np.eye(3)[np.abs(left).argmin()]
        up = unit(np.cross(ahead, left))
        return np.array([left, np.cross(left, up), up])

    def has(self, stems: str) -> bool:
        return set(paired(*stems.split())) <= self.points_mm.keys()

    def line(self, start: str, end: str) -> np.ndarray:
        """(forward, up) from one point to another, as a lateral cephalogram shows it."""
        return self.axes[1:] @ (self[end] - self[start])

    def angle(self, first: str, second: str) -> float:
        """Between two lines, each given as "start end"."""
        return angle_deg(self.line(*first.split()), self.line(*second.split()))

    def turn(self, first: str, second: str) -> float:
        """The same with a sign: positive if the second line points more downward in front."""
        (a, b), (c, d) = self.line(*first.split()), self.line(*second.split())
        return float(np.degrees(np.arctan2(b * c - a * d, a * c + b * d)))

    def length(self, start: str, end: str) -> float:
        return float(np.linalg.norm(self.line(start, end)))

    def occlusal(self, start: str, end: str) -> np.ndarray:
        """A line's parts along and above the occlusal plane."""
        forward = unit(self.line("U6MBC", "U0") + self.line("L6MBC", "L0"))
        return np.array([forward, [-forward[1], forward[0]]]) @ self.line(start, end)

    def off_midline(self, name: str) -> float:
        """To the left of the plane through S and N that is at a right angle to Frankfort."""
        return float(unit(np.cross(self.axes[2], self["N"] - self["S"])) @ (self[name] - self["N"]))


@dataclass(frozen=True)
class Measure:
    unit: str
    needs: str
    value: Callable[[Head], Any]


def _framed(unit: str, needs: str, value: Callable[[Head], Any]) -> Measure:
    return Measure(unit, f"{needs} Or", value)


def _sided(word: str) -> dict[str, Measure]:
    """These are taken in space, so they need no frame."""
    co, go = (f"{stem}-{word[0].upper()}" for stem in ("Co", "Go"))
    return {
        f"gonial angle {word}": Measure("deg", f"{co} {go} Me", lambda h: angle_deg(h[co] - h[go], h["Me"] - h[go])),
        f"ramus length {word}": Measure("mm", f"{co} {go}", lambda h: np.linalg.norm(h[co] - h[go])),
        f"body length {word}": Measure("mm", f"{go} Me", lambda h: np.linalg.norm(h["Me"] - h[go])),
    }


MEASURES = {
    "SNA": _framed("deg", "S N A", lambda h: h.angle("N S", "N A")),
    "SNB": _framed("deg", "S N B", lambda h: h.angle("N S", "N B")),
    "ANB": _framed("deg", "A N B", lambda h: h.turn("N A", "N B")),
    "Wits": _framed("mm", f"A B {_OCCLUSAL}", lambda h: h.occlusal("B", "A")[0]),
    "FMA": _framed("deg", "Go Me Po", lambda h: h.turn("Po Or", "Go Me")),
    "SN-MP": _framed("deg", "S N Go Me", lambda h: h.turn("S N", "Go Me")),
    "U1-SN": _framed("deg", "S N U0 U0R", lambda h: h.angle("N S", "U0R U0")),
    "IMPA": _framed("deg", "Go Me L0 L0R", lambda h: h.angle("Me Go", "L0R L0")),
    "interincisal angle": _framed("deg", "U0 U0R L0 L0R", lambda h: h.angle("U0 U0R", "L0 L0R")),
    "overjet": _framed("mm", _OCCLUSAL, lambda h: h.occlusal("L0", "U0")[0]),
    "overbite": _framed("mm", _OCCLUSAL, lambda h: h.occlusal("U0", "L0")[1]),
    "Co-A": _framed("mm", "Co A", lambda h: h.length("Co", "A")),
    "Co-Gn": _framed("mm", "Co Gn", lambda h: h.length("Co", "Gn")),
    "anterior face height": _framed("mm", "N Me", lambda h: h.length("N", "Me")),
    "upper face height": _framed("mm", "N ANS", lambda h: h.length("N", "ANS")),
    "lower face height": _framed("mm", "ANS Me", lambda h: h.length("ANS", "Me")),
    "posterior face height": _framed("mm", "S Go", lambda h: h.length("S", "Go")),
    "chin deviation": _framed("mm", "S N Me Po", lambda h: h.off_midline("Me")),
    **dict(sorted((_sided("left") | _sided("right")).items())),
}
USED = list(dict.fromkeys(name for measure in MEASURES.values() for name in paired(*measure.needs.split())))


def cephalometry(landmarks: Landmarks, where: object) -> dict[str, dict[str, Any]]:
    """Each measure's `value`, or else the landmarks that are `missing` for it, with their statuses."""
    found = {name: np.array(one.position_mm) for name, one in landmarks.items() if one.status == Status.FOUND}
    _require_sides(head := Head(found), where)
    results: dict[str, dict[str, Any]] = {}
    for title, measure in MEASURES.items():
        lacking = [name for name in paired(*measure.needs.split()) if name not in found]
        if lacking:
            missing = {name: landmarks[name].status if name in landmarks else Status.ABSENT for name in lacking}
            results[title] = {"value": None, "unit": measure.unit, "missing": missing}
            continue
        with np.errstate(invalid="ignore"):
            if not np.isfinite(value := float(measure.value(head))):
                raise InputError(f"{where}: two of {measure.needs} lie at the same place, so there is no {title}")
        results[title] = {"value": round(value, 1) + 0.0, "unit": measure.unit}
    return results


def _require_sides(head: Head, where: object) -> None:
    """With left and right exchanged, up is down, and every sign would be wrong."""
    behind, below = (next(filter(head.has, stems), None) for stems in (("Po", "Co", "S"), ("Me", "Gn", "B", "A", "U0")))
    with np.errstate(invalid="ignore"):
        if head.has("Or") and behind and below and head.turn(f"{behind} Or", f"{behind} {below}") < 0:
            raise InputError(f"{where}: the jaws lie above the orbits; are left and right exchanged?")

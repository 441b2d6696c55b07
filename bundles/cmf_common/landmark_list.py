"""Which landmarks a set of weights places: the standard 175, a subset, or a user's own."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from cmf_common.ali_names import ALI_NAMES
from cmf_common.errors import InputError
from cmf_common.landmarks import GROUPS, INDEX, MIRROR, NAMES
from cmf_common.tables import read_rows


@dataclass(frozen=True)
class Definition:
    name: str
    group: str  # which network places it
    mirror: str  # what it becomes in a mirror: its partner, or itself on the midline


@dataclass(frozen=True)
class LandmarkList:
    definitions: tuple[Definition, ...]

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, str]], where: object) -> LandmarkList:
        """A standard name needs no group or mirror; any other needs both."""
        return cls._checked([(str(where), row) for row in rows], where)

    @classmethod
    def read(cls, path: Path) -> LandmarkList:
        return cls._checked(list(read_rows(path, ["name"])), path)

    @classmethod
    def _checked(cls, rows: list[tuple[str, Mapping[str, str]]], where: object) -> LandmarkList:
        spellings = {_folded(name): name for name in (*(row["name"] for _, row in rows), *NAMES)}
        listed: dict[str, Definition] = {}
        for line, row in rows:
            definition = _define(row, spellings, line)
            if definition.name in listed:
                raise InputError(f"{line}: {definition.name!r} is listed twice")
            listed[definition.name] = definition
        for one in listed.values():
            other = listed.get(one.mirror) or _STANDARD.get(one.mirror)
            if other and (other.mirror, other.group) != (one.name, one.group):
                raise InputError(f"{where}: {one.name} and {other.name} must share a group and be each other's mirror")
        return cls(tuple(listed.values()))

    def to_rows(self) -> list[dict[str, str]]:
        return [asdict(one) for one in self.definitions]

    def names(self, group: str | None = None) -> list[str]:
        return [one.name for one in self.definitions if group in (None, one.group)]

    def mirrors(self) -> dict[str, str]:
        return {one.name: one.mirror for one in self.definitions}

    def mirror_order(self, group: str) -> list[int] | None:
        """The place of each landmark's partner in its group, or None if one has no partner there."""
        names, mirrors = self.names(group), self.mirrors()
        return [names.index(mirrors[name]) for name in names] if {mirrors[n] for n in names} <= set(names) else None

    def only(self, names: Iterable[str]) -> LandmarkList:
        kept = set(names)
        return LandmarkList(tuple(one for one in self.definitions if one.name in kept))

    def over(self, other: LandmarkList) -> LandmarkList:
        """This list, with `other`'s landmarks for each group that it has none in."""
        chosen = {group: self if self.names(group) else other for group in GROUPS}
        return LandmarkList(tuple(one for group in GROUPS for one in chosen[group].definitions if one.group == group))

    def spelling(self, name: str, where: str) -> str | None:
        """The name that `name` stands for, whatever its letter case; None for a point of ALI-CBCT's that we lack."""
        known = {_folded(one.name): one.name for one in (*self.definitions, *STANDARD.definitions)}
        if _folded(name) not in known:
            if _folded(name) in ALI_NAMES:
                return ALI_NAMES[_folded(name)]
            close = difflib.get_close_matches(_folded(name), known, 1, 0.8)
            hint = f"is {known[close[0]]} meant?" if close else "other names need a landmark list"
            raise InputError(f"{where}: {name!r} is not a landmark name; {hint}")
        return known[_folded(name)]


def _folded(name: str) -> str:
    return name.strip().casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("\N{PRIME}", "'")


def _define(row: Mapping[str, str], spellings: dict[str, str], where: str) -> Definition:
    name, group, mirror = spellings[_folded(row["name"])], row.get("group", "").lower(), row.get("mirror", "")
    mirror = spellings.get(_folded(mirror), mirror) if mirror else ""
    if standard := _STANDARD.get(name):
        if group not in ("", standard.group) or mirror not in ("", standard.mirror):
            raise InputError(f"{where}: {name} is a standard {standard.group} landmark with mirror {standard.mirror}")
        return standard
    if not re.fullmatch(r"\w[\w '().-]*", name):
        raise InputError(f"{where}: {name!r} is no name; expected letters, digits, spaces and '().-")
    if group not in GROUPS or mirror not in spellings.values():
        raise InputError(
            f"{where}: {name} is no standard landmark, so it needs a group (bone, face or tooth) and a mirror "
            "(its listed partner on the other side, or its own name on the midline)"
        )
    return Definition(name, group, mirror)


_STANDARD = {name: Definition(name, group, NAMES[MIRROR[INDEX[name]]]) for group in GROUPS for name in GROUPS[group]}
STANDARD = LandmarkList(tuple(_STANDARD.values()))

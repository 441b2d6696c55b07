"""A case's labels, gathered once for the measurements and the report."""

from functools import cached_property
from typing import Any

import numpy as np

from cmf_common.cases import Case
from cmf_common.landmarks import GROUPS, Status, positions, rows
from cmf_common.sides import Side
from cmf_common.volume import Volume
from cmfkit.measuring.canals import canals_of
from cmfkit.measuring.cephalometry import cephalometry
from cmfkit.measuring.profile import Jaw
from cmfkit.measuring.sections import Section, jaw_up, sections_along

_LOWER_CROWNS = [name for name in GROUPS["tooth"] if name[0] == "L" and name[2:3] != "R"]


class Findings:
    def __init__(self, case: Case) -> None:
        self.case, self.summary = case, case.results.summary
        self.bones, self.canal = (
            case.results.volume(name) or Volume.empty(case.grid) for name in ("bones.nii.gz", "canal.nii.gz")
        )
        self.landmarks, self.canals = case.results.landmarks() or {}, canals_of(case.results)

    @cached_property
    def mandible(self) -> Volume:
        return self.bones.piece(2)

    @cached_property
    def sections(self) -> dict[Side, list[Section]]:
        up = jaw_up(self.mandible) if self.canals else np.zeros(3)
        return {side: sections_along(canal, up) for side, canal in self.canals.items()}

    def measurements(self) -> dict[str, Any]:
        return {
            "canal": {side.name.lower(): self._canal(side) for side in Side},
            "cephalometry": cephalometry(self.landmarks, self.case.job.image),
        }

    def _canal(self, side: Side) -> dict[str, Any]:
        if not (canal := self.canals.get(side)):
            return {"length_mm": None, "missing": "the canal is absent, or not in one piece", "stations": []}
        found = self.summary.get("bones", {}).get("mandible", {}).get("status") == Status.FOUND
        crowns_mm = positions(self.landmarks)[rows(_LOWER_CROWNS)]
        jaw = Jaw(self.case.scan, self.case.field, self.mandible if found else None, crowns_mm)
        stations = {"stations": [jaw.station(canal, section) for section in self.sections[side]]}
        if canal.entry["status"] != Status.FOUND or canal.entry.get("cut_mm"):
            return {"length_mm": None, "missing": "part of the canal is uncertain or out of view"} | stations
        return {"length_mm": canal.entry["length_mm"]} | stations

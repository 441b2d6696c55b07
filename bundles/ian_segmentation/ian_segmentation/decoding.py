"""From probabilities to one canal a side, and how far each can be trusted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cmf_common.canal_path import CanalPath, PathFinder, resolution_doubts, store_canals
from cmf_common.cases import Case
from cmf_common.landmarks import INDEX, positions
from cmf_common.runner import Data
from cmf_common.sides import Side, side_by_course
from cmf_common.volume import Volume


@dataclass
class DecodeCanals:
    """A path that is short, or that runs as the other side's canal does, is dropped; a doubtful one is `uncertain`."""

    finder: PathFinder
    shortest_mm: float
    whole_above_mm: float
    sure_above: float
    foramen_within_mm: float
    sharp_below_mm: float

    def __call__(self, data: Data) -> Data:
        paths, doubts = {}, {side: [data.get("skipped", "no canal was seen")] for side in Side}
        for side, chance in zip(Side, [] if data["pred"] is None else data["pred"], strict=False):
            foramen_mm = positions(data["case"].results.landmarks() or {})[INDEX[f"MF-{side.name[0]}"]]
            placed = np.isfinite(foramen_mm).all()
            path = self.finder(Volume(chance, data["grid"]), data["allowed"], foramen_mm if placed else None)
            if path is None or path.length_mm < self.shortest_mm:
                continue
            if side_by_course(path.line_mm) not in (side, None):
                doubts[side] = ["what was seen does not run as this side's canal does; check the scan's orientation"]
                continue
            paths[side], doubts[side] = path, self._doubts(data["case"], path, side, foramen_mm)
        store_canals(data["case"], paths, doubts)
        return data

    def _doubts(self, case: Case, path: CanalPath, side: Side, foramen_mm: np.ndarray) -> list[str]:
        short_mm = np.linalg.norm(path.line_mm[0] - foramen_mm)  # NaN without the landmark
        mandible = case.results.summary.get("bones", {}).get("mandible", {})
        checks = {
            f"only {path.length_mm:.0f} mm of it was seen": path.length_mm < self.whole_above_mm,
            "the network is unsure of its course": path.evidence.mean() < self.sure_above,
            f"it ends {short_mm:.0f} mm from the mental foramen": short_mm > self.foramen_within_mm,
            "its course does not confirm its side": side_by_course(path.line_mm) is None,
            "the mandible is uncertain": mandible.get("status") == "uncertain",
        }
        return [doubt for doubt, applies in checks.items() if applies] + resolution_doubts(
            case.grid, self.sharp_below_mm
        )

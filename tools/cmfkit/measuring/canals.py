"""A stored canal as a line, with the stretches of it that cannot be trusted."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from cmf_common.errors import InputError
from cmf_common.landmarks import Status
from cmf_common.results import Results
from cmf_common.sides import Side
from cmf_common.tracings import centreline_of
from cmf_common.volume import Volume


@dataclass(frozen=True)
class Canal:
    side: Side
    mask: Volume
    line_mm: np.ndarray  # through the middle of the mask, from front to back, a point every 0.5 mm
    doubted: np.ndarray  # for each point of the line
    entry: dict[str, Any]  # of `summary.json`

    @classmethod
    def of(cls, side: Side, mask: Volume, entry: dict[str, Any]) -> Canal:
        line_mm = centreline_of(mask.points_mm(), "canal.nii.gz")
        stretches_mm = entry.get("uncertain_mm")
        doubted = np.full(len(line_mm), entry["status"] != Status.FOUND and not stretches_mm)
        for ends_mm in stretches_mm or []:
            first, last = sorted(KDTree(line_mm).query(ends_mm)[1])
            # The two lines end a little apart, so a stretch that comes near an end runs on to it.
            doubted[first * (first > 10) : last + 1 if last < len(line_mm) - 10 else None] = True
        return cls(side, mask, line_mm, doubted, entry)

    def doubted_at(self, points_mm: np.ndarray) -> np.ndarray:
        """Whether the line is in doubt where it is nearest to each of (n, 3) points."""
        return self.doubted[KDTree(self.line_mm).query(points_mm)[1]]


def canals_of(results: Results) -> dict[Side, Canal]:
    """Each side that is drawn as one line."""
    canals: dict[Side, Canal] = {}
    if labels := results.volume("canal.nii.gz"):
        labels = labels.trimmed()
        for side in Side:
            if (mask := labels.piece(side)).voxels.size:
                with suppress(InputError):  # as the paper's method may leave it, in scattered pieces
                    entry = results.summary["canal"][side.name.lower()]
                    canals[side] = Canal.of(side, mask, entry)
    return canals

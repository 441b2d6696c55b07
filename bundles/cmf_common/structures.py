"""The four structures, as every export names and colours them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cmf_common.volume import Volume, occupied_window


@dataclass(frozen=True)
class Structure:
    name: str
    stem: str  # of its files
    group: str  # in `summary.json`, and the stem of its label file
    key: str
    label: int  # in that file
    colour: tuple[int, int, int]

    def entry(self, summary: dict[str, Any]) -> dict[str, Any]:
        return summary.get(self.group, {}).get(self.key, {"status": "absent"})


# In the order of their values, from 1, in a combined label map.
STRUCTURES = (
    Structure("midface", "midface", "bones", "midface", 1, (230, 205, 130)),
    Structure("mandible", "mandible", "bones", "mandible", 2, (110, 180, 235)),
    Structure("left canal", "canal_left", "canal", "left", 1, (235, 60, 60)),
    Structure("right canal", "canal_right", "canal", "right", 2, (30, 190, 110)),
)


def combined(bones: Volume, canal: Volume) -> Volume:
    """One label map, in which the canals take the mandible's place."""
    voxels, window = bones.voxels.copy("F"), occupied_window(canal.voxels)
    np.copyto(voxels[window], canal.voxels[window] + 2, where=canal.voxels[window] > 0)
    return Volume(voxels, bones.grid)

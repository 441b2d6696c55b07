"""Left and right."""

from __future__ import annotations

from enum import IntEnum

import numpy as np


class Side(IntEnum):
    """The patient's side, with its label in `canal.nii.gz`."""

    LEFT = 1
    RIGHT = 2


def side_by_course(line_mm: np.ndarray) -> Side | None:
    """A canal runs outward as it runs backward, which tells its side without a midline. None if that is not clear."""
    if np.ptp(line_mm[:, 1]) < 15:
        return None
    slope = np.polyfit(line_mm[:, 1], line_mm[:, 0], 1)[0]
    return None if abs(slope) < 0.15 else Side.LEFT if slope > 0 else Side.RIGHT

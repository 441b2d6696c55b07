"""Left and right."""

from enum import IntEnum

import numpy as np

from cmf_common.volume import Volume, occupied_window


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


def label_sides(mask: Volume) -> Volume:
    """A mask of one or both canals as labels. A lone canal with no clear course goes by its half of the scan."""
    labels, window = Volume.empty(mask.grid), occupied_window(mask.voxels)
    points_mm = mask.points_mm()
    if not len(points_mm):
        return labels
    x_mm = points_mm[:, 0]
    midline_mm, apart_mm = x_mm.mean(), 0.0
    for _ in range(10 if np.ptp(x_mm) > 1 else 0):  # two means: one canal's halves lie about 12 mm apart, two canals 60
        means_mm = x_mm[x_mm <= midline_mm].mean(), x_mm[x_mm > midline_mm].mean()
        midline_mm, apart_mm = np.mean(means_mm), np.ptp(means_mm)
    if apart_mm > 28:
        sides = np.where(x_mm > midline_mm, Side.LEFT, Side.RIGHT)
    else:
        by_place = Side.LEFT if x_mm.mean() > mask.grid.box.centre_mm[0] else Side.RIGHT
        sides = np.array(side_by_course(points_mm) or by_place)
    labels.voxels[window][mask.voxels[window] != 0] = sides
    return labels

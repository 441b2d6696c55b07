"""Cross-sections of the jaw along a canal."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from scipy import ndimage
from scipy.spatial import ConvexHull, QhullError

from cmf_common.sides import Side
from cmf_common.tubes import arc_lengths_mm
from cmf_common.volume import Volume
from cmfkit.measuring.canals import Canal
from cmfkit.measuring.cephalometry import unit

STEP_MM, PIXEL_MM = 2.0, 0.2
OUTWARD_MM, UPWARD_MM = np.arange(-110, 111) * PIXEL_MM, np.arange(-110, 181) * PIXEL_MM
CENTRE = 110


@dataclass(frozen=True)
class Section:
    """An upright plane across the jaw, through a point of the canal's line."""

    along_mm: float  # from the canal's front end
    centre_mm: np.ndarray
    outward: np.ndarray
    up: np.ndarray
    course: np.ndarray  # of the canal there
    doubted: bool

    @property
    def points_mm(self) -> np.ndarray:
        """(outward, up, 3); the centre is at [CENTRE, CENTRE]."""
        return self.centre_mm + OUTWARD_MM[:, None, None] * self.outward + UPWARD_MM[:, None] * self.up


def jaw_up(mandible: Volume) -> np.ndarray:
    """Away from the plane that the jaw would rest on. A piece too small to rest has the scan's own vertical."""
    step = np.maximum(1, 0.8 // mandible.grid.spacing_mm).astype(int)
    sparse = mandible.voxels[:: step[0], :: step[1], :: step[2]]
    points_mm = mandible.grid.to_world(np.argwhere(sparse & ~ndimage.binary_erosion(sparse)) * step)
    try:
        hull = ConvexHull(points_mm)
    except QhullError, ValueError:
        return np.array([0.0, 0.0, 1.0])
    a, b, c = points_mm[hull.simplices].transpose(1, 0, 2)
    ups, areas = -hull.equations[:, :3], np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2
    areas *= ups[:, 2] > 0.5
    alike = ups @ ups.T > np.cos(np.radians(4))  # voxels break one face of the hull into many
    base = areas * alike[(alike @ areas).argmax()]
    return unit(base @ ups) if base.sum() > 800 else np.array([0.0, 0.0, 1.0])


def sections_along(canal: Canal, up: np.ndarray) -> list[Section]:
    arc_mm = arc_lengths_mm(canal.line_mm)
    courses = np.gradient(ndimage.gaussian_filter1d(canal.line_mm, 3, axis=0, mode="nearest"), axis=0)
    # The planes follow the jaw's curve, not each turn of the canal.
    slopes = [Polynomial.fit(arc_mm, axis, min(2, len(arc_mm) - 1)).deriv() for axis in canal.line_mm.T]
    sections = []
    for along_mm in np.arange(STEP_MM, arc_mm[-1] - 1, STEP_MM):
        at = int(np.abs(arc_mm - along_mm).argmin())
        outward = unit(np.cross([slope(along_mm) for slope in slopes], up)) * (1 if canal.side == Side.LEFT else -1)
        sections.append(Section(float(along_mm), canal.line_mm[at], outward, up, unit(courses[at]), canal.doubted[at]))
    return sections

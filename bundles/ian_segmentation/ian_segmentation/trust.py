"""The reasons why a canal is not `found`."""

from dataclasses import dataclass

import numpy as np

from cmf_common.canal_path import CanalPath, Doubts, resolution_doubts
from cmf_common.cases import Case
from cmf_common.grid import Box
from cmf_common.landmarks import INDEX, Status, positions
from cmf_common.sides import Side, side_by_course
from cmf_common.tubes import arc_lengths_mm
from cmf_common.volume import Volume

_END_MM = 4.0  # of the path at either end, where it leaves the bone and the network's probability falls


@dataclass
class CanalChecks:
    """A found canal lies inside the mandible, is seen all along, and runs from foramen to foramen or the field's edge.

    A foramen is where the bone's surface is within `opens_within_mm`, near the landmark that goes with it if that
    was placed: the mental foramen in front, and the sigmoid notch behind.
    """

    whole_above_mm: float
    sure_above: float
    weakest_above: float
    foramen_within_mm: float
    notch_within_mm: float
    opens_within_mm: float
    sharp_below_mm: float

    def __call__(self, case: Case, bones: Volume | None, path: CanalPath, side: Side) -> Doubts:
        arc_mm = arc_lengths_mm(path.line_mm)
        middle = (arc_mm > _END_MM) & (arc_mm < arc_mm[-1] - _END_MM)
        cut = path.cut_by(case.field)
        weakest = np.where(middle, path.evidence, np.inf).argmin()
        checks: Doubts = {
            f"only {path.length_mm:.0f} mm of it was seen": path.length_mm < self.whole_above_mm and not cut.any(),
            "the network is unsure of its course": path.evidence.mean() < self.sure_above,
            f"it is faint near LPS {path.line_mm[weakest].round().astype(int).tolist()}": middle
            & (path.evidence < self.weakest_above),
            "its course does not confirm its side": side_by_course(path.line_mm) is None,
        }
        if bones:
            outside = middle & (bones.nearest(path.line_mm) != 2)
            outside_mm = outside.sum() * path.length_mm / len(arc_mm)
            checks[f"{outside_mm:.0f} mm of it lies outside the mandible"] = outside & (outside_mm > 2)
            checks["the mandible is uncertain"] = case.results.summary["bones"]["mandible"]["status"] != Status.FOUND
            for end, foramen in ((0, "mental"), (-1, "mandibular")):
                short = not self.reaches(case, bones, path, side, end)
                checks[f"it does not reach the {foramen} foramen"] = short and path.near(path.line_mm[end], _END_MM)
        else:
            checks["without skull_coarse_jsd nothing confirms the mandible or the foramina"] = True
        return checks | resolution_doubts(case, path, self.sharp_below_mm)

    def reaches(self, case: Case, bones: Volume, path: CanalPath, side: Side, end: int) -> bool:
        """Whether the front (0) or back (-1) end is at its foramen or at the field's edge."""
        landmark, within_mm = ("SIG", self.notch_within_mm) if end else ("MF", self.foramen_within_mm)
        end_mm = path.line_mm[end]
        landmark_mm = positions(case.results.landmarks() or {})[INDEX[f"{landmark}-{side.name[0]}"]]
        buried = (bones.voxels[bones.grid.window(Box(end_mm, end_mm).grown(self.opens_within_mm))] == 2).all()
        far = np.linalg.norm(end_mm - landmark_mm) > within_mm  # never, without the landmark
        return bool(path.cut_by(case.field)[end] or not (buried or far))

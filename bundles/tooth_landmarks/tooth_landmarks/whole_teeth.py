"""Catches a point that the network puts on a missing tooth, where it sees little else of that tooth."""

from dataclasses import dataclass

from cmf_common.cases import Case
from cmf_common.landmark_list import LandmarkList
from cmf_common.landmarks import GROUPS, Landmark, Status
from cmf_common.pose import Pose
from cmf_common.runner import Data
from tooth_landmarks.numbering import CROWNS


@dataclass
class CheckWholeTeeth:
    """A point is absent if half of its tooth's other crown points are, and uncertain if any is.

    A midpoint belongs to both central incisors, and is found only if both their edges are. A root tip stays, as
    uncertain, if the field ends within `tooth_mm` toward the bite. Only points that the network was trained on count.
    """

    landmarks: LandmarkList
    tooth_mm: float

    def __call__(self, data: Data) -> Data:
        given, landmarks = data["landmarks"], dict(data["landmarks"])
        names = [name for name in self.landmarks.names("tooth") if name in GROUPS["tooth"]]
        for name in (name for name in names if given[name].position_mm):
            others = [given[other].status for other in names if other != name and _on_crown_of(name, other)]
            lacking = others.count(Status.ABSENT)
            if lacking and 2 * lacking >= len(others) and not self._cut_off(name, given[name], data["case"]):
                landmarks[name] = Landmark()
            elif lacking or (_is_midpoint(name) and Status.UNCERTAIN in others):
                landmarks[name] = given[name].doubted()
        return data | {"landmarks": landmarks}

    def _cut_off(self, name: str, point: Landmark, case: Case) -> bool:
        toward_bite = Pose.stored_in(case.results).axes[:, 2] * (-1 if name[0] == "U" else 1)
        return name[2:3] == "R" and bool(case.field.depth_mm(point.position_mm + toward_bite * self.tooth_mm) < 0)


def _is_midpoint(name: str) -> bool:
    return name[1] == "0"


def _on_crown_of(name: str, other: str) -> bool:
    """Whether `other` is a crown point of the tooth, or either of the teeth, that `name` is on."""
    teeth = [(name[0], "1", side) for side in "LR"] if _is_midpoint(name) else [(name[0], name[1], name[-1])]
    return CROWNS.get(other) in teeth

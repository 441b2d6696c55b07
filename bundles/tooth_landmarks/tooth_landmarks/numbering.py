"""Catches the network counting teeth wrongly, as it may beside a gap."""

import math
import re
from dataclasses import dataclass
from itertools import combinations

from cmf_common.landmarks import GROUPS, Landmark
from cmf_common.runner import Data

# Each crown point's jaw, tooth number and side.
CROWNS = {name: parts.groups() for name in GROUPS["tooth"] if (parts := re.fullmatch(r"(.)([1-7])[^R]+-(.)", name))}


@dataclass
class CheckNumbering:
    """Of two teeth's points within `apart_mm` of each other, the less likely is dropped.

    One tooth then had two names, so its neighbours' may be shifted too, and that quarter of the mouth is uncertain.
    """

    apart_mm: float

    def __call__(self, data: Data) -> Data:
        given, landmarks, doubted = data["landmarks"], dict(data["landmarks"]), set()
        placed = sorted((name for name in CROWNS if given[name].position_mm), key=lambda name: given[name].confidence)
        for weaker, stronger in combinations(placed, 2):
            (jaw, number, side), (other_jaw, other_number, other_side) = CROWNS[weaker], CROWNS[stronger]
            two_teeth = (jaw, side) == (other_jaw, other_side) and number != other_number
            if two_teeth and math.dist(given[weaker].position_mm, given[stronger].position_mm) < self.apart_mm:
                landmarks[weaker] = Landmark()
                doubted.add((jaw, side))
        for name in placed:
            if CROWNS[name][::2] in doubted:
                landmarks[name] = landmarks[name].doubted()
        return data | {"landmarks": landmarks}

import numpy as np

from cmf_common.landmarks import GROUPS, Landmark, Status
from cmfkit.chain import load_runner


def checked(**points):
    placed = {
        name.replace("_", "-"): Landmark.at(np.array(at), sure, Status.FOUND) for name, (*at, sure) in points.items()
    }
    check = load_runner("tooth_landmarks").postprocessing.transforms[2]
    landmarks = check({"landmarks": dict.fromkeys(GROUPS["tooth"], Landmark()) | placed})["landmarks"]
    return [landmarks[name].status for name in placed]


def test_a_tooth_with_two_names_keeps_the_likelier_and_its_quarter_is_doubted():
    statuses = checked(
        L4BC_L=(20, 14, 0, 0.9), L5BC_L=(21, 15, 0, 0.95), L6MBC_L=(24, 22, 0, 1), L4BC_R=(-20, 14, 0, 1)
    )
    assert statuses == ["absent", "uncertain", "uncertain", "found"]


def test_teeth_that_bite_together_and_one_tooths_cusps_may_be_close():
    statuses = checked(L4BC_L=(20, 14, 0, 0.9), L4LC_L=(18, 14, 0, 0.9), U5BC_L=(21, 15, 0, 1), L0=(20, 14, 0, 1))
    assert statuses == ["found"] * 4

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import random_grid

from cmf_common.field import FieldOfView
from cmf_common.grid import Grid
from cmf_common.landmarks import GROUPS, Landmark, Status
from cmfkit.chain import load_runner


def checked(step=2, turn_deg=(0, 0, 0), **points):
    placed = {
        name.replace("_", "-"): Landmark.at(np.array(at), sure, Status.FOUND) for name, (*at, sure) in points.items()
    }
    check = load_runner("tooth_landmarks").postprocessing.transforms[step]
    results = SimpleNamespace(summary={"head_turn_deg": turn_deg})
    case = SimpleNamespace(field=FieldOfView(Grid.centred([0, 0, 0], 100, 1.0)), results=results)
    landmarks = check({"case": case, "landmarks": dict.fromkeys(GROUPS["tooth"], Landmark()) | placed})["landmarks"]
    return [landmarks[name].status for name in placed]


def test_a_tooth_with_two_names_keeps_the_likelier_and_its_quarter_is_doubted():
    statuses = checked(
        L4BC_L=(20, 14, 0, 0.9), L5BC_L=(21, 15, 0, 0.95), L6MBC_L=(24, 22, 0, 1), L4BC_R=(-20, 14, 0, 1)
    )
    assert statuses == ["absent", "uncertain", "uncertain", "found"]


def test_teeth_that_bite_together_and_one_tooths_cusps_may_be_close():
    statuses = checked(L4BC_L=(20, 14, 0, 0.9), L4LC_L=(18, 14, 0, 0.9), U5BC_L=(21, 15, 0, 1), L0=(20, 14, 0, 1))
    assert statuses == ["found"] * 4


def test_a_point_needs_the_rest_of_its_tooth():
    def statuses(*names):
        return checked(3, **dict.fromkeys(names, (0, 0, 0, 1)))

    assert statuses("L6MBC_L", "L6MLC_L", "L6DBC_L", "L6DLC_L", "L3T_R") == ["found"] * 5
    assert statuses("L6MBC_L", "L6MLC_L", "L6DBC_L") == ["uncertain"] * 3
    assert statuses("L6MBC_L", "L6MLC_L", "L6DBC_R", "U4BC_L") == ["absent"] * 4
    assert statuses("U1E_L", "U1R_L", "U1R_R", "U0", "U0R") == ["found", "found", "absent", "absent", "absent"]
    assert statuses("U1E_L", "U1E_R", "U0") == ["found"] * 3


def test_a_root_tip_stays_if_its_crown_is_out_of_view():
    assert checked(3, U1R_L=(4, 0, -35, 1), L1R_L=(4, 0, -35, 1)) == ["uncertain", "absent"]
    assert checked(3, U1R_L=(4, 40, 0, 1)) == ["absent"]
    assert checked(3, (60, 0, 0), U1R_L=(4, 40, 0, 1)) == ["uncertain"]


@pytest.mark.parametrize("seed", range(4))
def test_a_point_is_on_a_tooth_by_its_true_distance(seed):
    grid = random_grid(np.random.default_rng(seed), 20)
    image = torch.zeros(grid.shape)
    image[ijk := tuple(size // 2 for size in grid.shape)] = 1
    decode = load_runner("tooth_landmarks").postprocessing.transforms[0]
    for distance_mm, on in ((1.4, True), (1.6, False)):
        assert decode._on_tooth({"grid": grid, "image": image}, grid.to_world(ijk) + distance_mm / 3**0.5) == on

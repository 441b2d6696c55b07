"""Two bars of bone with a tube in each, whose distances are known, in heads that are turned."""

import numpy as np
import pytest
from conftest import centres_mm
from scipy.spatial.transform import Rotation

from cmf_common.field import FieldOfView
from cmf_common.grid import Box, Grid
from cmf_common.intensity import Levels, Scan
from cmf_common.sides import Side
from cmf_common.volume import Volume
from cmfkit.measuring.canals import Canal
from cmfkit.measuring.clearance import Implant, Mask, clearance
from cmfkit.measuring.profile import Jaw
from cmfkit.measuring.sections import jaw_up, sections_along

FOUND = {"status": "found"}
TURNS = [(0, 0, 0), (20, -12, 25), (-15, 18, -20)]


class Phantom:
    """Each bar spans 18 to 30 mm from the midline and 24 mm up. Its tube of 3 mm is 22 mm out and 8 mm up."""

    def __init__(self, degrees):
        self.turn = Rotation.from_euler("xyz", degrees, degrees=True)
        self.grid = Grid.centred(self.turn.apply([0.03, 0.05, 14.07]), (210, 190, 160), 0.4)
        self.own_mm = centres_mm(self.grid) @ self.turn.as_matrix()
        x, y, z = np.moveaxis(self.own_mm, -1, 0)
        bar = (abs(abs(x) - 24) < 6) & (abs(y) < 22) & (abs(z - 12) < 12)
        tooth = (np.hypot(x - 24, y - 12) < 4) & (z > 12) & (z < 32)
        self.tubes = (np.hypot(abs(x) - 22, z - 8) < 1.5) & (abs(y) < 20)
        self.masks = {
            Side.LEFT: Volume(self.tubes & (x > 0), self.grid),
            Side.RIGHT: Volume(self.tubes & (x < 0), self.grid),
        }
        self.mandible = Volume(bar | tooth, self.grid)
        self.scan = Scan(Volume(np.where(tooth, 1500, 300 * bar).astype(np.int16), self.grid), Levels(0, 1400))

    def canals(self, **entries):
        return {side: Canal.of(side, mask, entries.get(side.name.lower(), FOUND)) for side, mask in self.masks.items()}

    def stations(self, canal, mandible=True):
        jaw = Jaw(self.scan, FieldOfView(self.grid), self.mandible if mandible else None, np.empty((0, 3)))
        return [jaw.station(canal, section) for section in sections_along(canal, jaw_up(self.mandible))]

    def implant(self, *ends_mm):
        return Implant(self.turn.apply(ends_mm), 4.0)


@pytest.fixture(scope="module", params=TURNS)
def phantom(request):
    return Phantom(request.param)


def test_the_distances_along_each_canal(phantom):
    for side, canal in phantom.canals().items():
        stations = phantom.stations(canal)
        assert stations[-1]["along_mm"] == pytest.approx(38, abs=2)
        for station in stations[1:-1]:
            expected = {"diameter_mm": 3, "buccal_mm": 6.5, "lingual_mm": 2.5, "lower_mm": 6.5}
            y_mm = phantom.turn.inv().apply(station["position_mm"])[1]
            if side == Side.LEFT and abs(y_mm - 12) < 3:
                assert station["crest_mm"] is None and "tooth" in station["missing"]
                expected["top_mm"] = 22.5
            elif side == Side.RIGHT or abs(y_mm - 12) > 5:
                expected["crest_mm"] = 14.5
            assert {name: station[name] for name in expected} == pytest.approx(expected, abs=0.55)


def test_no_number_rests_on_a_doubt(phantom):
    entry = {"status": "uncertain", "uncertain_mm": [phantom.turn.apply([[22, -5, 8], [22, 5, 8]]).tolist()]}
    canals = phantom.canals(left=entry, right={"status": "uncertain"})
    for station in phantom.stations(canals[Side.LEFT])[1:-1]:
        if abs((y_mm := abs(phantom.turn.inv().apply(station["position_mm"])[1])) - 5) > 1:
            assert (station["diameter_mm"] is None) == (station["lower_mm"] is None) == (y_mm < 5)
    assert not any(station["diameter_mm"] for station in phantom.stations(canals[Side.RIGHT]))
    without = phantom.stations(phantom.canals()[Side.LEFT], mandible=False)[5]
    assert without["diameter_mm"] and without["buccal_mm"] is None and "mandible" in without["missing"]
    near = clearance(phantom.implant([22, 0, 11], [22, 0, 22]), canals)
    assert (near["distance_mm"], near["too_close"]) == (None, True)
    far = clearance(phantom.implant([22, 0, 15], [22, 0, 24]), canals)
    assert (far["distance_mm"], far["too_close"]) == (None, None)


@pytest.mark.parametrize(
    ("ends_mm", "gap_mm"),
    [
        (([22, 0, 24], [22, 0, 12.5]), 3.0),  # its flat tip over the canal
        (([-22, 0, 10.7], [-22, 0, 22]), 1.2),
        (([28, 3, 2], [28, 3, 14]), 2.5),  # its side beside the canal
        (([27, 0, 12], [27, 0, 22]), 3.5),  # its rim, at 3 across and 4 up from the axis
        (([22, 0, 5], [22, 0, 15]), 0.0),
    ],
)
def test_an_implants_distance(phantom, ends_mm, gap_mm):
    result = clearance(phantom.implant(*ends_mm), phantom.canals())
    assert gap_mm - 0.4 <= result["distance_mm"] <= gap_mm + 0.1  # never much more than there is
    assert result["too_close"] == (gap_mm < 2) and result["side"] == ("left" if ends_mm[0][0] > 0 else "right")


@pytest.mark.parametrize(("radius_mm", "gap_mm"), [(4, 2.5), (5.5, 1.0), (12, 0.0)])
def test_a_masks_distance(phantom, radius_mm, gap_mm):
    ball = Volume(np.linalg.norm(phantom.own_mm - [-22, 0, 16], axis=-1) < radius_mm, phantom.grid)
    assert gap_mm - 0.5 <= clearance(Mask(ball), phantom.canals())["distance_mm"] <= gap_mm + 0.1


def test_an_implant_just_ahead_of_the_drawn_end_is_not_cleared(phantom):
    near, far = (clearance(phantom.implant([22, y, 2], [22, y, 14]), phantom.canals()) for y in (-25, -31))
    assert (near["distance_mm"], near["too_close"]) == (None, None)
    assert far["distance_mm"] == pytest.approx(9, abs=0.5)


def test_the_other_sides_canal_never_clears_an_implant(phantom):
    result = clearance(phantom.implant([22, 0, 5], [22, 0, 15]), {Side.RIGHT: phantom.canals()[Side.RIGHT]})
    assert result == {"distance_mm": None, "too_close": None, "side": "left", "missing": "the left canal is absent"}


def test_a_surface_beyond_the_field_gives_no_number():
    phantom = Phantom(TURNS[0])
    above = phantom.grid.window(Box(np.array([-99, -99, 3]), np.array([99, 99, 20])))
    phantom.mandible, phantom.grid = phantom.mandible.cropped(above), phantom.grid.cropped(above)
    station = phantom.stations(phantom.canals()[Side.RIGHT])[8]
    assert station["lower_mm"] is None and station["crest_mm"] is None and "out of view" in station["missing"]
    assert station["buccal_mm"] == pytest.approx(6.5, abs=0.4)

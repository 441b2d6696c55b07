"""A head built from its angles and lengths must give them back, however it is turned."""

import numpy as np
import pytest
from conftest import cmfkit
from scipy.spatial.transform import Rotation

from cmf_common.errors import InputError
from cmf_common.landmark_files import write_landmarks
from cmf_common.landmarks import Landmark, Status, paired
from cmfkit.measuring.cephalometry import MEASURES, USED, cephalometry


def toward(degrees, length):
    """(forward, up), for an angle above forward."""
    return length * np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def built_head(snb=78):
    """S-N rises by 7 degrees; the mandibular plane falls by 25 and the occlusal by 10."""
    p = {"Po": np.zeros(2), "Or": np.array([75.0, 0]), "S": np.array([20.0, 20]), "Co": np.array([10.0, -4])}
    p["N"] = p["S"] + toward(7, 70)
    p["A"], p["B"], p["ANS"] = (p["N"] + toward(187 + a, d) for a, d in ((82, 58), (snb, 98), (86, 52)))
    p["Go"] = p["Co"] + toward(-80, 56)
    p["Me"] = p["Go"] + toward(-25, 68)
    p["Gn"] = p["Co"] + toward(-48, 112)
    bite = np.array([88.0, -52])
    p["U0"], p["L0"] = (bite + sign * (toward(-10, 1.5) - toward(80, 1)) for sign in (1, -1))
    p["U6MBC"], p["L6MBC"] = (bite - toward(-10, 30) + toward(80, height) for height in (-0.5, 0.5))
    p["U0R"], p["L0R"] = p["U0"] - toward(187 + 104, 23), p["L0"] - toward(155 - 93, 21)
    half_width = {"Po": 60, "Or": 33, "Co": 50, "Go": 50, "U6MBC": 26, "L6MBC": 24}
    head = {
        name: np.array([half_width.get(stem, 0) * (-1 if name.endswith("-R") else 1), -at[0], at[1]])
        for stem, at in p.items()
        for name in paired(stem)
    }
    head["Me"][0] = 3
    cosine_rule = lambda a, b, degrees: np.sqrt(a * a + b * b - 2 * a * b * np.cos(np.radians(degrees)))  # noqa: E731
    answers = {
        **{"SNA": 82, "SNB": snb, "ANB": 82 - snb, "FMA": 25, "SN-MP": 32, "U1-SN": 104, "IMPA": 93},
        **{"interincisal angle": 360 - 104 - 93 - 32, "overjet": 3, "overbite": 2, "Co-Gn": 112, "chin deviation": 3},
        "Wits": 58 * np.cos(np.radians(279)) - 98 * np.cos(np.radians(197 + snb)),
        "Co-A": np.hypot(*(p["A"] - p["Co"])),
        "anterior face height": np.hypot(*(p["N"] - p["Me"])),
        "upper face height": 52,
        "lower face height": np.hypot(*(p["ANS"] - p["Me"])),
        "posterior face height": np.hypot(*(p["S"] - p["Go"])),
    }
    for word, aside in (("left", 47), ("right", 53)):
        body, chord = np.hypot(68, aside), np.hypot(cosine_rule(56, 68, 125), aside)
        gonial = np.degrees(np.arccos((56**2 + body**2 - chord**2) / (2 * 56 * body)))
        answers |= {f"ramus length {word}": 56, f"body length {word}": body, f"gonial angle {word}": gonial}
    return head, answers


def found(head):
    return {name: Landmark(tuple(at), 1, Status.FOUND) for name, at in head.items()}


@pytest.mark.parametrize("seed", range(6))
def test_every_measure_of_a_turned_head(seed):
    head, answers = built_head(snb=85 if seed % 2 else 78)
    turn = Rotation.random(random_state=seed) if seed else Rotation.identity()
    results = cephalometry(found({name: turn.apply(at) + 17 * seed for name, at in head.items()}), "head")
    assert set(answers) == set(MEASURES)
    assert {title: entry["value"] for title, entry in results.items()} == pytest.approx(answers, abs=0.06)


@pytest.mark.parametrize("name", USED)
def test_no_number_rests_on_a_doubted_point(name):
    head = built_head()[0]
    plain = cephalometry(found(head), "head")
    doubted = cephalometry(found(head) | {name: Landmark(tuple(head[name]), 1, Status.UNCERTAIN)}, "head")
    withheld = [title for title, entry in doubted.items() if entry["value"] is None]
    assert withheld and all(doubted[title]["missing"] == {name: "uncertain"} for title in withheld)
    assert all(doubted[title] == plain[title] for title in set(MEASURES) - set(withheld))
    assert doubted == cephalometry(found(head) | {name: Landmark((9, 9, 9), 1, Status.UNCERTAIN)}, "head")


def test_exchanged_sides_and_coinciding_points_are_refused():
    head = built_head()[0]
    with pytest.raises(InputError, match="left and right exchanged"):
        cephalometry(found({name: at * [-1, 1, 1] for name, at in head.items()}), "head")
    with pytest.raises(InputError, match="same place"):
        cephalometry(found(head | {"S": head["N"]}), "head")


def test_a_landmark_file_alone(tmp_path, capsys):
    head = found(built_head()[0])
    write_landmarks(head | {"B": Landmark(head["B"].position_mm, 0.5, Status.UNCERTAIN)}, tmp_path / "points.csv")
    assert cmfkit("measure", tmp_path / "points.csv") == 0
    assert "SNA: 82.0°\nSNB: not given; uncertain: B\n" in capsys.readouterr().out
    assert cmfkit("measure", tmp_path / "points.csv", "--checked") == 0
    assert "SNB: 78.0°" in capsys.readouterr().out

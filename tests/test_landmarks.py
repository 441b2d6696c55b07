import json

import jsonschema
import numpy as np
import pytest
import torch
from conftest import DATA, needs_data

from cmf_common.errors import InputError
from cmf_common.field import FieldOfView
from cmf_common.grid import Grid
from cmf_common.heatmaps import HeatmapDecoder
from cmf_common.landmark_checks import CheckLandmarks
from cmf_common.landmark_files import read_labelled_landmarks, read_landmarks, write_landmarks
from cmf_common.landmark_list import STANDARD
from cmf_common.landmarks import GROUPS, MIRROR, NAMES, Landmark, Status
from cmf_common.markups import write_landmark_markups
from cmf_common.shape_model import ShapeModel
from cmf_common.training.losses import HeatmapLoss
from cmfkit.bundles import BUNDLES_DIR
from cmfkit.simulator.examples import Population

SOME = {
    "N": Landmark((1.5, -2.0, 3.25), 0.5, Status.UNCERTAIN),
    "Go-L": Landmark(),
    "N'": Landmark((0, 0, 0), 1, Status.FOUND),
}


def test_the_list():
    assert {group: len(names) for group, names in GROUPS.items()} == {"bone": 66, "tooth": 68, "face": 41}
    assert len({name.lower() for name in NAMES}) == 175
    assert np.array_equal(MIRROR[MIRROR], np.arange(175))


def test_csv_round_trip(tmp_path):
    write_landmarks(SOME, tmp_path / "l.csv")
    assert read_landmarks(tmp_path / "l.csv") == SOME


def test_csv_as_a_spreadsheet_saves_it(tmp_path):
    (tmp_path / "l.csv").write_bytes("Case 7\r\n\r\nName;X;Y;Z\r\n;;;\r\n go-l ;1,5;-2;3\r\n".encode("utf-8-sig"))
    assert read_landmarks(tmp_path / "l.csv") == {"Go-L": Landmark((1.5, -2, 3), 1, Status.FOUND)}


@pytest.mark.parametrize("row", ["Gonion,1,2,3", "N,1,2", "N,1,5,2,5,3,5", "N,1,2,nan", "S,1,2,3"])
def test_bad_rows_are_named(tmp_path, row):
    (tmp_path / "l.csv").write_text(f"name,x,y,z\nS,0,0,0\n{row}\n")
    with pytest.raises(InputError, match=r"l\.csv, line 3"):
        read_landmarks(tmp_path / "l.csv")


@needs_data
def test_markups_satisfy_slicers_schema(tmp_path):
    write_landmark_markups(SOME, tmp_path / "l.mrk.json")
    markups = json.loads((tmp_path / "l.mrk.json").read_text())
    jsonschema.validate(markups, json.loads((DATA / "formats/slicer/markups-schema-v1.0.3.json").read_text()))
    assert [point["label"] for point in markups["markups"][0]["controlPoints"]] == NAMES


def test_maps_that_minimise_the_loss_decode_to_the_labelled_points():
    grid = Grid.aligned([-20, 5, 30], (16, 20, 24), 2.0)
    points_ijk = np.random.default_rng(0).uniform(4, 11, (41, 3))
    points_ijk[0] = np.nan
    labels = torch.tensor(np.column_stack([points_ijk, np.ones(41)]), dtype=torch.float32)[None]
    logits = torch.full((1, 41, 8, 10, 12), -8.0, requires_grad=True)
    optimizer = torch.optim.Adam([logits], 0.2)
    for _ in range(200):
        optimizer.zero_grad()
        HeatmapLoss()(logits, labels).backward()
        optimizer.step()
    absent, *placed = HeatmapDecoder(0.6, 0.25)(logits.detach()[0], GROUPS["face"], grid, grid).values()
    assert absent.status is Status.ABSENT and absent.position_mm is None
    np.testing.assert_allclose([point.position_mm for point in placed], grid.to_world(points_ijk[1:]), atol=0.25)


@pytest.mark.parametrize(
    "text",
    [
        "label,r,a,s,defined\nPog,-1,-2,3,1\nN,0,0,0,0",
        "Coordinate system: RAS\nname;x;y;z\npg;-1;-2;3",
        "Label,L,P,S\nPOG,1,2,3",
    ],
)
def test_csv_is_in_the_frame_that_it_declares(tmp_path, text):
    (tmp_path / "l.csv").write_text(text)
    assert read_labelled_landmarks(tmp_path / "l.csv", STANDARD) == {"Pg": Landmark((1, 2, 3), 1, Status.FOUND)}


@needs_data
def test_ali_cbcts_files_are_read_and_that_real_person_fits_the_shape_model():
    files = (DATA / "formats/slicer").glob("ali_*")
    points = {name: one.position_mm for file in files for name, one in read_labelled_landmarks(file, STANDARD).items()}
    assert {"Pg", "Fz-L", "U1E-R", "L3T-L", "RMA-L"} <= set(points) and points["RMA-L"][1] < points["RP-L"][1]
    assert all(points[name][0] > points[name[:-1] + "R"][0] for name in points if name.endswith("-L"))
    shape = ShapeModel.read(BUNDLES_DIR / "skull_coarse_jsd/models/shape.npz")
    misfits_mm = np.array([*shape.misfits_mm(points, 1.5, 12).values()])  # it knows only simulated people
    assert len(misfits_mm) == 24 and misfits_mm.max() < 12 and (misfits_mm < 5).sum() >= 22


@pytest.mark.parametrize("seed", range(4))
def test_the_shape_model_rejects_a_gross_miss_and_keeps_the_rest(seed):
    true = Population("test", {"head": 1.0})[seed].landmarks
    placed = {
        name: Landmark.at(true[name], 1, Status.FOUND)
        for name in GROUPS["bone"]
        if np.isfinite(true.get(name, np.nan)).all()
    }
    placed["Me"] = Landmark.at(true["Me"] + [0, 20, 0], 1, Status.FOUND)
    checks = CheckLandmarks(BUNDLES_DIR / "skull_coarse_jsd/models/shape.npz", 1.5, 12, 3, 6, ["bone"])
    statuses = {
        name: one.status for name, one in checks.checked(placed, FieldOfView(Grid.centred(0, 999, 1.0))).items()
    }
    assert [name for name in statuses if statuses[name] == "absent"] == ["Me"]
    assert list(statuses.values()).count("found") > len(placed) / 2


@pytest.mark.parametrize("strayed, onto", [("Ls'", "Li'"), ("Li'", "Ls'")])
def test_a_point_on_the_other_lip_is_dropped(strayed, onto):
    true = next(one for one in Population(fields={"head": 1.0}) if one.person.modelled_face).landmarks
    placed = {name: Landmark.at(true[name], 1, Status.FOUND) for name in GROUPS["face"] if np.isfinite(true[name][0])}
    checks = CheckLandmarks(BUNDLES_DIR / "skull_coarse_jsd/models/shape.npz", 1.5, 99, 3, 6, [])
    view = FieldOfView(Grid.centred(0, 999, 1.0))
    assert all(one.position_mm for one in checks.checked(placed, view).values())
    placed[strayed] = Landmark.at(true[onto], 0.8, Status.UNCERTAIN)
    assert [name for name, one in checks.checked(placed, view).items() if not one.position_mm] == [strayed]


def test_an_unsure_point_at_the_very_edge_is_taken_to_lie_beyond_it():
    checks = CheckLandmarks(BUNDLES_DIR / "skull_coarse_jsd/models/shape.npz", 1.5, 12, 3, 6, ["bone"], 2, 0.9)
    view = FieldOfView(Grid.centred(0, 100, 1.0))
    for z_mm, confidence, status in ((49, 0.8, "absent"), (49, 0.95, "uncertain"), (47, 0.8, "uncertain")):
        point = Landmark.at(np.array([0, 0, z_mm]), confidence, Status.FOUND)
        assert checks.checked({"N": point}, view)["N"].status == status

"""`cmfkit run` with the shipped weights."""

import json
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from conftest import DATA, ROOT, cmfkit, dice, needs_data, summary_of
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from cmf_common.cases import Case, Job
from cmf_common.grid import Box, Grid
from cmf_common.landmark_files import read_landmarks
from cmf_common.landmarks import GROUPS, NAMES, ON_MANDIBLE, ON_SKULL, positions, rows
from cmf_common.scans import read_volume, write_nifti
from cmf_common.sides import Side
from cmf_common.volume import Volume
from cmfkit import InputError, run
from cmfkit.chain import load_runner
from cmfkit.simulator.examples import Population
from cmfkit.simulator.export import volumes_of


def landmark_errors(first, second, group):
    offsets = positions(read_landmarks(first / "landmarks.csv")) - positions(read_landmarks(second / "landmarks.csv"))
    return np.linalg.norm(offsets[rows(GROUPS[group])], axis=1)


def test_a_simulated_head(simulated, chain_result):
    for name, least in (("bones", 0.85), ("canal", 0.6)):
        found, true = (read_volume(folder / f"{name}.nii.gz") for folder in (chain_result, simulated))
        assert found.grid.matches(true.grid) and found.voxels.dtype == np.uint8
        assert min(dice(found.voxels == label, true.voxels == label) for label in (1, 2)) > least
    assert list(read_landmarks(chain_result / "landmarks.csv")) == NAMES
    assert (landmark_errors(chain_result, simulated, "bone") < 4).sum() >= 58
    assert np.nanmedian(landmark_errors(chain_result, simulated, "tooth")) < 2


@pytest.mark.parametrize(("seed", "suffix"), [(0, ".mha"), (1, ".nrrd"), (2, ".nii")])
def test_axis_order_format_and_grey_scale_do_not_matter(simulated, chain_result, tmp_path, seed, suffix):
    rng = np.random.default_rng(seed)
    order = "".join(rng.choice(list(pair)) for pair in rng.permutation(["LR", "AP", "SI"]))
    image = sitk.DICOMOrient(sitk.ReadImage(simulated / "scan.nii.gz"), order) + 1024 * seed
    sitk.WriteImage(image, tmp_path / f"turned{suffix}")
    assert cmfkit("run", tmp_path / f"turned{suffix}", "-o", tmp_path, "--no-report") == 0
    assert max(np.nanmax(landmark_errors(tmp_path / "turned", chain_result, group)) for group in GROUPS) < 0.5
    assert read_volume(tmp_path / "turned/canal.nii.gz").grid.matches(Volume.from_itk(image).grid)
    assert same_sides(tmp_path / "turned", chain_result, 0.9)


def same_sides(first, second, least_dice):
    turned, plain = (read_volume(folder / "canal.nii.gz") for folder in (first, second))
    back = turned.resampled(plain.grid, nearest=True).voxels
    return min(dice(back == side, plain.voxels == side) for side in (1, 2)) > least_dice


def test_an_oblique_copy_gives_the_same_patient(whole_head, tmp_path):
    plain = run(whole_head / "scan.nii.gz", tmp_path, report=False).folder
    scan, turn = (
        read_volume(whole_head / "scan.nii.gz"),
        Rotation.from_euler("xyz", [9, -6, 20], degrees=True).as_matrix(),
    )
    upright = Grid.covering(
        Box.around(Volume(scan.voxels[::4, ::4, ::4] > -400, scan.grid.binned(4)).points_mm() @ turn).grown(6), 0.7
    )
    oblique = upright.moved(nibabel.affines.from_matvec(turn))
    write_nifti(scan.resampled(oblique, fill=int(scan.voxels[0, 0, 0])), tmp_path / "oblique.nii")
    assert cmfkit("run", tmp_path / "oblique.nii", "-o", tmp_path, "--no-report") == 0
    errors = np.concatenate([landmark_errors(tmp_path / "oblique", plain, group) for group in GROUPS])
    points = read_landmarks(plain / "landmarks.csv")
    found = [points[name].status == "found" for group in GROUPS.values() for name in group]
    assert errors[found].max() < 0.5  # an uncertain point can have two peaks, between which resampling tips it
    assert np.nanpercentile(errors, 95) < 0.5 and same_sides(tmp_path / "oblique", plain, 0.7)


def test_a_tracing_of_one_side_is_expanded(simulated, chain_result, tmp_path):
    shutil.copytree(chain_result, tmp_path / "scan")
    markups = json.loads((simulated / "tracing.mrk.json").read_text())
    markups["markups"] = [max(markups["markups"], key=lambda curve: curve["controlPoints"][0]["position"][0])]
    (tmp_path / "one.mrk.json").write_text(json.dumps(markups))
    assert cmfkit("run", simulated / "scan.nii.gz", "-o", tmp_path, "--tracing", tmp_path / "one.mrk.json") == 0
    found, true = (read_volume(folder / "canal.nii.gz").voxels for folder in (tmp_path / "scan", simulated))
    assert dice(found == 1, true == 1) > 0.7 and not (found == 2).any()
    assert summary_of(tmp_path / "scan")["canal"]["right"] == {"status": "absent", "reason": "this side was not traced"}


def test_a_water_phantom_gives_nothing_and_a_bad_file_fails_alone(tmp_path, capsys):
    grid = Grid.centred([0, 0, 0], 120, 1.0)
    ball = np.linalg.norm(np.indices(grid.shape) - 60, axis=0) < 50
    hu = np.where(ball, 0, -1000) + np.random.default_rng(0).normal(0, 20, grid.shape)
    write_nifti(Volume(hu.astype(np.int16), grid), tmp_path / "water.nii")
    (tmp_path / "empty.nii").touch()
    assert cmfkit("run", tmp_path / "empty.nii", tmp_path / "water.nii", "-o", tmp_path / "out") == 1
    assert "empty.nii: cannot be read" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "out").iterdir() if path.is_dir()] == ["water"]
    summary = summary_of(tmp_path / "out/water")
    assert {entry["status"] for group in ("bones", "canal") for entry in summary[group].values()} == {"absent"}
    assert summary["landmarks"]["absent"] == 175
    assert not nibabel.load(tmp_path / "out/water/bones.nii.gz").get_fdata().any()


def test_a_scan_that_is_upside_down_is_refused(simulated, tmp_path, capsys):
    scan = read_volume(simulated / "scan.nii.gz")
    write_nifti(Volume(scan.voxels[:, :, ::-1], scan.grid), tmp_path / "flipped.nii")
    assert cmfkit("run", tmp_path / "flipped.nii", "-o", tmp_path / "out") == 1
    assert "flipped.nii: the head is upside down against" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("flip", "how"), [(np.s_[:, :, ::-1], "upside down"), (np.s_[:, ::-1], "back to front")])
def test_a_field_of_the_lower_jaw_alone_is_refused_too(simulated, tmp_path, flip, how):
    scan, canal = (read_volume(simulated / f"{name}.nii.gz") for name in ("scan", "canal"))
    jaw = scan.cropped(scan.grid.window(canal.box().grown(np.array([15, 22, 6]))))
    write_nifti(Volume(jaw.voxels[flip], jaw.grid), tmp_path / "flipped.nii")
    with pytest.raises(InputError, match=f"the head is {how} against"):
        run(tmp_path / "flipped.nii")


def test_a_slight_sign_of_being_upside_down_refuses_a_jaw_but_no_image_without_bone(simulated, tmp_path):
    scan, canal = (read_volume(simulated / f"{name}.nii.gz") for name in ("scan", "canal"))
    middle_mm = canal.mask(Side.LEFT).box().centre_mm
    sector = scan.cropped(scan.grid.window(Box(middle_mm, middle_mm).grown(27)))
    write_nifti(Volume(sector.voxels[::-1, :, ::-1], sector.grid), tmp_path / "flipped.nii")
    runner = load_runner("skull_coarse_jsd")
    runner.inferer.orientation.margin = 99
    with pytest.raises(InputError, match=r"flipped\.nii: the head seems to be upside down"):
        runner.process(Case(Job(tmp_path / "flipped.nii", tmp_path / "out")))
    runner.inferer.orientation.slight_margin = -99
    write_nifti(Volume(np.random.default_rng(0).normal(0, 20, sector.grid.shape), sector.grid), tmp_path / "water.nii")
    runner.process(case := Case(Job(tmp_path / "water.nii", tmp_path / "out")))
    assert case.results.summary["bones"]["mandible"]["status"] == "absent"


@pytest.mark.parametrize("side", Side)
def test_a_field_of_a_few_teeth_gives_its_jaw_and_its_own_canal(simulated, tmp_path, side):
    scan, bones, canal = (read_volume(simulated / f"{name}.nii.gz") for name in ("scan", "bones", "canal"))
    foramen_mm = np.array(read_landmarks(simulated / "landmarks.csv")[f"MF-{side.name[0]}"].position_mm)
    window = scan.grid.window(Box(foramen_mm - [23, 8, 14], foramen_mm + np.array([23, 38, 32])))
    write_nifti(scan.cropped(window), tmp_path / "sector.nii")
    result = run(tmp_path / "sector.nii")
    assert dice(result.bones.voxels == 2, bones.voxels[window] == 2) > 0.88
    assert dice(result.canal.voxels > 0, canal.voxels[window] == side) > 0.6
    assert np.unique(result.canal.voxels).tolist() == [0, side]


def test_a_short_piece_of_canal_that_the_field_cuts_off_is_drawn_as_uncertain(simulated, tmp_path):
    scan, canal = (read_volume(simulated / f"{name}.nii.gz") for name in ("scan", "canal"))
    foramen_mm = np.array(read_landmarks(simulated / "landmarks.csv")["MF-L"].position_mm)
    window = scan.grid.window(Box(foramen_mm - [65, 35, 25], foramen_mm + np.array([15, 6, 32])))
    write_nifti(scan.cropped(window), tmp_path / "chin.nii")
    result = run(tmp_path / "chin.nii")
    assert np.ptp(canal.cropped(window).mask(Side.LEFT).points_mm(), axis=0).max() < 13
    assert dice(result.canal.voxels == Side.LEFT, canal.voxels[window] == Side.LEFT) > 0.6
    assert result.summary["canal"]["left"]["status"] == "uncertain"


@needs_data
@pytest.mark.parametrize("head", ["male", "female"])
def test_a_real_vertebra_is_no_mandible(tmp_path, head):
    scan = read_volume(path := DATA / f"scans/nlm_{head}_head.nii.gz")
    load_runner("skull_coarse_jsd").process(case := Case(Job(path, tmp_path / "whole")))
    centre_mm = np.array(case.results.landmarks()["Ba"].position_mm) + np.array([0, 12, -32])
    write_nifti(scan.cropped(scan.grid.window(Box(centre_mm, centre_mm).grown(24))), tmp_path / "spine.nii")
    summary = run(tmp_path / "spine.nii").summary
    assert summary["bones"]["mandible"]["status"] == "absent"
    assert {entry["status"] for entry in summary["canal"].values()} == {"absent"}


def test_the_demo_sample(tmp_path):
    sample = ROOT / "samples/simulated_head.nii.gz"
    assert sample.stat().st_size < 8e6
    assert cmfkit("run", sample, "-o", tmp_path, "--no-report") == 0
    summary = summary_of(tmp_path / "simulated_head")
    assert {entry["status"] for entry in summary["bones"].values()} == {"found"}
    assert all(len(canal["stations"]) > 25 for canal in summary["measurements"]["canal"].values())


@needs_data
def test_no_canal_is_bridged_into_fatty_marrow_past_its_foramen(tmp_path):
    assert cmfkit("run", DATA / "scans/nlm_male_head.nii.gz", "-o", tmp_path, "--no-report") == 0
    canal, points = read_volume(tmp_path / "nlm_male_head/canal.nii.gz"), tmp_path / "nlm_male_head/landmarks.csv"
    for side in Side:
        foramen_mm = read_landmarks(points)[f"MF-{side.name[0]}"].position_mm
        assert canal.mask(side).points_mm()[:, 2].min() == pytest.approx(foramen_mm[2], abs=4)


@needs_data
def test_a_real_head_that_was_not_trained_on(tmp_path):
    assert cmfkit("run", DATA / "scans/nlm_head", "-o", tmp_path, "--no-report") == 0
    bones, canal, scan = (read_volume(tmp_path / f"nlm_head/{name}.nii.gz") for name in ("bones", "canal", "scan"))
    assert bones.grid.matches(scan.grid)
    jaw = bones.cropped(bones.grid.window(bones.mask(2).box())).mask(2)
    sizes = np.bincount(ndimage.label(jaw.voxels)[0].ravel())[1:]
    assert sizes.max() > 0.99 * sizes.sum() and 35 < sizes.sum() * jaw.grid.voxel_mm3 / 1000 < 90
    points = positions(read_landmarks(tmp_path / "nlm_head/landmarks.csv"))
    on_bone = 0
    for label, names in ((1, ON_SKULL), (2, ON_MANDIBLE)):
        placed = points[rows(names)][np.isfinite(points[rows(names), 0])]
        on_bone += (KDTree(bones.mask(label).points_mm()[::7]).query(placed)[0] < 3).sum()
    assert on_bone >= 60
    basion, menton = points[rows(["Ba", "Me"])]
    skull = bones.mask(1).points_mm()
    assert not (
        (skull[:, 1] > basion[1] - 15) & (skull[:, 2] < basion[2] - 22) & (abs(skull[:, 0] - basion[0]) < 25)
    ).any()
    for side, sign in ((1, 1), (2, -1)):
        one = canal.cropped(canal.grid.window(canal.mask(side).box())).mask(side)
        assert ndimage.label(one.voxels, np.ones((3, 3, 3)))[1] == 1
        assert (sign * (one.points_mm()[:, 0] - menton[0]) > 10).all()
        assert np.linalg.norm(one.box().size_mm) > 45
        assert jaw.at(one.points_mm()).mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_bone_that_is_no_head_gives_nothing(tmp_path, seed):
    example = Population("test", {"head": 1.0}, no_head_share=1.0)[seed]
    write_nifti(volumes_of(example, Grid.centred([0, 0, 0], 110, 1.7))["scan"], tmp_path / "limb.nii")
    summary = run(tmp_path / "limb.nii").summary
    assert {entry["status"] for group in ("bones", "canal") for entry in summary[group].values()} == {"absent"}
    assert summary["landmarks"]["absent"] == 175


def test_the_python_api_gives_what_the_command_wrote(simulated, chain_result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for result in (run(simulated / "scan.nii.gz"), run(simulated / "scan.nii.gz", chain_result.parent, report=False)):
        assert np.array_equal(result.canal.voxels, read_volume(chain_result / "canal.nii.gz").voxels)
        assert result.landmarks == read_landmarks(chain_result / "landmarks.csv")
        assert result.summary["measurements"] == summary_of(chain_result)["measurements"]
    assert result.folder == chain_result and not list(tmp_path.iterdir())
    with pytest.raises(InputError, match=r"none\.nii: no such file"):
        run("none.nii")


def test_help_loads_no_heavy_library():
    check = "import sys, cmfkit.cli; sys.exit(bool({'torch', 'numpy', 'monai'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_scan_can_be_read_before_torch_has_loaded():
    check = "import sys, cmfkit.commands, cmf_common.jobs; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0

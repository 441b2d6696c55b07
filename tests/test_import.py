"""`cmfkit import`."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from conftest import DATA, cmfkit, needs_data
from layouts import phantom, save, save_maxillo, save_toothfairy
from monai.data import load_decathlon_datalist
from scipy import ndimage

from cmf_common.datalist import DataList, Entry, read_datalist
from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.landmark_files import read_landmarks
from cmf_common.landmark_list import LandmarkList
from cmf_common.markups import write_curves
from cmf_common.scans import read_volume
from cmf_common.training.example import NOT_MANDIBLE
from cmf_common.volume import Volume, occupied_window
from cmf_common.whole_volume import to_paper_axes
from cmfkit.datasets.alpha_shape import alpha_shape
from cmfkit.datasets.label_files import parse_given, read_masks
from cmfkit.datasets.sources import Structure
from cmfkit.datasets.splitting import stratified

CASES = [phantom(seed) for seed in range(5)]


def imported(source, *options):
    assert cmfkit("import", source, "-o", source.with_name("out"), *options) == 0
    return {entry.name: entry for entry in read_datalist(source.with_name("out")).all()}


def refusal(source, capsys, *options):
    assert cmfkit("import", source, "-o", source.with_name("out"), *options) == 1
    assert [path.name for path in source.parent.iterdir()] == [source.name]
    return capsys.readouterr().err


def same_labels(path, true):
    found = read_volume(path)
    return np.array_equal(found.resampled(true.grid, nearest=True).voxels, true.voxels)


@pytest.mark.parametrize("folders", [("SPARSE", "DENSE"), ("Dataset", "Dataset")])
def test_maxillo_and_toothfairy_1(tmp_path, folders):
    splits = {"train": ["P1"], "test": ["P2"], "synthetic": ["P3"]}
    root = save_maxillo(tmp_path / "in", {f"P{n}": CASES[n] for n in (1, 2, 3)}, splits, folders)
    (root / "splits.json").write_text(json.dumps(splits).replace("synthetic", "syntetic"))
    entries = imported(root)
    listed = json.loads((tmp_path / "out/datalist.json").read_text())
    assert [[one["name"] for one in listed[key]] for key in ("training", "test", "sparse")] == [["P1"], ["P2"], ["P3"]]
    assert load_decathlon_datalist(tmp_path / "out/datalist.json")[0]["label"] == str(entries["P1"].canal)
    canal, scan = read_volume(entries["P1"].canal), read_volume(entries["P1"].image)
    assert canal.mask(1).points_mm()[:, 0].min() > canal.mask(2).points_mm()[:, 0].max() + 30
    seen = to_paper_axes(torch.from_numpy(scan.resampled(Grid.covering(scan.grid.box, 0.3), nearest=True).voxels))
    assert np.array_equal(seen, np.load(root / folders[0] / "P1/data.npy"))  # what the authors' network saw
    assert entries["P3"].tracing and not entries["P3"].canal


@pytest.mark.parametrize(("edition", "flips"), [(2, ()), (3, [(0, 2)] * 3)])
def test_toothfairy_2_and_3_keep_their_sides_whatever_the_header(tmp_path, edition, flips):
    entry = imported(save_toothfairy(tmp_path / "in", CASES[:3], edition, flips))[f"ToothFairy{edition}F_000"]
    canal, bones = read_volume(entry.canal), read_volume(entry.bones)
    assert canal.mask(1).points_mm()[:, 0].mean() > canal.mask(2).points_mm()[:, 0].mean()
    assert bones.mask(1).points_mm()[:, 2].mean() > bones.mask(2).points_mm()[:, 2].mean()
    assert np.count_nonzero(bones.voxels == 2) == np.count_nonzero(CASES[0].bones.voxels == 2)


def test_every_problem_is_listed_by_file_and_nothing_is_written(tmp_path, capsys):
    cases = [*CASES, phantom(5), CASES[0], phantom(7), phantom(8)]
    root = save_toothfairy(tmp_path / "in", cases, flips=[(), (2,), (0,), (1,), (), (), (), (), ()])
    label = str(root / "labelsTr/ToothFairy2F_00{}.mha").format
    save(Volume(CASES[4].bones.voxels * 99, CASES[4].scan.grid), root / label(4))
    save(phantom(5, 2.0).bones, root / label(5))
    (root / label(7)).write_bytes(b"ObjectType")
    (root / "splits.json").write_text(
        json.dumps({"train": [f"ToothFairy2F_00{n}" for n in range(9)], "test": ["ToothFairy2F_008"]})
    )
    lines = refusal(root, capsys).splitlines()
    causes = [
        "upside down",
        "mirrored",
        "back to front",
        "labels 99, 198",
        "another grid",
        "same scan",
        "cannot be read",
        "two splits",
    ]
    for number, cause in enumerate(causes, 1):
        assert any(f"F_00{number}" in line and cause in line and line.startswith(str(root)) for line in lines), cause
    assert list(imported(root, "--skip-bad")) == ["ToothFairy2F_000"]


@pytest.mark.parametrize(
    "names",
    [
        ("{}/scan.nii.gz", "{}/bones.nii.gz", "{}/canal.nii.gz", "{}/tracing.mrk.json", "{}/landmarks.csv"),
        ("{}.nrrd", "{}_Bones.mha", "{}-canal.nii", "{}_tracing.mrk.json", "{}.CSV"),
        ("Images/{}_CT.mha", "bones/{}.nii", "canals/{}.nii", "tracings/{}.mrk.json", "landmarks/{}.csv"),
    ],
)
def test_plain_folders(tmp_path, names):
    scan, bones, canal, tracing, landmarks = (tmp_path / "in" / name.format("Müller 01") for name in names)
    for volume, path in ((CASES[0].scan, scan), (CASES[0].bones, bones), (CASES[0].canal, canal)):
        save(sitk.DICOMOrient(volume.to_itk(), "SRA" if path == canal else "LPS"), path)
    for path in (tracing, landmarks):
        path.parent.mkdir(exist_ok=True)
    write_curves(CASES[0].lines, tracing)
    landmarks.write_text("lmk_name;x;y;z\ngo-l;40;20;1,5\nN;0;0;0\nS;-1;-1;-1\nBa;;;\n")
    entry = imported(tmp_path / "in")["Müller 01"]
    assert same_labels(entry.bones, CASES[0].bones) and same_labels(entry.canal, CASES[0].canal) and entry.tracing
    assert {name: one.position_mm for name, one in read_landmarks(entry.landmarks).items()} == {"Go-L": (40, 20, 1.5)}
    assert read_datalist(tmp_path / "out").landmarks.names() == ["Go-L"]


def test_a_layered_cropped_slicer_segmentation(tmp_path, capsys):
    case, window = CASES[0], occupied_window(CASES[0].bones.voxels)
    layers = sitk.Compose(
        [
            Volume(voxels.astype(np.uint8), case.scan.grid).cropped(window).to_itk()
            for voxels in (case.bones.voxels == 2, case.canal.voxels > 0)
        ]
    )
    tags = {
        f"Segment{n}_{key}": value
        for n, name in enumerate(["MANDIBLE", "N. alv."])
        for key, value in (("Name", name), ("Layer", n), ("LabelValue", 1))
    }
    save(case.scan, tmp_path / "in/a.nii")
    save(layers, tmp_path / "in/a.seg.nrrd", **tags)
    assert "a.seg.nrrd: the segment 'N. alv.' is unknown" in refusal(tmp_path / "in", capsys)
    entry = imported(tmp_path / "in", "--label", "n. alv.=canal")["a"]
    assert same_labels(entry.canal, case.canal)
    bones = read_volume(entry.bones).voxels
    assert np.array_equal(bones == 2, case.bones.voxels == 2) and (bones[case.bones.voxels == 1] == NOT_MANDIBLE).all()


@needs_data
def test_slicers_own_layered_file():
    plain, layered = (DATA / f"formats/slicer/{name}.seg.nrrd" for name in ("Segmentation", "SegmentationOverlapping"))
    header = sitk.ReadImage(layered)
    given = {
        header.GetMetaData(key).lower(): Structure.IGNORE for key in header.GetMetaDataKeys() if key.endswith("_Name")
    }
    true = read_volume(plain)
    masks = read_masks(layered, None, given | parse_given(["ribs=mandible"]), true.grid)
    assert np.array_equal(masks[Structure.MANDIBLE], true.voxels == 1)


def test_values_are_never_guessed_and_labels_must_lie_on_bone(tmp_path, capsys):
    save(CASES[0].scan, tmp_path / "in/a.nii")
    save(CASES[0].bones, tmp_path / "in/a_seg.nii")
    assert "a_seg.nii: what its values mean is not known" in refusal(tmp_path / "in", capsys)
    save(Volume(np.roll(CASES[0].bones.voxels, 12, axis=0), CASES[0].scan.grid), tmp_path / "in/a_seg.nii")
    assert "the mandible does not lie on bone" in refusal(tmp_path / "in", capsys, "--label", "1=midface,2=mandible")


def test_own_landmarks_in_slicer_files(tmp_path, capsys):
    save(CASES[0].scan, tmp_path / "in/a.nii")
    rows = [f"{n},{x},-5,3,0,0,0,1,1,1,0,{name},," for n, (x, name) in enumerate([(-9, "lingula l"), (9, "Lingula R")])]
    (tmp_path / "in/a.fcsv").write_text("\n".join(["# CoordinateSystem = RAS", *rows]))
    assert "a.fcsv: 'lingula l' is not a landmark name" in refusal(tmp_path / "in", capsys)
    (tmp_path / "in/landmark_list.csv").write_text(
        "Name\tGroup\tMirror\nLingula L\tBone\tlingula r\nLingula R\tbone\tLingula L\nme"
    )
    entry, listed = imported(tmp_path / "in")["a"], read_datalist(tmp_path / "out").landmarks
    assert listed.names("bone") == ["Lingula L", "Lingula R"] and listed.mirror_order("bone") == [1, 0]
    assert read_landmarks(entry.landmarks, listed)["Lingula L"].position_mm == (9, 5, 3)


@pytest.mark.parametrize(
    "rows", ["X,bone,", "X,,X", "X,bone,Y", "Go-L,face,", "X,bone,Go-L", "N,,\nn,,", "=1+1,bone,=1+1"]
)
def test_a_landmark_list_that_could_swap_sides_is_refused(tmp_path, rows):
    (tmp_path / "list.csv").write_text(f"name,group,mirror\n{rows}\n")
    with pytest.raises(InputError, match=r"list\.csv"):
        LandmarkList.read(tmp_path / "list.csv")


def test_a_case_table_gives_the_splits_and_an_edited_list_is_checked(tmp_path):
    root = save_toothfairy(tmp_path / "in", CASES[:2])
    (root / "Cases.csv").write_text("Cohort 3\nCase;Split\ntoothfairy2f_000;Test\n\nToothFairy2F_001;train\n")
    imported(root)
    listed = json.loads((file := tmp_path / "out/datalist.json").read_text())
    assert listed["test"][0]["name"] == "ToothFairy2F_000"
    shutil.move(tmp_path / "out", tmp_path / "moved")
    assert len(read_datalist(tmp_path / "moved").all()) == 2
    (tmp_path / "moved" / file.name).write_text(json.dumps(listed | {"training": listed["test"]}))
    with pytest.raises(InputError, match="listed twice"):
        read_datalist(tmp_path / "moved")


def test_skullengines_split():
    strata = {f"case{n}": "CBCT" if n < 92 else "CT" for n in range(170)}
    splits = stratified(strata, 0)
    assert Counter(splits.values()) == {"training": 119, "validation": 17, "test": 34}
    cbct = Counter(split for name, split in splits.items() if strata[name] == "CBCT")
    assert [cbct[split] for split in ("training", "validation", "test")] == pytest.approx([64.4, 9.2, 18.4], abs=1)
    assert splits == stratified(strata, 0) != stratified(strata, 1)


def test_table_5_has_six_disjoint_test_sets():
    cases = [Entry(f"P{n}", None) for n in range(91)]
    datalist = DataList({"training": cases[:68], "validation": cases[68:76], "test": cases[76:], "sparse": []})
    splits = [datalist.table5_split(number) for number in range(1, 7)]
    assert all([len(part) for part in split.splits.values()] == [68, 8, 15, 0] for split in splits)
    assert all(set(split.all()) == set(cases) for split in splits)
    assert len({entry for split in splits for entry in split.splits["test"]}) == 90


def test_the_alpha_shape_fills_a_tube_drawn_in_every_third_slice_and_joins_no_others():
    x, y, _ = np.indices((50, 20, 40))
    tubes = (np.hypot(x - 10, y - 10) < 4.2) | (np.hypot(x - 35, y - 10) < 4.2)
    jagged = tubes * (np.arange(40) % 3 == 0)
    smooth = alpha_shape(jagged)
    assert ndimage.label(smooth)[1] == 2 and smooth[jagged].all()
    assert (smooth ^ tubes).sum() < 0.08 * tubes.sum()

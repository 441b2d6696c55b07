"""The project's own parsers on damaged files: each gives a result or an `InputError`, and nothing else."""

import json
from contextlib import suppress

import numpy as np
import pytest
import SimpleITK as sitk
from test_dicom import HEIGHTS, write_series

from cmf_common.datalist import read_datalist
from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.landmark_files import read_labelled_landmarks
from cmf_common.landmark_list import STANDARD, LandmarkList
from cmf_common.readers.dicom_series import choose_series
from cmf_common.scans import read_volume
from cmf_common.tracings import read_tracing
from cmf_common.volume import Volume

POINTS = [("N", 20, -25, -15), ("S", 30, 0, -8), ("Me", 40, 20, 10)]
MARKUP = {
    "type": "Curve",
    "coordinateSystem": "RAS",
    "controlPoints": [{"label": one[0], "position": one[1:]} for one in POINTS],
}
TEXTS = {
    "a.csv": "name,x,y,z,status\n" + "".join("{},{},{},{},found\n".format(*one) for one in POINTS),
    "a.fcsv": "# CoordinateSystem = LPS\n# columns = id,x,y,z,label\n"
    + "".join("0,{1},{2},{3},{0}\n".format(*one) for one in POINTS),
    "a.mrk.json": json.dumps({"markups": [MARKUP]}),
    "list.csv": "name,group,mirror\nMe,,\nX,bone,Y\nY,bone,X\n",
    "datalist.json": json.dumps({"format": 1, "test": [{"name": "a", "image": "."}], "landmark_list": [{"name": "N"}]}),
}
TOKENS = [b'"', b",", b";", b"\n", b"\r", b"\x00", b"\xff", b"nan", b"1e999", b"-", b"[]", b"{}", b"null", b"0", b"\\"]


def mutations(content, count, within=None):
    rng = np.random.default_rng(0)
    for _ in range(count):
        changed = bytearray(content)
        for _ in range(rng.integers(1, 4)):
            at, token = int(rng.integers(within or len(content))), TOKENS[rng.integers(len(TOKENS))]
            changed[at : at + (len(token) if within else rng.integers(6))] = (
                token if rng.random() < 0.7 else rng.bytes(len(token))
            )
        yield bytes(changed)


def outcomes(path, contents, *readers):
    """How many were read; any exception but an `InputError` fails the test."""
    read = 0
    for content in contents:
        path.write_bytes(content)
        for reader in readers:
            with suppress(InputError):
                reader(path)
                read += 1
    return read


@pytest.mark.parametrize("name", TEXTS)
def test_text_files(tmp_path, name):
    points = [
        lambda path: read_labelled_landmarks(path, STANDARD),
        lambda path: read_tracing([path], Grid.centred(0, 200, 1.0)),
    ]
    readers = {"list.csv": [LandmarkList.read], "datalist.json": [read_datalist]}.get(name, points)
    assert outcomes(tmp_path / name, [TEXTS[name].encode()], *readers) == len(readers)
    assert outcomes(tmp_path / name, mutations(TEXTS[name].encode(), 1000), *readers) < 1000 * len(readers)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "header"), [("a.nii", 352), ("a.nrrd", 300)])
def test_volume_headers(tmp_path, name, header):
    sitk.WriteImage(
        Volume(np.ones((4, 5, 6), np.int16), Grid.aligned(0, (4, 5, 6), 1.0)).to_itk(), path := tmp_path / name
    )
    assert 0 < outcomes(path, mutations(path.read_bytes(), 600, header), read_volume) < 600


@pytest.mark.filterwarnings("ignore")
def test_dicom_headers(tmp_path):
    write_series(tmp_path, HEIGHTS)
    assert (
        0
        < outcomes(
            tmp_path / "0", mutations((tmp_path / "0").read_bytes(), 400, 700), lambda _: choose_series(tmp_path, None)
        )
        < 400
    )

"""NRRD, MetaImage and GIPL, through ITK, which would quietly assume any geometry that a header leaves out."""

import gzip
import os
import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cmf_common.errors import InputError
from cmf_common.readers.headers import require_volume
from cmf_common.volume import Volume

GIPL = (".gipl", ".gipl.gz")
_SPACES = ("left-posterior-superior", "right-anterior-superior", "left-anterior-superior", "lps", "ras", "las")
_MM_PER_UNIT = {"": 1, "mm": 1, "cm": 10, "m": 1000, "um": 0.001, "micron": 0.001, "microns": 0.001}


def read_with_itk(path: Path) -> Volume:
    reader, name = sitk.ImageFileReader(), path.name.lower()
    reader.SetImageIO(
        "GiplImageIO" if name.endswith(GIPL) else "MetaImageIO" if name.endswith((".mha", ".mhd")) else "NrrdImageIO"
    )
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    require_volume(path, reader.GetSize(), reader.GetNumberOfComponents() == 1)
    scale = 1 if name.endswith(GIPL) else (_check_meta if name.endswith((".mha", ".mhd")) else _check_nrrd)(path)
    image = reader.Execute()
    volume = Volume.from_itk(image[:, :, :, *[0] * (image.GetDimension() - 3)] if image.GetDimension() > 3 else image)
    if name.endswith(GIPL) and _gipl_length(path) < 256 + volume.voxels.nbytes:  # ITK does not notice
        raise InputError(f"{path}: truncated; it holds fewer than {volume.voxels.size} voxels")
    if volume.voxels.dtype.kind not in "iuf":
        raise InputError(f"{path}: holds {volume.voxels.dtype} values; expected grey values")
    voxels = volume.voxels.astype(np.float32, copy=False) if volume.voxels.dtype.kind == "f" else volume.voxels
    return Volume(voxels, volume.grid).moved(np.diag([scale, scale, scale, 1]))


def _fields(path: Path, end: bytes) -> dict[str, str]:
    with path.open("rb") as file:
        text = re.split(end, file.read(1 << 20), maxsplit=1)[0].decode("latin-1").lower()
    return {
        key.replace(" ", ""): value.strip() for key, value in re.findall(r"^(\w[\w ]*?) *[:=](.*)$", text, re.MULTILINE)
    }


def _check_nrrd(path: Path) -> float:
    """Returns the millimetres in one of its units."""
    fields = _fields(path, rb"\n\r?\n")
    if fields.get("space") not in _SPACES:
        raise InputError(f"{path}: the header names no anatomical space, so left and right are unknown")
    if fields.get("spacedirections", "").count("(") != 3 or "nan" in fields["spacedirections"]:
        raise InputError(f"{path}: the header lacks space directions, so the voxels' size and sides are unknown")
    units = set(re.findall(r'"(.*?)"', fields.get("spaceunits", ""))) or {""}
    if len(units) > 1 or not units <= _MM_PER_UNIT.keys():
        raise InputError(f"{path}: its space units are {fields['spaceunits']}; expected mm, cm, m or um")
    return _MM_PER_UNIT[units.pop()]


def _check_meta(path: Path) -> float:
    fields = _fields(path, rb"ElementDataFile")
    if not fields.keys() & {"elementspacing", "elementsize"}:
        raise InputError(f"{path}: the header has no ElementSpacing, so the voxels' size is unknown")
    if not fields.keys() & {"transformmatrix", "orientation", "rotation"}:
        raise InputError(f"{path}: the header has no TransformMatrix, so left and right are unknown")
    return 1


def _gipl_length(path: Path) -> int:
    with gzip.open(path) if path.name.lower().endswith(".gz") else path.open("rb") as file:
        return file.seek(0, os.SEEK_END)

"""Reads and writes volumes. NIfTI's RAS becomes LPS here, and nowhere else."""

from __future__ import annotations

import os
import zlib
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from cmf_common.dicom import read_dicom
from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.volume import Volume

NIFTI = (".nii.gz", ".nii")
VOLUME_SUFFIXES = (*NIFTI, ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
_SWAP_RAS_AND_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def case_name(path: Path) -> str:
    """The file's or folder's name without the extensions of its format."""
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
    suffix = next((end for end in (*VOLUME_SUFFIXES, ".dcm", ".mrk.json", ".fcsv") if name.lower().endswith(end)), "")
    return name[: len(name) - len(suffix)] or name


def read_scan(path: Path) -> tuple[Volume, bool]:
    """The scan, and whether it had to be put on a regular grid."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir() or not path.name.lower().endswith(VOLUME_SUFFIXES):
        return read_dicom(path)
    return read_volume(path), False


def read_volume(path: Path, mapped: bool = False) -> Volume:
    """A NIfTI, NRRD or MetaImage file. With `mapped`, the voxels of a `.nii` stay on disk until they are used."""
    try:
        volume = _read_nifti(path, mapped) if path.name.lower().endswith(NIFTI) else _read_itk(path)
    except (OSError, EOFError, RuntimeError, zlib.error, ImageFileError, HeaderDataError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(f"{path}: cannot be read; it may be truncated or of another format ({cause})") from error
    if not volume.grid.voxel_mm3 > 0:
        raise InputError(f"{path}: its voxels have no size")
    if (
        not mapped
        and volume.voxels.dtype.kind == "f"
        and not np.isfinite([volume.voxels.min(), volume.voxels.max()]).all()
    ):
        raise InputError(f"{path}: holds NaN or infinite values")
    return volume


def write_nifti(volume: Volume, path: Path) -> None:
    affine = _SWAP_RAS_AND_LPS @ volume.grid.affine
    image = nibabel.Nifti1Image(volume.voxels, affine)
    image.set_sform(affine, "scanner")
    image.set_qform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.to_filename(path)


def _read_nifti(path: Path, mapped: bool) -> Volume:
    image: Any = nibabel.load(path, mmap=mapped)
    _require_3d(
        path, image.shape[:3] if set(image.shape[3:]) <= {1} else image.shape, image.get_data_dtype().kind in "iuf"
    )
    forms = [form for form, code in (image.get_sform(coded=True), image.get_qform(coded=True)) if code]
    if not forms:
        raise InputError(f"{path}: the header has neither sform nor qform, so left and right are unknown")
    if np.linalg.det(forms[0]) * np.linalg.det(forms[-1]) < 0:
        raise InputError(f"{path}: sform and qform are mirror images, so left and right are unknown")
    affine = _SWAP_RAS_AND_LPS @ forms[0]
    affine[:3] *= {"meter": 1000, "micron": 0.001}.get(image.header.get_xyzt_units()[0], 1)
    voxels = np.asarray(image.dataobj).reshape(image.shape[:3])
    dtype = np.float32 if voxels.dtype.kind == "f" else voxels.dtype.newbyteorder("=")
    return Volume(voxels.astype(dtype, copy=False), Grid(voxels.shape, affine))


def _read_itk(path: Path) -> Volume:
    image = sitk.ReadImage(path)
    _require_3d(path, image.GetSize(), image.GetNumberOfComponentsPerPixel() == 1)
    if path.suffix.lower() in (".nrrd", ".nhdr") and not image.HasMetaDataKey("NRRD_space"):
        raise InputError(f"{path}: the header names no anatomical space, so left and right are unknown")
    return Volume.from_itk(image)


def _require_3d(path: Path, shape: tuple[int, ...], grey: bool) -> None:
    if len(shape) != 3 or min(shape) < 2 or not grey:
        raise InputError(
            f"{path}: {'an' if grey else 'a colour or layered'} image of size {shape}; expected one 3D volume"
        )

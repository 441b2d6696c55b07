"""NIfTI-1 and NIfTI-2. Their RAS becomes LPS here, and nowhere else."""

import re
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.openers import ImageOpener
from nibabel.volumeutils import array_from_file

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.readers.headers import require_volume
from cmf_common.volume import Volume

SWAP_RAS_AND_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT = {1: 1000, 3: 0.001}


def read_nifti(path: Path, mapped: bool) -> Volume:
    file: Any
    with ImageOpener(str(path)) as file:
        header = _header(file.read(540), path)
        require_volume(path, header.get_data_shape(), header.get_data_dtype().kind in "iuf")
        if re.search(rb"\bTE=\d", header["descrip"].item()):
            raise InputError(f"{path}: the header gives an echo time, so this is MR; expected CT or CBCT")
        grid = Grid(header.get_data_shape()[:3], _affine(header, path))
        offset = max(header.get_data_offset(), header.single_vox_offset)
        voxels = array_from_file(grid.shape, header.get_data_dtype(), file, offset, mmap=mapped)
        if not mapped:
            file.read(1)  # gzip checks its sum at the end
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        voxels = voxels.astype(np.float32)
        voxels *= slope
        voxels += intercept
    dtype = np.float32 if voxels.dtype.kind == "f" else voxels.dtype.newbyteorder("=")
    return Volume(np.asarray(voxels).astype(dtype, copy=False), grid)


def _header(start: bytes, path: Path) -> Any:
    """Unchecked, since nibabel's check would make up a missing spacing."""
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(start):
            return kind(start[: kind.sizeof_hdr], check=False)
    raise InputError(f"{path}: cannot be read; it is empty, truncated or no NIfTI file")


def _affine(header: Any, path: Path) -> np.ndarray:
    """The sform, or else the qform. If there are both, they must describe the same patient."""
    forms = [header.get_sform()] if header["sform_code"] > 0 else []
    if header["qform_code"] > 0 and (header["pixdim"][1:4] > 0).all():
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
        forms.append(header.get_qform())
    if not forms:
        lacking = (
            "no voxel size" if header["qform_code"] > 0 else "neither sform nor qform, so left and right are unknown"
        )
        raise InputError(f"{path}: the header has {lacking}")
    first, last = forms[0][:3, :3], forms[-1][:3, :3]
    sizes = np.linalg.norm([first, last], axis=1)
    if not (np.isfinite(forms).all() and abs(np.linalg.det(first)) > 0.2 * sizes[0].prod()):
        raise InputError(f"{path}: its voxels have no size, or its axes coincide")
    if np.linalg.det(first) * np.linalg.det(last) < 0:
        raise InputError(f"{path}: sform and qform are mirror images, so left and right are unknown")
    if ((first * last).sum(axis=0) < 0.5 * sizes.prod(axis=0)).any() or not np.allclose(sizes[0], sizes[1], rtol=0.1):
        raise InputError(f"{path}: sform and qform contradict each other in direction or voxel size")
    affine = SWAP_RAS_AND_LPS @ forms[0]
    affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1)
    return affine


def write_nifti(volume: Volume, path: Path) -> None:
    """A qform cannot hold a shear, so a sheared grid gets the sform alone."""
    affine, directions = SWAP_RAS_AND_LPS @ volume.grid.affine, volume.grid.affine[:3, :3] / volume.grid.spacing_mm
    image = nibabel.Nifti1Image(volume.voxels, affine)
    image.set_qform(affine, "scanner" if np.allclose(directions.T @ directions, np.eye(3), atol=1e-3) else 0)
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.to_filename(path)

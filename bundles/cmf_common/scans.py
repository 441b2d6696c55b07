"""The one way in which the chain, the bundles and training read a scan or a label."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.spatialimages import HeaderDataError

from cmf_common.errors import InputError
from cmf_common.readers.archives import unzipped
from cmf_common.readers.dicom import read_dicom
from cmf_common.readers.itk_files import GIPL, read_with_itk
from cmf_common.readers.nifti import read_nifti
from cmf_common.readers.nifti import write_nifti as write_nifti
from cmf_common.volume import Volume

NIFTI = (".nii.gz", ".nii")
VOLUME_SUFFIXES = (*NIFTI, ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd", *GIPL)
SCAN_SUFFIXES = (*VOLUME_SUFFIXES, ".zip")


@dataclass(frozen=True)
class ScanFile:
    volume: Volume
    gaps_mm: np.ndarray | None = None  # of a series put on a regular grid: the step that each slice was taken from
    sides_assumed: bool = False


def case_name(path: Path) -> str:
    """The file's or folder's name without the extensions of its format."""
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
    ends = (*SCAN_SUFFIXES, ".dcm", ".mrk.json", ".fcsv", ".csv")
    suffix = next((end for end in ends if name.lower().endswith(end)), "")
    return name[: len(name) - len(suffix)].strip(" .") or "scan"


def read_scan(path: Path, series: str | None = None) -> ScanFile:
    """`series` chooses among those of a DICOM export, by number or UID."""
    name = path.name.lower()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_file() and name.endswith(VOLUME_SUFFIXES):
        return ScanFile(read_volume(path), sides_assumed=name.endswith(GIPL))
    with dicom_source(path) as source:
        return ScanFile(*read_dicom(source, series))


@contextmanager
def dicom_source(path: Path) -> Iterator[Path]:
    """The file or folder that holds an export's DICOM files, for as long as the block runs."""
    try:
        if path.is_file() and path.name.lower().endswith(".zip"):
            with unzipped(path) as folder:
                yield folder
        else:
            yield path.parent if path.name.lower() == "dicomdir" else path
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read ({error.strerror})") from error


def read_volume(path: Path, mapped: bool = False) -> Volume:
    """A NIfTI, NRRD, MetaImage or GIPL file. With `mapped`, a `.nii`'s voxels stay on disk until they are used."""
    try:
        volume = read_nifti(path, mapped) if path.name.lower().endswith(NIFTI) else read_with_itk(path)
    except (OSError, EOFError, RuntimeError, ValueError, KeyError, OverflowError, zlib.error, HeaderDataError) as error:
        cause = (str(error).strip().splitlines() or [""])[-1 if isinstance(error, RuntimeError) else 0]
        raise InputError(f"{path}: cannot be read; it may be truncated or of another format ({cause})") from error
    if not (np.isfinite(volume.grid.affine).all() and volume.grid.voxel_mm3 > 0):
        raise InputError(f"{path}: its voxels have no size")
    if (
        not mapped
        and volume.voxels.dtype.kind == "f"
        and not np.isfinite([volume.voxels.min(), volume.voxels.max()]).all()
    ):
        raise InputError(f"{path}: holds NaN or infinite values")
    return volume

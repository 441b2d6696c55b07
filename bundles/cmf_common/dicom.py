"""Reads one DICOM series, placing each slice by its own position."""

from __future__ import annotations

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from scipy import ndimage

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.volume import Volume

WIDEST_GAP_MM = 6.0
_GEOMETRY = ["ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"]
_TAGS = [*_GEOMETRY, "SeriesInstanceUID", "SeriesNumber", "Modality", "ImageType", "Rows", "Columns", "NumberOfFrames"]


def read_dicom(path: Path) -> tuple[Volume, bool]:
    """The series in a folder or a multi-frame file, and whether it had to be put on a regular grid."""
    headers = _only_series(path)
    if headers[0].get("Modality", "CT") in ("MR", "PT", "US", "NM"):
        raise InputError(f"{path}: the modality is {headers[0].Modality}; expected CT or CBCT")
    if len(headers) == 1:
        return _read_multiframe(Path(str(headers[0].filename))), False
    across, down = np.array(headers[0].ImageOrientationPatient, float).reshape(2, 3)
    axes = np.column_stack([across, down, np.cross(across, down)])
    headers.sort(key=lambda header: np.array(header.ImagePositionPatient, float) @ axes[:, 2])
    origins_mm = np.array([header.ImagePositionPatient for header in headers], float)
    offsets_mm = (origins_mm - origins_mm[0]) @ axes
    steps_mm = np.diff(offsets_mm[:, 2])
    if steps_mm.min() < 1e-3:
        raise InputError(f"{headers[steps_mm.argmin()].filename}: another file of the series has the same position")
    if steps_mm.max() > WIDEST_GAP_MM:
        raise InputError(
            f"{headers[steps_mm.argmax()].filename}: {steps_mm.max():.1f} mm of slices are missing after it"
        )
    with ThreadPoolExecutor(sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()) as pool:
        slices = list(pool.map(lambda header: _pixels(Path(str(header.filename)))[0], headers))
    spacing_mm = np.array([*map(float, headers[0].PixelSpacing[::-1]), steps_mm.mean()])
    even_mm = np.outer(np.arange(len(slices)), [0, 0, spacing_mm[2]])
    irregular = bool((np.abs(offsets_mm - even_mm) > 0.1 * spacing_mm).any())
    start = np.zeros(3)
    if irregular:
        spacing_mm[2] = np.median(steps_mm)
        slices, start = _regular_slices(slices, offsets_mm / spacing_mm)
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes * spacing_mm, origins_mm[0] + axes @ (start * spacing_mm)])
    voxels = np.stack(slices).T
    return Volume(voxels, Grid(voxels.shape, affine)), irregular


def _only_series(path: Path) -> list[pydicom.FileDataset]:
    series = defaultdict(list)
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        header = _header(file)
        if header and "Rows" in header and "LOCALIZER" not in header.get("ImageType", ""):
            if int(header.get("NumberOfFrames") or 1) > 1:
                series[str(file)].append(header)
            elif all(header.get(tag) for tag in _GEOMETRY):
                layout = np.array(
                    [*header.ImageOrientationPatient, *header.PixelSpacing, header.Rows, header.Columns], float
                )
                series[f"{header.get('SeriesInstanceUID')} {layout.round(2) + 0.0}"].append(header)
    stacks = [stack for stack in series.values() if len(stack) > 1 or int(stack[0].get("NumberOfFrames") or 1) > 1]
    if not stacks:
        raise InputError(
            f"{path}: not a 3D scan; expected NIfTI, NRRD, MHA, or a folder of DICOM slices with positions"
        )
    if len(stacks) > 1:
        listed = "; ".join(
            f"series {s[0].get('SeriesNumber')}, {len(s)} files such as {s[0].filename!s}" for s in stacks
        )
        raise InputError(f"{path}: holds {len(stacks)} series; give a folder with one of them: {listed}")
    return stacks[0]


def _header(file: Path) -> pydicom.FileDataset | None:
    if not file.is_file() or not pydicom.misc.is_dicom(file):
        return None
    try:
        return pydicom.dcmread(file, stop_before_pixels=True, specific_tags=_TAGS)  # type: ignore[arg-type]
    except Exception as error:  # pydicom raises a different type for each way in which a file can be cut short
        raise InputError(f"{file}: a damaged DICOM file ({error})") from error


def _decode(file: Path) -> sitk.Image:
    try:
        image = sitk.ReadImage(file, imageIO="GDCMImageIO")
    except RuntimeError as error:
        raise InputError(f"{file}: its pixels cannot be decoded; it may be truncated") from error
    if image.GetNumberOfComponentsPerPixel() != 1:
        raise InputError(f"{file}: a colour image; expected CT or CBCT")
    return image


def _pixels(file: Path) -> np.ndarray:
    """(frames, rows, columns), in 16 bits if they fit."""
    pixels = sitk.GetArrayFromImage(_decode(file))
    narrow = pixels.astype(np.int16)
    return narrow if np.array_equal(narrow, pixels) else pixels.astype(np.float32)


def _read_multiframe(file: Path) -> Volume:
    frames = pydicom.dcmread(file, stop_before_pixels=True).get("PerFrameFunctionalGroupsSequence", [])
    if not frames or not all("PlanePositionSequence" in frame for frame in frames):
        raise InputError(f"{file}: a multi-frame file without a position for each frame")
    origins_mm = np.array([frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames], float)
    volume = Volume.from_itk(_decode(file))
    affine = volume.grid.affine.copy()
    affine[:3, 2], affine[:3, 3] = (origins_mm[-1] - origins_mm[0]) / (len(frames) - 1), origins_mm[0]
    grid = Grid(volume.grid.shape, affine)
    even_mm = grid.to_world(np.outer(np.arange(len(frames)), [0, 0, 1]))
    if np.abs(even_mm - origins_mm).max() >= 0.1 * grid.spacing_mm[2]:
        raise InputError(f"{file}: its frames are unevenly spaced; export the series as one file a slice")
    return Volume(volume.voxels, grid)


def _regular_slices(slices: list[np.ndarray], offsets: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Slices at unit steps, from slices whose corners lie at `offsets` (column, row, slice), and their own corner."""
    start = np.array([*np.floor(offsets[:, :2].min(axis=0) + 0.01), 0])
    shape = np.add(slices[0].shape, np.ceil(offsets.max(axis=0) - start - 0.01)[1::-1].astype(int))
    if tuple(shape) != slices[0].shape:
        fill = min(pixels.min() for pixels in slices)
        slices = [
            ndimage.affine_transform(pixels, np.ones(2), (start - offset)[1::-1], tuple(shape), order=1, cval=fill)
            for pixels, offset in zip(slices, offsets, strict=True)
        ]
    regular = []
    for place in np.interp(np.arange(int(offsets[-1, 2] + 0.01) + 1), offsets[:, 2], np.arange(len(slices))):
        below, share = int(place + 0.01), np.float32(place - int(place + 0.01))
        mixed = slices[below] if share < 0.01 else (1 - share) * slices[below] + share * slices[below + 1]
        regular.append(mixed.astype(slices[below].dtype, copy=False))
    return regular, start

"""Stacks a DICOM series, placing each slice by its own position."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.readers.dicom_series import Slice, choose_series
from cmf_common.readers.headers import require_volume
from cmf_common.volume import Volume

WIDEST_GAP_MM = 6.0


def read_dicom(path: Path, series: str | None) -> tuple[Volume, np.ndarray | None]:
    """The series and, if it had to be put on a regular grid, the step in mm that each new slice was taken from."""
    slices = choose_series(path, series).slices
    across, down = slices[0].layout[:6].reshape(2, 3)
    axes = np.column_stack([across, down, np.cross(across, down)])
    slices.sort(key=lambda one: one.origin_mm @ axes[:, 2])
    offsets_mm = np.linalg.solve(axes, np.array([one.origin_mm - slices[0].origin_mm for one in slices]).T).T
    steps_mm = np.diff(offsets_mm[:, 2])
    if steps_mm.min() < 1e-3:
        raise InputError(f"{slices[steps_mm.argmin()].file}: another slice has the same position, as in a time series")
    if steps_mm.max() > max(WIDEST_GAP_MM, 1.5 * steps_mm.min()):
        gap = f"{steps_mm.max():.1f} mm of slices are missing after it"
        raise InputError(f"{slices[steps_mm.argmax()].file}: {gap}; at most {WIDEST_GAP_MM:g} can be bridged")
    spacing_mm, start = np.array([*slices[0].layout[6:8], steps_mm.mean()]), np.zeros(3)
    even_mm = np.outer(np.arange(len(slices)), [0, 0, spacing_mm[2]])
    if irregular := bool((np.abs(offsets_mm - even_mm) > 0.1 * spacing_mm).any()):
        spacing_mm[2] = np.median(steps_mm)
    require_volume(
        path,
        (np.ptp(offsets_mm, axis=0) / spacing_mm + [*slices[0].layout[8:], 1])
        .round()
        .clip(0, 1e9)
        .astype(int)
        .tolist(),
    )
    planes, gaps_mm = _planes(slices), None
    if irregular:
        planes, start = _regular_slices(planes, offsets_mm / spacing_mm)
        above = np.searchsorted(offsets_mm[:, 2], np.arange(len(planes)) * spacing_mm[2])
        gaps_mm = steps_mm[(above - 1).clip(0, len(steps_mm) - 1)]
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes * spacing_mm, slices[0].origin_mm + axes @ (start * spacing_mm)])
    voxels = np.stack(planes).T
    return Volume(voxels, Grid(voxels.shape, affine)), gaps_mm


def _planes(slices: list[Slice]) -> list[np.ndarray]:
    files = list(dict.fromkeys(one.file for one in slices))
    with ThreadPoolExecutor(sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()) as pool:
        frames = dict(zip(files, pool.map(read_pixels, files), strict=True))
    for one in slices:
        if frames[one.file].shape[1:] != tuple(one.layout[:7:-1]) or one.frame >= len(frames[one.file]):
            raise InputError(f"{one.file}: its pixels do not have the size that its header gives")
    return [frames[one.file][one.frame] for one in slices]


def read_pixels(file: Path) -> np.ndarray:
    """(frames, rows, columns) after the file's own rescaling, in 16 bits if they fit."""
    try:
        pixels = sitk.GetArrayFromImage(sitk.ReadImage(file, imageIO="GDCMImageIO"))
    except RuntimeError as error:
        raise InputError(f"{file}: its pixels cannot be decoded; it may be truncated") from error
    narrow = pixels.astype(np.int16)
    return narrow if np.array_equal(narrow, pixels) else pixels.astype(np.float32)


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

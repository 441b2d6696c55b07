"""OpenKBP's real CTs, whose only label is a clinical contour of the mandible."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from cmf_common.errors import InputError
from cmf_common.intensity import Levels, Scan
from cmf_common.scans import read_volume
from cmf_common.training.example import NOT_MANDIBLE, UNKNOWN
from cmf_common.training.stored import LabelledScan, spread_points
from cmf_common.volume import Volume, occupied_window


def case_files(folder: Path) -> list[tuple[Path, Path]]:
    """Each CT of the folder with its contour."""
    scans = sorted(folder.glob("*_ct.nii.gz"))
    if not scans:
        raise InputError(f"{folder}: no OpenKBP scans (*_ct.nii.gz) found")
    return [(path, path.with_name(path.name.replace("_ct.", "_mandible."))) for path in scans]


def crowns(contour: Volume) -> np.ndarray:
    """Uncontoured voxels up to 15 mm straight above the contour, where the tooth crowns that it leaves out are."""
    jaw = contour.voxels > 0
    above = np.zeros_like(jaw)
    for step in range(1, int(15 / contour.grid.spacing_mm[2]) + 1):
        above[:, :, step:] |= jaw[:, :, :-step]
    return above & ~jaw


def read_examples(folder: Path) -> list[LabelledScan]:
    return [_example(read_volume(scan), read_volume(contour), scan.name) for scan, contour in case_files(folder)]


def _example(ct: Volume, contour: Volume, name: str) -> LabelledScan:
    """Other bone may be skull, except in the neck and chest, whose sternum would otherwise pass for a mandible.

    In the face it is skull, and over the contour only teeth are unknown: a network fills any freedom on real scans.
    """
    labels = Volume(np.where(ct.voxels > 50, NOT_MANDIBLE, 0).astype(np.uint8), ct.grid)
    jaw_ijk = np.argwhere(contour.voxels)
    neck_top = jaw_ijk[:, 2].max() - int(45 / ct.grid.spacing_mm[2])
    labels.voxels[:, jaw_ijk[:, 1].max() :, : max(neck_top, 0)] = 0
    labels.voxels[:, :, : jaw_ijk[:, 2].min()] = 0
    over, (_, back, top) = crowns(contour), jaw_ijk.max(axis=0)
    if np.ptp(jaw_ijk[:, 2]) * ct.grid.spacing_mm[2] > 55:  # a whole contour, up to the condyles
        face = np.s_[:, : back - int(25 / ct.grid.spacing_mm[1]), top - int(35 / ct.grid.spacing_mm[2]) :]
        labels.voxels[face][((ct.voxels > 200) & ~over & ~ndimage.binary_dilation(contour.voxels))[face]] = 1
    labels.voxels[over & (ct.voxels > 300)] = UNKNOWN
    labels.voxels[contour.voxels > 0] = 2
    body = occupied_window(ct.voxels > -500)
    scan, labels = Scan(ct.cropped(body), Levels.of(ct.voxels, name)), labels.cropped(body)
    return LabelledScan(scan, scan.grid.box, labels, None, spread_points(labels), spread_points(None), {}, [])

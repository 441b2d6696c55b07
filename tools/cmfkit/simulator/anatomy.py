"""The library of real anatomy that simulated people are assembled from. `cmfkit templates` builds it."""

import json
from enum import IntEnum
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from skimage.segmentation import expand_labels

from cmf_common.chances import pieces
from cmf_common.landmarks import as_array
from cmf_common.scans import read_volume
from cmf_common.volume import Volume

LIBRARY_DIR = Path(__file__).with_name("library")
TISSUE_HU = np.array([-1000, -700, -400, -200, -85, 45, 160, 280, 430, 620, 850, 1150, 1500, 2000, 2900], np.float32)
SKIN_HU = -450
FULL_SKIN = 4  # a modelled face's value in a voxel that is all flesh


class Part(IntEnum):
    """The labels of a head's map."""

    SKULL = 1
    MANDIBLE = 2
    OTHER_BONE = 3
    UPPER_CROWNS = 4
    LOWER_CROWNS = 5


def tooth_id(side: str, number: int) -> int:
    """A tooth's label in an arch's map: 1 to 8 on the left ("L"), 9 to 16 on the right."""
    return number + (8 if side == "R" else 0)


@cache
def points() -> dict[str, dict[str, list]]:
    return json.loads((LIBRARY_DIR / "points.json").read_text("utf-8"))


def entries(folder: str) -> list[str]:
    return [name for name in points() if name.startswith(f"{folder}/")]


@cache
def landmarks_mm(entry: str) -> np.ndarray:
    return as_array(points()[entry])


@cache
def labels(entry: str) -> Volume:
    return read_volume(LIBRARY_DIR / f"{entry}.nii.gz")


@cache
def distance_mm(entry: str, label: int | None = None) -> Volume:
    """Signed distance to the surface of one label (or of all), negative inside."""
    source = labels(entry)
    mask = Volume(source.voxels == label if label else source.voxels > 0, source.grid)
    box = mask.box()
    assert box is not None
    mask = mask.cropped(mask.grid.window(box.grown(10)))
    padded = sitk.ConstantPad(mask.to_itk(), [4] * 3, [4] * 3)
    field = Volume.from_itk(sitk.SignedMaurerDistanceMap(padded, squaredDistance=False, useImageSpacing=True))
    # The map is zero on the outermost voxels' centres, and the surface lies half a voxel farther out.
    return Volume(ndimage.gaussian_filter(field.voxels.T, 0.7).T - float(0.4 * mask.grid.spacing_mm[0]), field.grid)


@cache
def surface_mm(entry: str, label: int | None = None) -> np.ndarray:
    """5000 points of a part's surface."""
    field = distance_mm(entry, label)
    return np.random.default_rng(0).choice(Volume(np.abs(field.voxels) < 0.2, field.grid).points_mm(), 5000)


@cache
def nearest_tooth(entry: str) -> Volume:
    arch = labels(entry)
    return Volume(expand_labels(arch.voxels.T, 12).T.astype(np.float32), arch.grid)


@cache
def tissue_hu(person: str, with_skull: bool, with_mandible: bool) -> Volume:
    """A real CT, in which bone that is not wanted has become muscle."""
    classes = labels(f"tissue/{person}")
    hu = TISSUE_HU[classes.voxels.T].T
    if not with_mandible:
        parts = labels(f"heads/{person}").resampled(classes.grid, nearest=True).voxels
        jaw = ndimage.maximum_filter(np.isin(parts, [Part.MANDIBLE, Part.LOWER_CROWNS]), 5)
        hu[(hu > 45) & (jaw & (parts != Part.SKULL) if with_skull else True)] = 45
    return Volume(ndimage.gaussian_filter(hu.T, 0.4).T, classes.grid)


@cache
def inner_tissue_hu(person: str) -> Volume:
    """A real CT without its bone, and with fat for the air around it, to lie under another face."""
    tissue = tissue_hu(person, False, False)
    numbers, sizes = pieces(ndimage.minimum_filter(tissue.voxels.T < -150, 7))
    return Volume(np.where(ndimage.maximum_filter(numbers == sizes.argmax(), 11), -50, tissue.voxels.T).T, tissue.grid)


@cache
def air_share(entry: str) -> Volume:
    """How much of each voxel lies outside a face."""
    flesh = read_volume(LIBRARY_DIR / f"{entry}.nii.gz")
    if entry.startswith("tissue/"):
        return Volume(TISSUE_HU[flesh.voxels] < SKIN_HU, flesh.grid)
    return Volume(1 - flesh.voxels / np.float32(FULL_SKIN), flesh.grid)


@cache
def jaw_labels(entry: str) -> Volume:
    """A head's map as `bones.nii.gz` labels it: teeth with their jaw, other bone as background."""
    parts = labels(entry)
    return Volume(np.array([0, 1, 2, 0, 1, 2], np.float32)[parts.voxels.T].T, parts.grid)

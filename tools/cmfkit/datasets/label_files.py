"""Label files of any kind, as one mask for each structure on the scan's grid."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.scans import read_volume
from cmf_common.volume import Volume
from cmfkit.datasets.sources import Meanings, Structure

ARRAY_SPACING_MM = 0.3
_NAMES = {
    Structure.MIDFACE: ["midface", "skull", "upper skull", "maxilla upper skull", "cranium"],
    Structure.UPPER_JAW: ["maxilla", "upper jaw", "upper jawbone", "upper teeth"],
    Structure.MANDIBLE: ["mandible", "lower jaw", "lower jawbone", "lower teeth"],
    Structure.CANAL: ["canal", "canals", "mandibular canal", "inferior alveolar canal", "ian", "nerve"],
    Structure.BACKGROUND: ["background"],
    Structure.IGNORE: ["ignore"],
}
type Masks = dict[Structure, np.ndarray]
type Given = dict[str, Structure]  # by `--label`: a value or a segment's name, in lower case


def structure_named(name: str) -> Structure | None:
    words = re.findall(r"[^\W_]+", name.lower())
    sides, rest = {"left", "right"} & set(words), " ".join(word for word in words if word not in ("left", "right"))
    structure = next((structure for structure, names in _NAMES.items() if rest in names), None)
    return Structure[sides.pop().upper()] if structure is Structure.CANAL and len(sides) == 1 else structure


def parse_given(pairs: list[str]) -> Given:
    given = {}
    for pair in (one for several in pairs for one in several.split(",")):
        key, _, name = pair.rpartition("=")
        if not key.strip() or (structure := structure_named(name)) is None:
            raise InputError(f"--label {pair}: expected a value or segment, '=', and one of: {', '.join(Structure)}")
        given[key.strip().lower()] = structure
    return given


def read_array(path: Path) -> Volume:
    """Maxillo's axes are z (head to foot), y, x. Which way x runs is not known; it is taken to run to the left."""
    try:
        voxels = np.load(path, allow_pickle=False).T
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise InputError(f"{path}: cannot be read as a numpy array; it may be truncated ({error})") from error
    if voxels.ndim != 3 or min(voxels.shape) < 2 or voxels.dtype.kind not in "biuf" or not np.isfinite(voxels).all():
        raise InputError(
            f"{path}: an array of {voxels.dtype} and shape {voxels.T.shape}; expected finite numbers in 3D"
        )
    return Volume(voxels, Grid.aligned(0, voxels.shape, ARRAY_SPACING_MM * np.array([1, 1, -1])))


def read_masks(path: Path, meanings: Meanings | None, given: Given, grid: Grid) -> Masks:
    """Every structure that the file could hold has a mask, even if it is empty."""
    if path.name.lower().endswith(".seg.nrrd"):
        layers = list(_segments(path, given))
    elif meanings := meanings or {int(key): structure for key, structure in given.items() if key.isdecimal()}:
        layers = [(read_array(path) if path.suffix == ".npy" else read_volume(path), meanings)]
    else:
        raise InputError(f"{path}: what its values mean is not known; say it, as in --label 1=mandible,2=canal")
    masks: Masks = {}
    for volume, meant in layers:
        voxels = _on_grid(volume, grid, path)
        values = set(np.unique(voxels[voxels != 0]).tolist())
        if values <= {1, 255} and meant == {1: Structure.LEFT, 2: Structure.RIGHT}:
            meant = dict.fromkeys([1, 255], Structure.CANAL)
        if strange := sorted(values - set(meant)):
            raise InputError(f"{path}: holds the unknown labels {', '.join(f'{value:g}' for value in strange[:8])}")
        for structure in set(meant.values()):
            mask = np.isin(voxels.T, [value for value in values if meant[value] is structure]).T
            masks[structure] = mask | masks.get(structure, False)
    return masks


def _segments(path: Path, given: Given) -> Iterator[tuple[Volume, Meanings]]:
    for volume, names in read_segments(path):
        meanings = {}
        for value, name in names.items():
            if (structure := given.get(name.strip().lower()) or structure_named(name)) is None:
                raise InputError(
                    f"{path}: the segment {name!r} is unknown; say what it is, as in --label '{name}=ignore'"
                )
            meanings[value] = structure
        yield volume, meanings


def read_segments(path: Path) -> Iterator[tuple[Volume, dict[int, str]]]:
    """Each layer of a Slicer segmentation, with the name of each of its values."""
    try:
        image = sitk.ReadImage(path)
        tags = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
        layers: dict[int, dict[int, str]] = {}
        for number in sorted(int(found[1]) for key in tags if (found := re.fullmatch(r"Segment(\d+)_Name", key))):
            layer = layers.setdefault(int(tags.get(f"Segment{number}_Layer", number)), {})
            layer[int(tags.get(f"Segment{number}_LabelValue", 1))] = tags[f"Segment{number}_Name"]
        if not layers or image.GetDimension() != 3 or "NRRD_space" not in tags:
            raise ValueError("no segments in an anatomical space")
        for number, names in layers.items():
            layered = image.GetNumberOfComponentsPerPixel() > 1
            yield Volume.from_itk(sitk.VectorIndexSelectionCast(image, number) if layered else image), names
    except (RuntimeError, ValueError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(f"{path}: cannot be read as a Slicer segmentation ({cause})") from error


def _on_grid(labels: Volume, grid: Grid, path: Path) -> np.ndarray:
    """The same voxels in another axis order will do and, since Slicer crops a segmentation, so will part of them."""
    if labels.grid.matches(grid):
        return labels.voxels
    steps = np.linalg.solve(grid.affine, labels.grid.affine)[:3]
    same_lattice = np.abs(steps - steps.round()).max() < 0.01 and np.abs(steps[:, :3].round()).sum() == 3
    same_field = np.allclose(labels.grid.box.corners_mm, grid.box.corners_mm, atol=0.01)
    cropped = path.name.lower().endswith(".seg.nrrd") and grid.contains(labels.points_mm()[::50]).all()
    if not (same_lattice and (same_field or cropped)):
        found, wanted = (
            f"{one.shape} of {one.spacing_mm.round(2).tolist()} mm from {one.affine[:3, 3].round(1).tolist()}"
            for one in (labels.grid, grid)
        )
        raise InputError(f"{path}: lies on another grid than its scan: {found}, against {wanted}")
    return labels.resampled(grid, nearest=True).voxels

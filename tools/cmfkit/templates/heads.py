"""Label maps of whole heads, in a frame with its origin at nasion and its axes along the midplane and Frankfort."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.morphology import isotropic_closing, isotropic_dilation
from skimage.restoration import inpaint_biharmonic
from skimage.segmentation import watershed

from cmf_common.grid import Box, Grid
from cmf_common.scans import read_volume
from cmf_common.volume import Volume
from cmfkit.simulator.anatomy import TISSUE_HU, Part

SPACING_MM = 0.7
FIELD = Box(np.array([-95.0, -35.0, -170.0]), np.array([95.0, 215.0, 125.0]))


def read_in_frame(data_dir: Path, recipe: dict[str, Any]) -> Volume:
    source = read_volume(data_dir / recipe["file"])
    frame = np.eye(4)
    frame[:3, :3] = Rotation.from_euler("xyz", recipe["turn_deg"], degrees=True).as_matrix()
    frame[:3, 3] = recipe["nasion_mm"]
    return source.moved(np.linalg.inv(frame))


def smooth_mask(source: Volume, labels: list[int], grid: Grid, level: float = 0.5) -> np.ndarray:
    """The voxels of `labels` on `grid`, without the source's staircase."""
    share = ndimage.gaussian_filter(np.isin(source.voxels, labels).astype(np.float32), 0.55)
    return Volume(share, source.grid).resampled(grid).voxels > level


def filled(mask: np.ndarray, radius_mm: float) -> np.ndarray:
    """Bone with its marrow spaces and tooth sockets closed."""
    return ndimage.binary_fill_holes(isotropic_closing(mask, radius_mm / SPACING_MM) | mask)


def parts_from_labels(source: Volume, recipe: dict[str, Any]) -> Volume:
    grid = Grid.covering(source.grid.box.within(FIELD), SPACING_MM)
    parts = np.zeros(grid.shape, np.uint8)
    for name, labels in recipe["labels"].items():
        parts[smooth_mask(source, labels, grid, level=0.42)] = Part[name.upper()]
    for jaw, teeth in ((Part.SKULL, Part.UPPER_CROWNS), (Part.MANDIBLE, Part.LOWER_CROWNS)):
        roots = (parts == teeth) & isotropic_closing(parts == jaw, 5 / SPACING_MM)
        parts[roots] = jaw
    parts[filled(parts == Part.MANDIBLE, 2.5) & (parts == 0)] = Part.MANDIBLE
    return Volume(parts, grid)


def parts_from_ct(source: Volume, recipe: dict[str, Any]) -> Volume:
    """Threshold a CT, and divide the bone by a watershed from the recipe's boxes."""
    grid = Grid.covering(source.grid.box.within(FIELD), SPACING_MM)
    hu = source.resampled(grid, fill=-1000).voxels
    ridges = (ndimage.white_tophat(hu.clip(0), 5) > 150) & (hu > 160)
    bone = ((hu > 230) | ridges) & _under_skin(hu) | _sinus_walls(Volume(hu, grid), recipe["sinuses_mm"])
    for low, high, level_hu in recipe.get("streak_boxes_mm", []):
        window = grid.window(Box(np.array(low), np.array(high)))
        bone[window] &= ndimage.binary_opening(hu[window] > level_hu, iterations=2, border_value=1)
    markers = np.zeros(grid.shape, np.uint8)
    for name, boxes in recipe["seed_boxes_mm"].items():
        for low, high in boxes:
            markers[grid.window(Box(np.array(low), np.array(high)))] = Part[name.upper()]
    parts = watershed(-hu, markers * (bone & (hu > 300)), mask=bone).astype(np.uint8)
    for part, radius_mm in ((Part.MANDIBLE, 3.0), (Part.OTHER_BONE, 2.0), (Part.SKULL, 1.1)):
        parts[filled(parts == part, radius_mm) & (parts == 0) & (hu > -150)] = part
    crowns = parts[grid.window(Box(*np.array(recipe["crowns_box_mm"])))]
    crowns[crowns == Part.SKULL], crowns[crowns == Part.MANDIBLE] = Part.UPPER_CROWNS, Part.LOWER_CROWNS
    return Volume(parts, grid)


def close_front_wall(parts: Volume, foramen_mm: np.ndarray) -> None:
    """Span a hole in the sinus's front wall, under the infraorbital foramen, with a smooth sheet of bone."""
    part = parts.voxels[parts.grid.window(Box(foramen_mm - [16, 14, 22], foramen_mm + np.array([16, 22, 6])))]
    wall = part == Part.SKULL
    seen, depth = wall.any(axis=1), wall.argmax(axis=1).astype(float)
    hole = ndimage.binary_fill_holes(isotropic_closing(seen, 6) | seen) & ~seen
    depth = inpaint_biharmonic(depth, ~seen | ndimage.binary_dilation(hole, iterations=2))
    behind = np.arange(part.shape[1])[:, None] - depth[:, None]
    part[ndimage.binary_dilation(hole, iterations=2)[:, None] & (np.abs(behind - 1) < 1.4) & (part == 0)] = Part.SKULL


def close_marrow(parts: Volume) -> None:
    """A published map leaves small spaces in the skull open. Painted, they would teach that marrow is no bone."""
    parts.voxels[isotropic_closing(parts.voxels == Part.SKULL, 2.5 / SPACING_MM) & (parts.voxels == 0)] = Part.SKULL


def tissue_classes(source: Volume) -> Volume:
    """Each 1 mm voxel's nearest class of `TISSUE_HU`."""
    smooth = Volume(ndimage.gaussian_filter(source.voxels, 0.4), source.grid)
    hu = smooth.resampled(Grid.covering(source.grid.box.within(FIELD), 1.0), fill=-1000)
    return Volume(np.digitize(hu.voxels, (TISSUE_HU[1:] + TISSUE_HU[:-1]) / 2).astype(np.uint8), hu.grid)


def _under_skin(hu: np.ndarray) -> np.ndarray:
    """Leaves out the marker tubes that are glued to the skin of these heads."""
    body = ndimage.binary_fill_holes(isotropic_closing(np.pad(hu > -400, 10), 8))[10:-10, 10:-10, 10:-10]
    return ~isotropic_dilation(~body, 3.0 / SPACING_MM)


def _sinus_walls(hu: Volume, seeds_mm: list[list[float]]) -> np.ndarray:
    """The maxillary sinuses' walls, which are too thin to reach the threshold at 1 mm."""
    air = hu.voxels < -350
    cavities = ndimage.label(ndimage.binary_opening(air, iterations=3))[0]
    seeds_ijk = hu.grid.to_index(seeds_mm).round().astype(int)
    sinuses = ndimage.binary_dilation(np.isin(cavities, cavities[tuple(seeds_ijk.T)]), iterations=4, mask=air)
    return isotropic_dilation(sinuses, 1.8) & ~air

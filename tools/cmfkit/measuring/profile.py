"""The canal's diameter, and its distances to the jaw's surfaces, in one section."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from cmf_common.field import FieldOfView
from cmf_common.intensity import Scan
from cmf_common.volume import Volume
from cmfkit.measuring.canals import Canal
from cmfkit.measuring.sections import CENTRE, PIXEL_MM, Section

DISTANCES = ("diameter_mm", "crest_mm", "top_mm", "buccal_mm", "lingual_mm", "lower_mm")
_STEEPEST = np.sin(np.radians(35))  # a canal that climbs more steeply is in the ramus, which has no crest
_CAP_MM = 7.0  # about a crown's height: in bone there is marrow within it, and in a tooth none
_MARROW_BELOW, _MARROW_SHARE, _METAL_ABOVE = 0.6, 0.15, 1.8


@dataclass(frozen=True)
class Jaw:
    """What the distances are taken in. `crowns_mm` are the lower teeth's landmarks, however uncertain."""

    scan: Scan
    view: FieldOfView
    mandible: Volume | None  # None unless found
    crowns_mm: np.ndarray

    def station(self, canal: Canal, section: Section) -> dict[str, Any]:
        """Distances run from the canal's wall. Each that is None has its reason in `missing`."""
        values, missing = ({}, ["this stretch is uncertain"]) if section.doubted else self._measured(canal, section)
        place = {"along_mm": section.along_mm, "position_mm": section.centre_mm.round(1).tolist()}
        numbers = {name: round(float(values[name]), 1) + 0.0 if name in values else None for name in DISTANCES}
        return place | numbers | ({"missing": "; ".join(dict.fromkeys(missing))} if missing else {})

    def _measured(self, canal: Canal, section: Section) -> tuple[dict[str, float], list[str]]:
        points_mm = section.points_mm
        lumen = _piece_at_centre(inside(canal.mask, points_mm))
        unseen = np.zeros(lumen.shape, bool)
        if self.view.depth_mm(points_mm[np.ix_([0, -1], [0, -1])]).min() < 1:  # the field is convex
            unseen = ndimage.binary_dilation(self.view.depth_mm(points_mm) < 0.5)
        facing = abs(np.cross(section.outward, section.up) @ section.course)
        if not lumen.any() or facing < 0.4 or (lumen & unseen).any():
            return {}, ["the section does not cross the whole canal here"]
        values = {"diameter_mm": 2 * PIXEL_MM * np.sqrt(lumen.sum() * facing / np.pi)}
        if self.mandible is None:
            return values, ["the mandible is uncertain"]
        bone, missing = ndimage.binary_fill_holes(_piece_at_centre(inside(self.mandible, points_mm) | lumen)), []
        unseen[[0, -1]], unseen[:, [0, -1]] = True, True
        for name, way in (("buccal_mm", np.s_[CENTRE:, CENTRE]), ("lingual_mm", np.s_[CENTRE::-1, CENTRE])):
            if not (leaves := bone[way].argmin()) or unseen[way][leaves]:
                missing.append("a surface is out of view")
            else:
                values[name] = (leaves - lumen[way].argmin()) * PIXEL_MM
        if abs(section.course @ section.up) > _STEEPEST:
            return values, [*missing, "the ramus has no crest or lower border here"]
        rows, walls = (np.flatnonzero(part.any(axis=0))[[0, -1]] for part in (bone, lumen))
        upper = "top_mm" if self._is_tooth(points_mm, bone, rows[1]) else "crest_mm"
        for name, row, wall in zip(("lower_mm", upper), rows, walls, strict=True):
            if (bone[:, row] & unseen[:, row]).any():
                missing.append("a surface is out of view")
            else:
                values[name] = abs(row - wall) * PIXEL_MM
        return values, missing + ["a tooth, or bone as dense, hides the crest"] * ("top_mm" in values)

    def _is_tooth(self, points_mm: np.ndarray, bone: np.ndarray, top: int) -> bool:
        """Teeth are labelled with their jaw, and a crown taken for the crest would promise bone that is not there."""
        cap = bone & (np.arange(bone.shape[1]) > top - _CAP_MM / PIXEL_MM)
        core, levels = cap & ndimage.binary_erosion(bone, iterations=4), self.scan.levels
        values = self.scan.volume.at(points_mm[core if core.any() else cap])
        density = (values - levels.soft) / (levels.bone - levels.soft)
        has_marrow = np.mean(density < _MARROW_BELOW) > _MARROW_SHARE and density.max() < _METAL_ABOVE
        tip_mm = points_mm[bone[:, top], top].mean(axis=0)
        return bool(not has_marrow or (np.linalg.norm(self.crowns_mm - tip_mm, axis=1) < _CAP_MM).any())


def inside(mask: Volume, points_mm: np.ndarray) -> np.ndarray:
    """Whether each of a section's (x, y, 3) points is in the mask, interpolated."""

    def sampled(at_mm: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(mask.voxels, mask.grid.to_index(at_mm).T, np.float32, 1, "grid-constant").T

    result, touched = np.zeros(points_mm.shape[:2], bool), sampled(points_mm[::3, ::3]) > 0
    for window in ndimage.find_objects(touched.astype(int)):  # every third pixel shows where it can be at all
        near = tuple(slice(max(3 * part.start - 3, 0), 3 * part.stop + 1) for part in window)
        result[near] = sampled(points_mm[near]) > 0.5
    return result


def _piece_at_centre(mask: np.ndarray) -> np.ndarray:
    numbers = ndimage.label(mask)[0]
    return mask & (numbers == numbers[CENTRE, CENTRE])

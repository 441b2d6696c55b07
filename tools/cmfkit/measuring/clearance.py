"""The least distance from a planned implant, or from a mask, to the canals."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.spatial import KDTree

from cmf_common.sides import Side
from cmf_common.volume import Volume
from cmfkit.exports.meshes import voxel_surface
from cmfkit.measuring.canals import Canal

SAFE_MM = 2.0
_MAY_STRAY_MM = 5.0  # how much nearer than drawn an uncertain stretch, or an end, is taken to come
_END_MM = 2.0
_OWN_SIDE_MM = 20.0  # the other side's canal cannot be nearer than one that is this near


class Solid(Protocol):
    def distances_mm(self, points_mm: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Implant:
    """A cylinder with flat ends."""

    ends_mm: np.ndarray
    diameter_mm: float

    def distances_mm(self, points_mm: np.ndarray) -> np.ndarray:
        axis, offsets_mm = self.ends_mm[1] - self.ends_mm[0], points_mm - self.ends_mm.mean(axis=0)
        length_mm = np.linalg.norm(axis)
        beyond_mm = np.abs(offsets_mm @ axis) / length_mm - length_mm / 2
        beside_mm = np.linalg.norm(np.cross(offsets_mm, axis), axis=1) / length_mm - self.diameter_mm / 2
        return np.hypot(beyond_mm.clip(0), beside_mm.clip(0))


@dataclass(frozen=True)
class Mask:
    mask: Volume

    @cached_property
    def _surface(self) -> KDTree:
        return KDTree(voxel_surface(self.mask).vertices_mm)

    def distances_mm(self, points_mm: np.ndarray) -> np.ndarray:
        within = self.mask.grid.contains(points_mm) & self.mask.nearest(points_mm)
        return self._surface.query(points_mm)[0] * ~within


def clearance(solid: Solid, canals: Mapping[Side, Canal]) -> dict[str, Any]:
    """`distance_mm` is rounded down. `too_close` is None, not False, whenever that is not known."""
    if not canals:
        return {"distance_mm": None, "too_close": None, "missing": "no canal is drawn"}
    gaps = {side: _gaps_mm(solid, canal) for side, canal in canals.items()}
    side = min(gaps, key=lambda side: gaps[side][0])
    least_mm, doubted_mm = gaps[side][0], min(doubted_mm for _, doubted_mm in gaps.values())
    result = {"distance_mm": None, "too_close": True if least_mm < SAFE_MM else None, "side": side.name.lower()}
    if len(canals) == 1 and least_mm > _OWN_SIDE_MM:
        other = Side(3 - side).name.lower()
        return result | {"side": other, "missing": f"the {other} canal is absent"}
    if doubted_mm < least_mm + _MAY_STRAY_MM:
        return result | {"missing": "a stretch of the canal near it is uncertain or out of view"}
    end_mm = solid.distances_mm(canals[side].line_mm[[0, -1]]).min()
    if least_mm >= SAFE_MM and end_mm < min(SAFE_MM + _MAY_STRAY_MM, least_mm + _END_MM):
        return result | {"missing": "it is nearest to the canal's drawn end, and the canal may run on"}
    return result | {"distance_mm": float(np.floor(least_mm * 10) / 10), "too_close": least_mm < SAFE_MM}


def _gaps_mm(solid: Solid, canal: Canal) -> tuple[float, float]:
    """To the canal, and to its nearest part that is in doubt."""
    points_mm = np.vstack([voxel_surface(canal.mask).vertices_mm, canal.mask.points_mm()])
    doubted = canal.doubted_at(points_mm)
    for end_mm in canal.entry.get("cut_mm", []):
        doubted |= np.linalg.norm(points_mm - end_mm, axis=1) < 3
    distances_mm = solid.distances_mm(points_mm)
    return float(distances_mm.min()), float(distances_mm[doubted].min(initial=np.inf))

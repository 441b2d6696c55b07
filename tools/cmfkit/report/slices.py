"""Flat cuts: the three planes, and the sections along a canal."""

from typing import Any

import numpy as np

from cmf_common.grid import Box
from cmf_common.sides import Side
from cmfkit.measuring.canals import Canal
from cmfkit.measuring.findings import Findings
from cmfkit.measuring.profile import inside
from cmfkit.measuring.sections import PIXEL_MM, Section
from cmfkit.report.pictures import UNCERTAIN, Picture, as_grey, densities
from cmfkit.report.tables import describe_station

# The LPS axes that run right and up in each picture, with their signs, and the words at its edges.
_PLANES = {
    "Axial": ((0, 1), (1, -1), ("R", "L")),
    "Coronal": ((0, 2), (1, 1), ("R", "L")),
    "Sagittal": ((1, 2), (1, 1), ("front", "back")),
}


def three_planes(findings: Findings) -> list[Picture]:
    """Through the middle of the canals, or else of the bones, or else of the scan."""
    box = (findings.bones.box() or findings.case.grid.box).grown(8).within(findings.case.grid.box)
    middles_mm = [canal.line_mm[len(canal.line_mm) // 2] for canal in findings.canals.values()]
    centre_mm = np.mean(middles_mm, axis=0) if middles_mm else box.centre_mm
    return [_plane(findings, name, box, centre_mm) for name in _PLANES]


def _plane(findings: Findings, name: str, box: Box, centre_mm: np.ndarray) -> Picture:
    (axes, signs, sides), pixel_mm = _PLANES[name], float(box.size_mm.max()) / 560
    right_mm, up_mm = (
        np.arange(box.low_mm[axis], box.high_mm[axis] + pixel_mm, pixel_mm)[::sign]
        for axis, sign in zip(axes, signs, strict=True)
    )
    points_mm = np.tile(centre_mm, (len(right_mm), len(up_mm), 1))
    points_mm[..., axes[0]], points_mm[..., axes[1]] = right_mm[:, None], up_mm
    bones, canal = (labels.nearest(points_mm.reshape(-1, 3)) for labels in (findings.bones, findings.canal))
    labels = np.where(canal, canal + 2, bones).reshape(points_mm.shape[:2]) * findings.case.grid.contains(points_mm)
    return Picture(name, sides, pixel_mm, as_grey(densities(findings.case.scan, points_mm)), labels)


def cross_sections(findings: Findings, side: Side) -> list[Picture]:
    stations = findings.summary["measurements"]["canal"][side.name.lower()]["stations"]
    pairs = zip(findings.sections[side], stations, strict=True)
    return [_section(findings, findings.canals[side], section, station) for section, station in pairs]


def _section(findings: Findings, canal: Canal, section: Section, station: dict[str, Any]) -> Picture:
    """Seen from the front, as the coronal plane is."""
    way, letter = (1 if canal.side == Side.LEFT else -1), canal.side.name[0]
    points_mm = section.points_mm[::way]
    own = UNCERTAIN if section.doubted else canal.side + 2
    labels = np.where(inside(canal.mask, points_mm), own, 2 * inside(findings.mandible, points_mm))
    left, right = ("lingual", f"{letter} buccal")[::way]
    grey = as_grey(densities(findings.case.scan, points_mm))
    return Picture(describe_station(station), (left, right), PIXEL_MM, grey, labels)

"""A lateral cephalogram made from the scan: parallel rays, so without a radiograph's magnification."""

import numpy as np
from scipy import ndimage

from cmf_common.grid import Grid
from cmfkit.measuring.cephalometry import FRAME, USED, Head
from cmfkit.measuring.findings import Findings
from cmfkit.report.pictures import Picture, as_grey, marks_of

_PIXEL_MM = 0.6


def cephalogram(findings: Findings) -> Picture | None:
    """The face looks to the right. The head is levelled to Frankfort if its four points were placed at all."""
    if not findings.bones.voxels.any():
        return None
    placed_mm = {name: np.array(one.position_mm) for name, one in findings.landmarks.items() if one.position_mm}
    levelled = Head(placed_mm).has(FRAME)
    turn = np.eye(4)
    turn[:3, :3] = Head(placed_mm).axes if levelled else np.diag([1, -1, 1])
    scan, bones = findings.case.scan, findings.bones.moved(turn).box()
    volume = scan.volume.binned_toward(_PIXEL_MM).moved(turn)
    assert bones
    box = bones.grown(20).within(volume.grid.box)
    spacing_mm = np.array([1.5, _PIXEL_MM, _PIXEL_MM])
    grid = Grid.centred(box.centre_mm, np.ceil(box.size_mm / spacing_mm + 1), spacing_mm)
    span = scan.levels.bone - scan.levels.soft
    greys = volume.resampled(grid, scan.levels.soft - span, as_float=True).voxels
    densities = ((plane - scan.levels.soft) / span for plane in greys.T)
    shadow = np.sqrt([(one.clip(0.1, 1.6) - 0.1 + 0.06 * (one > -0.25)).sum(axis=1) for one in densities]).T
    shadow += 1.5 * (shadow - ndimage.gaussian_filter(shadow, 4))
    corner_mm = turn[:3, :3].T @ (grid.to_world([0, -0.5, grid.shape[2] - 0.5]))
    marks = marks_of(findings.landmarks, USED, corner_mm, turn[1:3, :3], named=True)
    caption = "Seen from the right, " + ("levelled to the placed Po and Or." if levelled else "as it was scanned.")
    grey = as_grey(shadow, 0, float(np.percentile(shadow, 99.8)))
    return Picture(caption, ("back", "front"), _PIXEL_MM, grey, marks=marks)

"""The jaw unrolled along its arch."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.graph import MCP_Geometric

from cmf_common.chances import pieces
from cmf_common.grid import Grid
from cmf_common.tubes import evenly
from cmf_common.volume import Volume
from cmfkit.measuring.findings import Findings
from cmfkit.report.pictures import UNCERTAIN, Picture, as_grey, densities

_PIXEL_MM = 0.25
_DEPTHS_MM = np.arange(-9, 9.1, 1.0)


def fit_arch(mandible: Volume) -> np.ndarray | None:
    """(n, 3) points from the patient's right to left, along the ridge where the jaw is tallest."""
    if not mandible.voxels.any():
        return None
    grid = Grid.covering(mandible.grid.box.grown(2), 1.0)
    height = ndimage.gaussian_filter(mandible.resampled(grid, nearest=True).voxels.sum(axis=2, dtype=float), 1.5)
    numbers, sizes = pieces(height[..., None] > 1)
    body = numbers[..., 0] == sizes.argmax()
    if sizes.max() < 100:
        return None
    ends = [np.unravel_index(np.where(body, height, 0).argmax(), body.shape)]
    for _ in range(2):  # each end is the farthest place from the last
        ends.append(_farthest(body & (height > 0.15 * height.max()), body, ends[-1]))
    search = MCP_Geometric(np.where(body, 1 / (1 + height), -1))
    search.find_costs([ends[1]], [ends[2]])
    path_ij = np.array(search.traceback(ends[2]), float)
    if len(path_ij) < 15:
        return None
    # Mirrored through its ends, the path runs straight on there, and smoothing leaves 10 mm of that.
    longer = np.pad(path_ij, ((34, 34), (0, 0)), "reflect", reflect_type="odd")
    smooth = ndimage.gaussian_filter1d(longer, 7, axis=0)[24:-24]
    arch_mm = evenly(grid.to_world(np.column_stack([smooth, np.zeros(len(smooth))])), _PIXEL_MM)
    return arch_mm if arch_mm[0, 0] < arch_mm[-1, 0] else arch_mm[::-1]


def _farthest(among: np.ndarray, body: np.ndarray, start: tuple) -> tuple:
    steps = MCP_Geometric(np.where(body, 1.0, -1.0)).find_costs([start])[0]
    return np.unravel_index(np.where(among, steps, -1).argmax(), body.shape)


def panorama(findings: Findings) -> Picture | None:
    if (arch_mm := fit_arch(findings.mandible)) is None:
        return None
    jaw, field = findings.mandible.grid.box, findings.case.grid.box
    top_mm = min(max(jaw.high_mm[2] + 6, jaw.low_mm[2] + 80), field.high_mm[2])
    heights_mm = np.arange(max(jaw.low_mm[2] - 6, field.low_mm[2]), top_mm, _PIXEL_MM)
    across = np.cross(np.gradient(arch_mm, axis=0) / _PIXEL_MM, [0, 0, 1])
    sheet_mm = arch_mm[:, None] * [1, 1, 0] + heights_mm[:, None] * [0, 0, 1]
    weights = np.exp(-0.5 * (_DEPTHS_MM / 4.5) ** 2)
    mean = np.zeros(sheet_mm.shape[:2])
    for depth_mm, weight in zip(_DEPTHS_MM, weights / weights.sum(), strict=True):
        mean += weight * densities(findings.case.scan, sheet_mm + depth_mm * across[:, None]).clip(-0.1, 1.6)
    grey = as_grey(mean, -0.1, float(np.percentile(mean, 99.5)))
    caption = "An 18 mm slab along the fitted arch. The scale holds on the arch itself."
    return Picture(caption, ("R", "L"), _PIXEL_MM, grey, _canal_shadows(findings, arch_mm, heights_mm))


def _canal_shadows(findings: Findings, arch_mm: np.ndarray, heights_mm: np.ndarray) -> np.ndarray:
    labels = np.zeros((len(arch_mm), len(heights_mm)), np.uint8)
    for side, canal in findings.canals.items():
        fine = Grid.covering(canal.mask.grid.box.grown(1), _PIXEL_MM)
        points_mm = Volume(canal.mask.resampled(fine, as_float=True).voxels > 0.5, fine).points_mm()
        columns = KDTree(arch_mm[:, :2]).query(points_mm[:, :2])[1]
        rows = ((points_mm[:, 2] - heights_mm[0]) / _PIXEL_MM).round().astype(int).clip(0, len(heights_mm) - 1)
        labels[columns, rows] = np.where(canal.doubted_at(points_mm), UNCERTAIN, side + 2)
    return ndimage.grey_closing(labels, 3)

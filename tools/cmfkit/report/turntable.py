"""Shaded views of the labels from all around. They are pictures, so they print and need no graphics card."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cmf_common.grid import Box, Grid
from cmf_common.landmarks import GROUPS
from cmf_common.volume import Volume
from cmfkit.measuring.findings import Findings
from cmfkit.report.pictures import COLOURS, UNCERTAIN, Picture, marks_of

_TURNS_DEG = range(-180, 180, 30)  # toward the patient's left
_PIXELS = 480


@dataclass(frozen=True)
class Surface:
    points_mm: np.ndarray
    normals: np.ndarray
    labels: np.ndarray
    spacing_mm: float

    @classmethod
    def of(cls, labels: Volume, box: Box, spacing_mm: float) -> Surface:
        grid = Grid.covering(box.grown(3 * spacing_mm), spacing_mm)
        voxels = labels.resampled(grid, nearest=True).voxels.T
        solid = np.minimum(voxels, 1) * np.uint8(255)
        blurred = ndimage.uniform_filter(ndimage.uniform_filter(solid, 3), 3)
        kji = np.argwhere((ndimage.minimum_filter(solid, 3) < solid)[1:-1, 1:-1, 1:-1]) + 1
        falls = [
            blurred[tuple((kji - step).T)].astype(np.float32) - blurred[tuple((kji + step).T)]
            for step in np.eye(3, dtype=int)[::-1]
        ]
        normals = np.column_stack(falls) / np.linalg.norm(falls, axis=0).clip(1e-6)[:, None]
        return cls(grid.to_world(kji[:, ::-1]).astype(np.float32), normals, voxels[tuple(kji.T)], spacing_mm)

    def paint(self, pixels: np.ndarray, axes: np.ndarray, corner_mm: np.ndarray, pixel_mm: float) -> None:
        """`axes` run right, up and toward the viewer, from the bottom left `corner_mm`."""
        right, up, near = (axes @ (self.points_mm - corner_mm).T) / pixel_mm
        order, size = near.argsort(), pixels.shape[:2]
        nearest = np.full(size, -1)
        cells = (np.clip(part[order].astype(int), 0, side - 1) for part, side in zip((right, up), size, strict=True))
        np.maximum.at(nearest, tuple(cells), np.arange(len(order)))
        nearest = ndimage.maximum_filter(nearest, int(np.ceil(self.spacing_mm / pixel_mm)))
        seen = order[nearest[nearest >= 0]]
        light = 0.3 + 0.7 * np.abs(self.normals[seen] @ ([-0.2, 0.3, 0.93] @ axes))
        pixels[nearest >= 0] = COLOURS[self.labels[seen]] * light[:, None]


def turntable(findings: Findings) -> list[Picture]:
    """Canals and landmarks are drawn through the bone."""
    if not (box := findings.bones.box()):
        return []
    size_mm = np.array([box.size_mm[:2].max() * 1.1 + 40, box.size_mm[2] + 24])  # with room for the face's points
    pixel_mm = float(size_mm.max()) / _PIXELS
    surfaces = [Surface.of(findings.bones, box, 1.6 * pixel_mm)]
    for side, canal in findings.canals.items():
        tube = Surface.of(canal.mask, canal.mask.grid.box, pixel_mm)
        labels = np.where(canal.doubted_at(tube.points_mm), UNCERTAIN, side + 2)
        surfaces.append(Surface(tube.points_mm, tube.normals, labels, pixel_mm))
    return [_view(findings, surfaces, box, size_mm, turn_deg) for turn_deg in _TURNS_DEG]


def _view(findings: Findings, surfaces: list[Surface], box: Box, size_mm: np.ndarray, turn_deg: int) -> Picture:
    cos, sin, pixel_mm = np.cos(np.radians(turn_deg)), np.sin(np.radians(turn_deg)), float(size_mm.max()) / _PIXELS
    axes = np.array([[cos, sin, 0], [0, 0, 1], [sin, -cos, 0]], np.float32)
    pixels = np.zeros((*np.round(size_mm / pixel_mm).astype(int), 3), np.uint8)
    corner_mm = (box.centre_mm - size_mm / 2 @ axes[:2]).astype(np.float32)
    for surface in surfaces:
        surface.paint(pixels, axes, corner_mm, pixel_mm)
    names = GROUPS["bone"] + GROUPS["tooth"] + GROUPS["face"]
    marks = marks_of(findings.landmarks, names, corner_mm + size_mm[1] * axes[1], axes[:2])
    left, right = ("R", "L")[:: int(np.sign(cos))] if abs(cos) > 0.1 else ("front", "back")[:: int(np.sign(sin))]
    side = "left" if turn_deg > 0 else "right"
    caption = {0: "From the front", -180: "From behind"}.get(turn_deg, f"From {abs(turn_deg)}° to the patient's {side}")
    return Picture(caption, (left, right), pixel_mm, pixels, marks=marks)

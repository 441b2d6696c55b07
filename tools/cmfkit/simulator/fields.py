"""Where a scanner's field of view lies, and its shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cmf_common.grid import Box, Grid
from cmf_common.landmarks import paired, rows


@dataclass(frozen=True)
class Cylinder:
    """The one in `box` with its axis along z. It is lower at its rim than on its axis by the share `cone`."""

    box: Box
    cone: float = 0.0

    def holds(self, points_mm: np.ndarray) -> np.ndarray:
        x, y, z = self.box.relative(points_mm).T
        return self._within(x * x + y * y, z)

    def mask(self, grid: Grid, device: torch.device) -> torch.Tensor:
        return self._within(*self.places(grid, device))

    def places(self, grid: Grid, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        """Each voxel's squared distance from the axis and its height, both 1 at the edge. `grid` is along LPS."""
        lines = self.box.relative(grid.to_world(np.arange(max(grid.shape))[:, None].repeat(3, axis=1)))
        x, y, z = (
            torch.tensor(lines[:size, n], dtype=torch.float32, device=device) for n, size in enumerate(grid.shape)
        )
        return (x * x)[:, None, None] + (y * y)[:, None], z

    def _within(self, radius_squared: Any, z: Any) -> Any:
        return (radius_squared <= 1) & (abs(z) <= 1 - self.cone * radius_squared**0.5)


def draw_field(kind: str, landmarks_mm: np.ndarray, rng: np.random.Generator) -> Box:
    """A `head` CT, or a CBCT of the `face`, both `jaws` or one, a `small` half of a jaw, or a few teeth's `sector`.

    A field `elsewhere` is about as small as a sector, and away from the teeth.
    """
    if kind == "sector":
        return field_around(_on_the_arch(landmarks_mm, rng), rng, (19, 32))
    if kind == "elsewhere":
        return field_around(_off_the_arch(landmarks_mm, rng), rng, (19, 45))
    pns, b, foramen, ramus = landmarks_mm[rows(["PNS", "B", *(n for n in paired("MF", "RMA") if n[-1] == "L")])]
    if kind == "small":
        centre_mm = (foramen + ramus) / 2
        centre_mm[0] = centre_mm[0] if rng.random() < 0.5 else 2 * b[0] - centre_mm[0]
        width_mm, height_mm = rng.uniform(50, 100), rng.uniform(45, 80)
    elif kind == "mandible":
        centre_mm, width_mm, height_mm = b + np.array([0, 38, 8]), rng.uniform(85, 140), rng.uniform(45, 65)
    elif kind == "maxilla":
        centre_mm, width_mm, height_mm = pns + np.array([0, -15, 18]), rng.uniform(80, 170), rng.uniform(45, 80)
    else:
        centre_mm, (width_mm, height_mm) = {
            "head": (pns + np.array([0, 25, 15]), rng.uniform([230, 190], [300, 300])),
            "face": (pns + np.array([0, 8, -5]), rng.uniform([150, 110], [220, 190])),
            "jaws": ((pns + b) / 2 + [0, 12, -3], rng.uniform([100, 55], [165, 105])),
        }[kind]
    centre_mm, half_mm = centre_mm + rng.normal(0, [4, 7, 8]), np.array([width_mm, width_mm, height_mm]) / 2
    return Box(centre_mm - half_mm, centre_mm + half_mm)


def field_around(centre_mm: np.ndarray, rng: np.random.Generator, halves_mm: tuple[float, float]) -> Box:
    """Its radius and half its height are each drawn from that range."""
    half_mm = rng.uniform(*halves_mm, 2)[[0, 0, 1]]
    return Box(centre_mm - half_mm, centre_mm + half_mm)


def _on_the_arch(landmarks_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Anywhere from the incisors to the third molar; one time in four of the upper jaw."""
    side = rng.choice(["L", "R"])
    pns, b, foramen, ramus = landmarks_mm[rows(["PNS", "B", f"MF-{side}", f"RMA-{side}"])]
    start, end = (b, foramen) if rng.random() < 0.3 else (foramen, ramus)
    centre_mm = start + (end - start) * rng.random() + rng.normal(0, 4, 3)
    centre_mm[2] = pns[2] - rng.uniform(0, 15) if rng.random() < 0.25 else centre_mm[2] + rng.uniform(-5, 10)
    return centre_mm


def _off_the_arch(landmarks_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Half the time on the spine, whose vertebrae look most like a piece of jaw; else at a joint or on the vault."""
    basion, *joints = landmarks_mm[rows(["Ba", "Co-L", "Co-R"])]
    if rng.random() < 0.5:
        return basion + rng.normal([0, 10, -40], [12, 10, 20])
    return rng.choice(joints) + rng.normal(0, 10, 3) if rng.random() < 0.4 else basion + rng.normal([0, 10, 60], 40)

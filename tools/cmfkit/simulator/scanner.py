"""What a CT or CBCT scanner does to the ideal image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from cmf_common.grid import Box
from cmf_common.landmarks import paired, rows
from cmfkit.simulator.canvas import Canvas

PADDING_HU = -1200.0


@dataclass(frozen=True)
class Scanner:
    field: Box  # the box around a cylinder with its axis along z
    blur_mm: np.ndarray
    sharpening: float
    noise_hu: float
    shading_hu: float

    @classmethod
    def draw(cls, rng: np.random.Generator, field: Box, thickest_mm: float) -> Scanner:
        """A scanner whose slices are at most `thickest_mm`."""
        blur_mm = np.full(3, rng.uniform(0.15, 0.5))
        if rng.random() < 0.35:
            blur_mm = np.maximum(
                blur_mm, 0.42 * rng.uniform(0.3, 1) * thickest_mm * np.array([*[rng.uniform(0.3, 1)] * 2, 1])
            )
        return cls(field, blur_mm, rng.choice([0, rng.uniform(0, 1.2)]), 8 + 85 * rng.random() ** 2, rng.uniform(0, 50))

    def sees(self, points_mm: np.ndarray) -> np.ndarray:
        relative = self.field.relative(points_mm)
        return (np.hypot(relative[:, 0], relative[:, 1]) <= 1) & (np.abs(relative[:, 2]) <= 1)

    def in_view(self, canvas: Canvas) -> torch.Tensor:
        centre_mm, half_mm = self.field.centre_mm, self.field.size_mm / 2
        x, y, z = ((axis - centre_mm[n]) / half_mm[n] for n, axis in enumerate(canvas.axes_mm(canvas.whole)))
        return (x * x + y * y <= 1) & (z.abs() <= 1)

    def acquire(self, hu: torch.Tensor, canvas: Canvas) -> torch.Tensor:
        hu = hu + self.noise_hu * min(1.0, 0.7 / canvas.spacing_mm) * canvas.noise(0.25)
        _add_streaks(hu, canvas)
        sigmas = np.maximum(self.blur_mm / canvas.spacing_mm, 0.4)
        hu = _blurred(hu, sigmas)
        if self.sharpening and canvas.spacing_mm < 1:
            hu += self.sharpening * (hu - _blurred(hu, sigmas + 0.6))
        hu += self.shading_hu * canvas.noise(25.0) + 0.3 * self.noise_hu * canvas.noise(0.0)
        return hu.masked_fill_(~self.in_view(canvas), PADDING_HU)


def draw_field(kind: str, landmarks_mm: np.ndarray, rng: np.random.Generator) -> Box:
    """The field of a `head` CT, a CBCT of the `face` or both `jaws`, or a `small` one of part of a jaw."""
    pns, b, foramen, ramus = landmarks_mm[rows(["PNS", "B", *(n for n in paired("MF", "RMA") if n[-1] == "L")])]
    if kind == "small":
        centre_mm = (foramen + ramus) / 2
        centre_mm[0] = centre_mm[0] if rng.random() < 0.5 else 2 * b[0] - centre_mm[0]
        width_mm, height_mm = rng.uniform(55, 100), rng.uniform(50, 80)
    else:
        centre_mm, (width_mm, height_mm) = {
            "head": (pns + np.array([0, 25, 15]), rng.uniform([230, 190], [300, 300])),
            "face": (pns + np.array([0, 8, -5]), rng.uniform([150, 110], [220, 190])),
            "jaws": ((pns + b) / 2 + [0, 12, -3], rng.uniform([100, 55], [165, 105])),
        }[kind]
    centre_mm, half_mm = centre_mm + rng.normal(0, [4, 7, 8]), np.array([width_mm, width_mm, height_mm]) / 2
    return Box(centre_mm - half_mm, centre_mm + half_mm)


def _blurred(hu: torch.Tensor, sigmas: np.ndarray) -> torch.Tensor:
    for axis, sigma in enumerate(sigmas):
        index = torch.arange(hu.shape[axis], device=hu.device)
        offset = (index[:, None] - index) / float(sigma)
        weights = torch.exp(-0.5 * offset.square().clamp_(max=40))
        weights /= weights.sum(dim=1, keepdim=True)
        hu = hu @ weights.T if axis == 2 else (weights @ hu.flatten(axis + 1)).view_as(hu)
    return hu


def _add_streaks(hu: torch.Tensor, canvas: Canvas) -> None:
    """Dark and bright rays from a few pieces of metal, in their axial slices."""
    metal = (hu[::2, ::2, ::2] > 4500).nonzero().cpu().numpy() * 2
    reach = max(1, round(2 / canvas.spacing_mm))
    for voxel in canvas.rng.choice(metal, 3) if len(metal) else []:
        window = (*canvas.whole[:2], slice(max(voxel[2] - reach, 0), min(voxel[2] + reach, hu.shape[2])))
        x, y, _ = (
            axis - at for axis, at in zip(canvas.axes_mm(window), canvas.grid.to_world(voxel).tolist(), strict=True)
        )
        rays = sum(torch.sin(2 * int(count) * torch.atan2(x, y) + count) for count in canvas.rng.integers(2, 25, 3))
        hu[window] += rays * canvas.rng.uniform(80, 450) / (1 + torch.hypot(x, y) / 8)

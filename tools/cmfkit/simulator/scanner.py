"""What a CT or CBCT scanner does to the ideal image."""

from dataclasses import dataclass

import numpy as np
import torch

from cmf_common.grid import Box
from cmfkit.simulator.canvas import Canvas
from cmfkit.simulator.fields import Cylinder


@dataclass(frozen=True)
class Scanner:
    field: Cylinder
    blur_mm: np.ndarray
    voxel_mm: np.ndarray  # of the scan that a network's input is interpolated from; 0 if it is finer than that input
    sharpening: float
    noise_hu: float
    shading_hu: float
    rim_hu: float  # the glow where a cone beam's field cuts through the patient
    air_hu: float
    padding_hu: float

    @classmethod
    def draw(cls, rng: np.random.Generator, field: Box, thickest_mm: float) -> Scanner:
        """A scanner whose slices are at most `thickest_mm`."""
        thick, cone_beam = rng.random() < 0.35, rng.random() < (0.7 if field.size_mm[0] < 225 else 0.1)
        return cls(
            field=Cylinder(field, rng.uniform(0, 0.25) * (cone_beam and rng.random() < 0.4)),
            blur_mm=np.full(3, rng.uniform(0.12, 0.5)),
            voxel_mm=thick * rng.uniform(0.3, 1) * thickest_mm * np.array([*[rng.uniform(0.3, 1)] * 2, 1]),
            sharpening=rng.choice([0, rng.uniform(0, 1.5)]),
            noise_hu=8 + 95 * rng.random() ** 2.2,
            shading_hu=rng.uniform(0, 90 if cone_beam else 25),
            rim_hu=rng.uniform(-100, 300) * (cone_beam and rng.random() < 0.5),
            air_hu=rng.uniform(-1000, -400) if rng.random() < 0.3 else -1000,
            padding_hu=-1200 if rng.random() < 0.9 else rng.uniform(-600, 0),
        )

    def acquire(self, hu: torch.Tensor, canvas: Canvas) -> torch.Tensor:
        hu = hu.clamp(min=self.air_hu) + self.noise_hu * min(1.0, 0.7 / canvas.spacing_mm) * canvas.noise(0.25)
        _add_streaks(hu, canvas)
        sigmas = np.maximum(self.blur_mm / canvas.spacing_mm, 0.4)
        hu = _filtered(hu, [_gaussian(size, sigma) for size, sigma in zip(hu.shape, sigmas, strict=True)])
        if self.sharpening and canvas.spacing_mm < 1:
            wider = [_gaussian(size, sigma + 0.6) for size, sigma in zip(hu.shape, sigmas, strict=True)]
            hu += self.sharpening * (hu - _filtered(hu, wider))
        hu += self.shading_hu * canvas.noise(25.0) + 0.3 * self.noise_hu * canvas.noise(0.0)
        if (steps := self.voxel_mm / canvas.spacing_mm).max() > 1:
            hu = _filtered(hu, [_resliced(size, step) for size, step in zip(hu.shape, steps, strict=True)])
        hu += self.rim_hu * self.field.places(canvas.grid, hu.device)[0].clamp(max=1) ** 4
        return hu.masked_fill_(~self.field.mask(canvas.grid, hu.device), self.padding_hu)


def _gaussian(size: int, sigma: float, at: np.ndarray | None = None) -> np.ndarray:
    """The matrix that gives a blurred line of `size` voxels, at each of them or at the places `at`."""
    offset = ((np.arange(size) if at is None else at)[:, None] - np.arange(size)) / sigma
    weights = np.exp(-0.5 * np.minimum(offset**2, 40))
    return weights / weights.sum(axis=1, keepdims=True)


def _resliced(size: int, step: float) -> np.ndarray:
    """The matrix that averages a line into slices `step` voxels thick, and interpolates linearly between them."""
    if step <= 1:
        return np.eye(size)
    slices = np.arange(0, size - 1 + step, step)
    return (1 - np.abs(np.arange(size)[:, None] - slices) / step).clip(0) @ _gaussian(size, 0.36 * step, slices)


def _filtered(hu: torch.Tensor, matrices: list[np.ndarray]) -> torch.Tensor:
    for axis, weights in enumerate(map(hu.new_tensor, matrices)):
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
        rays = sum(torch.sin(2 * count * torch.atan2(x, y) + count) for count in canvas.rng.integers(2, 25, 3).tolist())
        hu[window] += rays * canvas.rng.uniform(80, 600) / (1 + torch.hypot(x, y) / 8)

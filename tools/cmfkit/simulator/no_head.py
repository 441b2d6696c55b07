"""Scans of things that are no head, in which nothing may be found."""

import numpy as np
import torch

from cmf_common.grid import Grid
from cmf_common.intensity import Levels
from cmf_common.landmarks import NAMES
from cmf_common.training.example import View
from cmfkit.simulator.canvas import Canvas
from cmfkit.simulator.fields import field_around
from cmfkit.simulator.materials import Materials
from cmfkit.simulator.scanner import Scanner


class NoHead:
    """An `Example`: a limb or a phantom, as a body of soft tissue with random bones and rods in it."""

    def __init__(self, rng: np.random.Generator, device: str) -> None:
        self.rng, self.device = rng, torch.device(device)
        self.field = field_around(np.zeros(3), rng, (20, 40) if rng.random() < 0.3 else (40, 130))
        self.scanner, self.materials = Scanner.draw(rng, self.field, 3.0), Materials.draw(rng)
        self.landmarks = dict.fromkeys(NAMES, np.full(3, np.nan))

    def bone_points_mm(self, label: int) -> np.ndarray:
        return np.empty((0, 3))

    def canal_points_mm(self, side: int | None = None) -> np.ndarray:
        return np.empty((0, 3))

    def tracings_mm(self) -> list[np.ndarray]:
        return []

    def render(self, grid: Grid) -> View:
        canvas, look, rng = Canvas(grid, self.rng, self.device), self.materials, self.rng
        ends_mm = rng.normal(0, [10, 10, 60], (2, 3))
        body_mm = canvas.distance_to_segment(ends_mm, canvas.whole) - rng.uniform(35, 100)
        body_mm += rng.uniform(0, 8) * canvas.noise(20.0)
        size_mm = rng.uniform(3, 16)
        bone_mm = size_mm * (rng.uniform(1, 3) - canvas.noise(size_mm))
        for _ in range(rng.poisson(2)):
            shaft_mm = canvas.distance_to_segment(rng.normal(0, 40, (2, 3)), canvas.whole) - rng.uniform(3, 22)
            bone_mm = torch.minimum(bone_mm, shaft_mm)
        hu = look.cortex * canvas.cover(bone_mm) - (look.cortex - look.marrow) * canvas.cover(bone_mm + look.cortex_mm)
        hu = torch.lerp(hu, hu.new_tensor(-1000.0), canvas.cover(-body_mm))
        nothing = torch.zeros(grid.shape, dtype=torch.uint8, device=self.device)
        return View(self.scanner.acquire(hu, canvas), nothing, nothing)

    def view(self, grid: Grid) -> View:
        ideal = self.render(grid)
        levels = Levels(0, self.materials.cortex * self.rng.uniform(0.3, 1.3))
        return View(levels.normalised(ideal.image), ideal.bones, ideal.canal)

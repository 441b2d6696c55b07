"""Simulated scans as training examples, painted only where a sampler looks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from cmf_common.grid import Grid
from cmf_common.intensity import Levels
from cmf_common.training.example import View
from cmfkit.simulator import anatomy
from cmfkit.simulator.canals import Canal, draw_canal, trace_roof
from cmfkit.simulator.canvas import Canvas
from cmfkit.simulator.painting import Materials, Painting
from cmfkit.simulator.person import Person
from cmfkit.simulator.rods import draw_rods
from cmfkit.simulator.scanner import Scanner, draw_field

SPLITS = ("train", "validation", "test")


def mandibles_of(split: str) -> list[str]:
    """The ten PDDCA mandibles are kept out of training: five to validate on and five to test on."""
    left_out = [entry for entry in anatomy.entries("mandibles") if "pddca" in entry]
    rest = [entry for entry in anatomy.entries("mandibles") if entry not in left_out]
    return {"train": rest, "validation": left_out[::2], "test": left_out[1::2]}[split]


@dataclass(frozen=True)
class Population(Sequence):
    """An endless, reproducible list of simulated examples."""

    split: str = "train"
    fields: dict[str, float] = field(default_factory=lambda: {"head": 0.5, "face": 0.25, "jaws": 0.2, "small": 0.05})
    intact_share: float = 0.0  # of examples that are a deformed real CT, not a painting
    thickest_mm: float = 1.5
    device: str = "cpu"

    def __len__(self) -> int:
        return 2**31

    def __getitem__(self, seed: Any) -> Any:
        return SimulatedExample(self, seed)


class SimulatedExample:
    """One person in one scanner. It satisfies `cmf_common.training.example.Example`."""

    def __init__(self, population: Population, seed: int) -> None:
        seeds = np.random.default_rng([SPLITS.index(population.split), seed])
        self.rng, self._canal_rng = seeds.spawn(2)
        rng, self.device = self.rng, torch.device(population.device)
        self.person = Person(rng, mandibles_of(population.split), intact=rng.random() < population.intact_share)
        self.materials = Materials.draw(rng)
        self.landmarks_mm, self.known = self.person.landmarks()
        self.rods = draw_rods(self.person, self.landmarks_mm, rng)
        kind = rng.choice(list(population.fields), p=list(population.fields.values()))
        self.field = draw_field(kind, self.landmarks_mm, rng)
        self.scanner = Scanner.draw(rng, self.field, population.thickest_mm)
        self.landmarks_mm[~self.scanner.sees(self.landmarks_mm)] = np.nan
        self._bone_points: dict[int, np.ndarray] = {}

    @cached_property
    def canals(self) -> list[Canal]:
        return [] if self.person.intact else [draw_canal(self.person, side, self._canal_rng) for side in "LR"]

    def bone_points_mm(self, label: int) -> np.ndarray:
        if label not in self._bone_points:
            piece = self.person.skull if label == 1 else self.person.mandible
            part = anatomy.Part(label) if piece.entry.startswith("heads") else None
            self._bone_points[label] = self._seen(piece.placed(anatomy.surface_mm(piece.entry, part)[:200]))
        return self._bone_points[label]

    def canal_points_mm(self) -> np.ndarray:
        return self._seen(np.vstack([np.empty((0, 3)), *(canal.centre_mm for canal in self.canals)]))

    def tracings_mm(self) -> list[np.ndarray]:
        return [line for canal in self.canals if len(line := self._seen(trace_roof(canal, self.rng))) > 1]

    def render(self, grid: Grid) -> View:
        """The scan in Hounsfield units, and its labels. Large grids are painted in slabs to bound the memory."""
        canals = self.canals if grid.spacing_mm[0] < 1.2 else []
        rows = max(8, int(4e6 / (grid.shape[1] * grid.shape[2])))
        canvas, slabs = Canvas(grid, self.rng, self.device), []
        for start in range(0, grid.shape[0], rows):
            slab = grid.cropped((slice(start, min(start + rows, grid.shape[0])), *canvas.whole[1:]))
            slabs.append(Painting(Canvas(slab, self.rng, self.device), self.person, self.materials, canals, self.rods))
        hu, bones, canal = (torch.cat([getattr(slab, name) for slab in slabs]) for name in ("hu", "bones", "canal"))
        in_view = self.scanner.in_view(canvas)
        return View(self.scanner.acquire(hu, canvas), bones * in_view, canal * in_view)

    def view(self, grid: Grid) -> View:
        """Normalised with the errors that estimating a real scan's levels makes."""
        ideal = self.render(grid)
        soft, cortex = self.rng.normal(15, 35), 1400 if self.person.intact else self.materials.cortex
        levels = Levels(soft, soft + cortex * np.exp(self.rng.uniform(-0.6, 0.25)))
        return View(levels.normalised(ideal.image), ideal.bones, ideal.canal)

    def _seen(self, points_mm: np.ndarray) -> np.ndarray:
        return points_mm[self.scanner.sees(points_mm)]

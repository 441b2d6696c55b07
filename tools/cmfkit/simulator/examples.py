"""Simulated scans as training examples, painted only where a sampler looks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from cmf_common.grid import Grid
from cmf_common.intensity import DENSEST, Levels
from cmf_common.landmarks import NAMES
from cmf_common.training.example import View
from cmfkit.simulator import anatomy
from cmfkit.simulator.canals import Canal, draw_canal, trace_roof
from cmfkit.simulator.canvas import Canvas
from cmfkit.simulator.donors import SPLITS, donors_of
from cmfkit.simulator.fields import draw_field
from cmfkit.simulator.materials import Materials
from cmfkit.simulator.no_head import NoHead
from cmfkit.simulator.painting import Details, Painting
from cmfkit.simulator.person import Build, Person
from cmfkit.simulator.rods import draw_buried_tooth, draw_resorption, draw_rods, part_lips
from cmfkit.simulator.scanner import Scanner

_SATURATED = 0.15  # the share of views whose brightest values are cut off, as in an export of 8 bits


@dataclass(frozen=True)
class Population(Sequence):
    """An endless, reproducible list of simulated examples. `fields` and `builds` give each kind's share."""

    split: str = "train"
    fields: dict[str, float] = field(default_factory=lambda: {"head": 0.5, "face": 0.25, "jaws": 0.2, "small": 0.05})
    builds: dict[Build, float] = field(default_factory=lambda: {Build.PAINTED: 1.0})
    no_head_share: float = 0.0
    thickest_mm: float = 1.5
    excess: float = 0.0  # the most that a `Person` gets
    fold: bool = False
    device: str = "cpu"

    def __len__(self) -> int:
        return 2**31

    def __getitem__(self, seed: Any) -> Any:
        rng = np.random.default_rng([SPLITS.index(self.split), seed])
        return NoHead(rng, self.device) if rng.random() < self.no_head_share else SimulatedExample(self, rng)


def _one_of(shares: dict, rng: np.random.Generator) -> Any:
    return list(shares)[rng.choice(len(shares), p=np.array(list(shares.values())) / sum(shares.values()))]


class SimulatedExample:
    """One person in one scanner. It satisfies `cmf_common.training.example.Example`."""

    def __init__(self, population: Population, seeds: np.random.Generator) -> None:
        self.rng, self._canal_rng, excess_rng = seeds.spawn(3)
        rng, self.device = self.rng, torch.device(population.device)
        donors, excess = donors_of(population.split, population.fold), excess_rng.uniform(0, population.excess)
        self.person = Person(rng, donors, _one_of(population.builds, rng), excess)
        self.materials = Materials.draw(rng, dry=self.person.build is Build.DRY)
        self.landmarks_mm, self.known = self.person.landmarks()
        rods = draw_rods(self.person, self.landmarks_mm, rng) + part_lips(self.person, self.landmarks_mm, rng)
        self._coarse_details = Details(rods, draw_resorption(self.person, rng), [], [])
        self.field = draw_field(_one_of(population.fields, rng), self.landmarks_mm, rng)
        self.scanner = Scanner.draw(rng, self.field, population.thickest_mm)
        self.landmarks_mm[~self.scanner.field.holds(self.landmarks_mm)] = np.nan
        self._bone_points: dict[int, np.ndarray] = {}

    @cached_property
    def canals(self) -> list[Canal]:
        return [] if self.person.intact else [draw_canal(self.person, side, self._canal_rng) for side in "LR"]

    @cached_property
    def _fine_details(self) -> Details:
        canals, rng = self.canals, self._canal_rng
        buried = [rod for canal in canals if rng.random() < 0.2 for rod in draw_buried_tooth(canal.centre_mm, rng)]
        return replace(self._coarse_details, buried_teeth=buried, canals=canals)

    @cached_property
    def landmarks(self) -> dict[str, np.ndarray]:
        return {name: self.landmarks_mm[number] for number, name in enumerate(NAMES) if self.known[number]}

    def bone_points_mm(self, label: int) -> np.ndarray:
        if label not in self._bone_points:
            piece = self.person.skull if label == 1 else self.person.mandible
            part = anatomy.Part(label) if piece.entry.startswith("heads") else None
            self._bone_points[label] = self._seen(piece.placed(anatomy.surface_mm(piece.entry, part)[:200]))
        return self._bone_points[label]

    def canal_points_mm(self, side: int | None = None) -> np.ndarray:
        lines_mm = [canal.centre_mm for canal in self.canals if side in (None, canal.label)]
        return self._seen(np.vstack([np.empty((0, 3)), *lines_mm]))

    def tracings_mm(self) -> list[np.ndarray]:
        return [line for canal in self.canals if len(line := self._seen(trace_roof(canal, self.rng))) > 1]

    def render(self, grid: Grid) -> View:
        """The scan in Hounsfield units, and its labels. Large grids are painted in slabs to bound the memory."""
        details = self._fine_details if grid.spacing_mm[0] < 1.2 else self._coarse_details
        rows = max(8, int(4e6 / (grid.shape[1] * grid.shape[2])))
        canvas, slabs = Canvas(grid, self.rng, self.device), []
        for start in range(0, grid.shape[0], rows):
            slab = grid.cropped((slice(start, min(start + rows, grid.shape[0])), *canvas.whole[1:]))
            slabs.append(Painting(Canvas(slab, self.rng, self.device), self.person, self.materials, details))
        hu, bones, canal = (torch.cat([getattr(slab, name) for slab in slabs]) for name in ("hu", "bones", "canal"))
        in_view = self.scanner.field.mask(grid, self.device)
        return View(self.scanner.acquire(hu, canvas), bones * in_view, canal * in_view)

    def view(self, grid: Grid) -> View:
        """Normalised with the errors that estimating a real scan's levels makes."""
        ideal = self.render(grid)
        soft, cortex = self.rng.normal(15, 35), 1400 if self.person.intact else self.materials.cortex
        if self.person.build is Build.DRY:
            soft, cortex = soft + self.materials.bath, cortex - self.materials.bath
        most = 0.6 if self.field.size_mm[0] < 70 else 0.3  # teeth are much of a small field's bone
        highest = self.rng.uniform(0.7, DENSEST) if self.rng.random() < _SATURATED else DENSEST
        levels = Levels(soft, soft + cortex * np.exp(self.rng.uniform(-0.65, most)), highest=highest)
        return View(levels.normalised(ideal.image), ideal.bones, ideal.canal)

    def _seen(self, points_mm: np.ndarray) -> np.ndarray:
        return points_mm[self.scanner.field.holds(points_mm)]

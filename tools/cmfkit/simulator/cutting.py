"""A real scan as a scanner with a small field would show it."""

from collections.abc import Mapping

import numpy as np

from cmf_common.grid import Grid
from cmf_common.intensity import AIR, DENSEST
from cmf_common.training.example import View
from cmf_common.training.stored import LabelledScan
from cmfkit.simulator.fields import Cylinder, field_around


class Cut:
    """An `Example` for bones alone. Its field is on the mandible, or on the spine behind or below it."""

    def __init__(self, whole: LabelledScan, rng: np.random.Generator) -> None:
        jaw_mm = whole.bone_points_mm(2)
        spine_mm = np.array([jaw_mm[:, 0].mean(), jaw_mm[:, 1].max() + 15, jaw_mm[:, 2].mean() - 25])
        centre_mm = rng.choice(jaw_mm) if rng.random() < 0.35 else spine_mm + rng.normal(0, [10, 12, 30])
        self.whole, self.rng, self.field = whole, rng, field_around(centre_mm, rng, (19, 45))

    def moved(self, matrix: np.ndarray, mirrors: Mapping[str, str]) -> Cut:
        """Another cut, of the moved scan."""
        return Cut(self.whole.moved(matrix, mirrors), self.rng)

    def bone_points_mm(self, label: int) -> np.ndarray:
        points_mm = self.whole.bone_points_mm(label)
        return points_mm[Cylinder(self.field).holds(points_mm)]

    def view(self, grid: Grid) -> View:
        view = self.whole.view(grid)
        seen = Cylinder(self.field).mask(grid, view.image.device)
        image = view.image * np.exp(self.rng.uniform(-0.2, 0.6))  # without the jaws, lighter bone sets the scale
        return View(image.clamp(AIR, DENSEST).where(seen, AIR), view.bones * seen, view.canal * seen)

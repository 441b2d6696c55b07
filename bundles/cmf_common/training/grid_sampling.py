"""The canal paper's training blocks (sections 4.1, 4.2 and 5.1): the cells of a fixed grid over a centre crop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from monai.data.utils import dense_patch_slices

from cmf_common.grid import Grid, Window
from cmf_common.training.example import Example, either_canal
from cmf_common.training.patches import Patch
from cmf_common.whole_volume import block_corners, paper_input, to_paper_axes


@dataclass
class GridSampler:
    """One cell at random. `crop` is (z, y, x) voxels; the last cell on each axis is moved back to fit.

    With `canal_only`, cells without canal are passed over, as Jaskari et al. do. `traced` adds the tracing's channel.
    """

    crop: Sequence[int]
    patch: int
    spacing_mm: float
    canal_only: bool = False
    traced: bool = False

    def __post_init__(self) -> None:
        self.crop = [max(side, self.patch) for side in self.crop]
        self.cells: list[Window] = dense_patch_slices(self.crop, [self.patch] * 3, [self.patch] * 3)

    def __call__(self, example: Example, rng: np.random.Generator) -> Patch | None:
        crop, points_mm = self._crop(example), example.canal_points_mm()
        for number in rng.permutation(len(self.cells)):
            down, back, across = cell = self.cells[number]
            grid = crop.cropped((across, back, slice(self.crop[0] - down.stop, self.crop[0] - down.start)))
            if not self.canal_only or grid.contains(points_mm).any():
                view = example.view(grid)
                image = paper_input(view.image, grid, example.tracings_mm() if self.traced else None)
                return {
                    "image": image,
                    "label": to_paper_axes(either_canal(view.canal)),
                    "corners": block_corners(cell),
                }
        return None

    def _crop(self, example: Example) -> Grid:
        """On the scan's own voxels if it has this spacing, and off centre only as far as keeps the canal whole."""
        whole, shape = Grid.covering(example.field, self.spacing_mm), np.array(self.crop[::-1])
        start = (np.array(whole.shape) - shape) // 2
        if len(canal := whole.to_index(example.canal_points_mm())):
            start = np.minimum(
                np.maximum(start, np.ceil(canal.max(axis=0)) + 3 - shape), np.floor(canal.min(axis=0)) - 2
            )
        return Grid.aligned(whole.to_world(start), shape, self.spacing_mm)

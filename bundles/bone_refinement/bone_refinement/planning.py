"""Where, and how finely, the networks look."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from cmf_common.chances import read_coarse
from cmf_common.errors import InputError
from cmf_common.grid import Box, Grid, Window
from cmf_common.intensity import Scan
from cmf_common.landmarks import positions, rows
from cmf_common.runner import Data
from cmf_common.volume import Volume


@dataclass(frozen=True)
class Plan:
    """The fine grid around the coarse bones, and the windows of it that each network visits."""

    scan: Scan
    coarse: dict[int, Volume]
    grid: Grid
    tiles: list[Window]
    thin_crops: list[Window]


@dataclass
class PlanRefinement:
    """Voxels over `native_above_mm` are refined at their own size, and those over `coarsest_mm` not at all.

    A voxel's size is the side of a cube of its volume. Each tile is trimmed to the coarse bone in it.
    A thin-bone crop is a cube around its landmark, and `thin_lower_mm` more below, where the sinus's wall goes on.
    """

    spacing_mm: float
    native_above_mm: float
    coarsest_mm: float
    margin_mm: float
    tile: int
    thin_centres: list[str]
    thin_size_mm: float
    thin_lower_mm: float = 0.0

    def __call__(self, data: Data) -> Data:
        case = data["case"]
        if (coarse := read_coarse(case)) is None:
            raise InputError(
                f"{case.job.folder}: no coarse bones; run skull_coarse_jsd first, with the same --output_dir"
            )
        data = data | {"coarse": coarse}
        voxel_mm = case.grid.voxel_mm3 ** (1 / 3)
        likely = Volume(np.maximum(coarse[1].voxels, coarse[2].voxels) > 50, coarse[1].grid)
        if voxel_mm > self.coarsest_mm or (box := likely.box()) is None:
            return data
        spacing_mm = round(voxel_mm, 2) if voxel_mm > self.native_above_mm else self.spacing_mm
        grid = Grid.covering(box.grown(self.margin_mm).within(case.grid.box), spacing_mm)
        centres_mm = positions(case.results.landmarks() or {})[rows(self.thin_centres)]
        boxes = [Box(at - [0, 0, self.thin_lower_mm], at) for at in centres_mm if grid.contains(at)]
        crops = [grid.window(box.grown(self.thin_size_mm / 2)) for box in boxes]
        return data | {"image": Plan(case.scan, coarse, grid, self._tiles(grid, likely), crops)}

    def _tiles(self, grid: Grid, likely: Volume) -> list[Window]:
        cuts = [np.linspace(0, size, -(-size // self.tile) + 1).astype(int) for size in grid.shape]
        tiles = []
        for tile in product(*(list(map(slice, edges[:-1], edges[1:], strict=True)) for edges in cuts)):
            core = grid.cropped(tile)
            if box := likely.cropped(likely.grid.window(core.box)).box():
                trimmed = core.window(box.grown(self.margin_mm))
                tiles.append(
                    tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(tile, trimmed, strict=True))
                )
        return [tile for tile in tiles if all(grid.cropped(tile).shape)]

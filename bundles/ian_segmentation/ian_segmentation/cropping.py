"""Where the network looks."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cmf_common.blocks import corners_in
from cmf_common.chances import HALF, read_coarse
from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.runner import Data
from cmf_common.volume import Volume


@dataclass
class CropToJaw:
    """Crops to the coarse mandible, whose box positions are relative to. Without one, the scan must be jaw-sized.

    Gives `image` (the crop and its corners), `grid` and `allowed`, or else the reason why it `skipped` the scan.
    """

    spacing_mm: float
    multiple: int
    margin_mm: float
    largest_alone_mm: list[float]
    coarsest_mm: float

    def __call__(self, data: Data) -> Data:
        case = data["case"]
        if (step_mm := case.grid.spacing_mm.max()) > self.coarsest_mm:
            return data | {"skipped": f"voxels of {step_mm:.1f} mm are too coarse to show a canal"}
        coarse = read_coarse(case)
        jaw = Volume(coarse[2].voxels > HALF, coarse[2].grid) if coarse else None
        frame = jaw.box() if jaw else case.grid.box
        if frame is None:
            return data | {"skipped": "no mandible is in view"}
        if not jaw and (frame.size_mm > self.largest_alone_mm).any():
            raise InputError(
                f"{case.job.image}: spans {frame.size_mm.round().tolist()} mm, which is more than a jaw; "
                "run skull_coarse_jsd first, with the same --output_dir"
            )
        grid = Grid.covering(frame.grown(self.margin_mm).within(case.grid.box), self.spacing_mm, self.multiple)
        if jaw:
            allowed = Volume(ndimage.binary_dilation(jaw.voxels), jaw.grid).resampled(grid, nearest=True).voxels
        else:
            allowed = np.ones(grid.shape, bool)
        return data | {"image": (case.scan.sample(grid), corners_in(frame, grid)), "grid": grid, "allowed": allowed}

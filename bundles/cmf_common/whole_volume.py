"""The canal paper's inference (section 5): every block of the whole, uncropped volume, and a threshold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.inferers import sliding_window_inference
from torch import nn

from cmf_common.blocks import device_of
from cmf_common.chances import as_bytes, labels_on, pieces
from cmf_common.grid import Grid
from cmf_common.inferer import Inferer
from cmf_common.runner import Data
from cmf_common.sides import Side, label_sides
from cmf_common.tracings import centreline_file
from cmf_common.tubes import draw_lines
from cmf_common.volume import Volume


def to_paper_axes(voxels: torch.Tensor) -> torch.Tensor:
    """(..., x, y, z) along LPS to the authors' (..., z, y, x), with z running from head to foot."""
    return voxels.transpose(-1, -3).flip(-3)


def from_paper_axes(voxels: torch.Tensor) -> torch.Tensor:
    return voxels.flip(-3).transpose(-1, -3)


def paper_input(image: torch.Tensor, grid: Grid, tracings_mm: Iterable[np.ndarray] | None) -> torch.Tensor:
    """(1 or 2, z, y, x): the image and, for the expansion, the tracing as a line one voxel thick."""
    lines = [] if tracings_mm is None else [torch.from_numpy(draw_lines(grid, tracings_mm, 0.1).voxels).to(image)]
    return to_paper_axes(torch.stack([image, *lines]))


def block_corners(window: Sequence[slice]) -> torch.Tensor:
    return torch.tensor([part.start for part in window] + [part.stop for part in window], dtype=torch.float32)


@dataclass
class WholeVolume:
    spacing_mm: float
    traced: bool

    def __call__(self, data: Data) -> Data:
        case = data["case"]
        grid = Grid.covering(case.grid.box, self.spacing_mm)
        tracings_mm = case.tracing.values() if self.traced else None
        return data | {"image": paper_input(case.scan.sample(grid), grid, tracings_mm), "grid": grid}


@dataclass
class BlockInferer(Inferer):
    """(x, y, z) probabilities from cubes of side `patch`. With an `overlap` they are joined under a Hann window."""

    patch: int
    overlap: float = 0.0

    def predict(self, image: torch.Tensor, network: nn.Module) -> torch.Tensor:
        def predict(blocks: torch.Tensor, windows: list[list[slice]]) -> torch.Tensor:
            corners = torch.stack([block_corners(window[2:]) for window in windows])
            return network(blocks, corners.to(blocks.device))

        hann = torch.hann_window(self.patch + 2, periodic=False, device=image.device)[1:-1]
        weights = hann[:, None, None] * hann[:, None] * hann if self.overlap else None
        options = {"overlap": self.overlap, "roi_weight_map": weights, "sw_device": device_of(network)}
        logits = sliding_window_inference(image[None], [self.patch] * 3, 1, predict, with_coord=True, **options)  # type: ignore[arg-type]
        return from_paper_axes(torch.as_tensor(logits)[0, 0]).sigmoid()


@dataclass
class StoreThresholded:
    """Keeps what is over a half or, if set, its `largest_pieces`. The paper checks nothing, so nothing is `found`."""

    largest_pieces: int = 0

    def __call__(self, data: Data) -> Data:
        case, chance = data["case"], as_bytes(data["pred"])
        if self.largest_pieces:
            numbers, sizes = pieces(chance > 127)
            chance[(numbers > 0) & ~np.isin(numbers, np.argsort(-sizes)[: self.largest_pieces])] = 0
        labels = label_sides(labels_on(case.grid, {1: Volume(chance, data["grid"])}, case.device))
        case.results.put_volume("canal.nii.gz", labels)
        for side in Side:
            case.results.drop_file(centreline_file(side))
            seen = bool((labels.voxels == side).any())
            doubt = "the paper's method does not check its result or its side" if seen else "no canal was seen"
            case.results.report("canal", side.name.lower(), [doubt], absent=not seen)
        return data

"""The small U-Net that all default networks are built on."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from cmf_common.grid import Box, Grid

# Optional networks of a bundle, which look again at what another found, and so take another image.
SECOND_LOOKS = ("close_up", "straightened")


class ConvBlock(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, bias: bool = False) -> None:
        super().__init__(
            nn.Conv3d(inputs, outputs, kernel, stride, 1, bias=bias), nn.BatchNorm3d(outputs), nn.ReLU(True)
        )
        self.settled = False  # whether training uses the running statistics, as inference does

    def train(self, mode: bool = True) -> ConvBlock:
        super().train(mode)
        self[1].train(mode and not self.settled)
        return self

    def fold_norm(self) -> None:
        self[0], self[1] = fuse_conv_bn_eval(self[0], self[1]), nn.Identity()  # type: ignore[type-var, arg-type]


class Trunk(nn.Module):
    """(batch, inputs, x, y, z) to (batch, widths[0], x/2, y/2, z/2). Sides must be multiples of 2 ** len(widths).

    It is quick because nothing runs at full resolution. Level n has `depths[n]` encoder convolutions.
    """

    def __init__(self, inputs: int, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(
                ConvBlock(widths[level - 1], width, 3, 2) if level else ConvBlock(inputs, width, 4, 2),
                *(ConvBlock(width, width) for _ in range(depth - 1)),
            )
            for level, (width, depth) in enumerate(zip(widths, depths, strict=True))
        )
        rising = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.up = nn.ModuleList(nn.ConvTranspose3d(wide, narrow, 2, 2) for wide, narrow in rising)
        self.merge = nn.ModuleList(ConvBlock(narrow, narrow) for _, narrow in rising)

    def encode(self, image: torch.Tensor) -> list[torch.Tensor]:
        features = image.contiguous(memory_format=torch.channels_last_3d)
        levels = []
        for down in self.down:
            features = down(features)
            levels.append(features)
        return levels

    def decode(self, levels: list[torch.Tensor]) -> torch.Tensor:
        features = levels.pop()
        for up, merge in zip(self.up, self.merge):  # noqa: B905 (TorchScript's zip has no `strict`)
            features = merge(up(features).add_(levels.pop()))
        return features

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.decode(self.encode(image))


class SegmentationNet(nn.Module):
    """Class logits at the input's resolution."""

    def __init__(self, inputs: int, classes: int, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.trunk = Trunk(inputs, widths, depths)
        self.classes = nn.ConvTranspose3d(widths[0], classes, 2, 2)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.classes(self.trunk(image))


class PositionalNet(SegmentationNet):
    """A U-Net that is told where its input lies in the jaw (the canal paper, section 4.2).

    As in the paper the two corners of the input enter through one linear layer at the bottleneck. Here they are
    first spread to a position for each cell, and are relative to the jaw's box, so any size of input will do.
    """

    def __init__(self, inputs: int, classes: int, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__(inputs, classes, widths, depths)
        self.position = nn.Conv3d(3, widths[-1], 1)

    def forward(self, image: torch.Tensor, corners: torch.Tensor | None = None) -> torch.Tensor:
        """`corners` (batch, 2, 3) runs from -1 to 1 across the jaw's box; by default the input is that box."""
        levels = self.trunk.encode(image)
        axes = [(torch.arange(size, device=image.device) + 0.5) / size for size in levels[-1].shape[2:]]
        fraction = torch.stack(torch.meshgrid(axes, indexing="ij"))[None]
        if corners is None:
            position = 2 * fraction - 1
        else:
            position = torch.lerp(corners[:, 0, :, None, None, None], corners[:, 1, :, None, None, None], fraction)
        levels[-1] = levels[-1] + self.position(position)
        return self.classes(self.trunk.decode(levels))


def corners_in(frame: Box, grid: Grid) -> torch.Tensor:
    """The (2, 3) `corners` of a positional network's input on `grid`."""
    return torch.tensor(frame.relative(np.array([grid.box.low_mm, grid.box.high_mm])), dtype=torch.float32)


class HeatmapNet(nn.Module):
    """One map of logits a landmark, at half the input's resolution. `heatmaps` says how they are read."""

    def __init__(self, landmarks: int, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.trunk = Trunk(1, widths, depths)
        self.maps = nn.Conv3d(widths[0], landmarks, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        # The shift makes an untrained map about as likely, summed over its cells, as the landmark's absence.
        return self.maps(self.trunk(image)) - 10.0


class CloseUpNet(HeatmapNet):
    """Each map holds only near its landmark, so only there need it be computed."""

    def forward(
        self, image: torch.Tensor, rows: torch.Tensor | None = None, cells: torch.Tensor | None = None
    ) -> torch.Tensor:
        """All maps, or the (n, m) logits of n landmarks, each at its own cells of the (n, m, 3) in one image."""
        features = self.trunk(image)
        if rows is None or cells is None:
            return self.maps(features)
        near = features[0].permute(1, 2, 3, 0)[cells[..., 0], cells[..., 1], cells[..., 2]]
        return (near.float() * self.maps.weight.flatten(1)[rows, None]).sum(dim=2)


class Networks(nn.ModuleDict):
    """A bundle's networks, which it runs one by one. MONAI's checks and exporters need them as one."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__(modules)
        self.left_out = list(SECOND_LOOKS)  # TorchScript reads no globals

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """Their outputs' channels in turn, at the input's size: a heatmap's cells are repeated."""
        outputs = []
        for name, network in self.items():
            if name not in self.left_out:
                outputs.append(nn.functional.interpolate(network(image), image.shape[2:]))
        return torch.cat(outputs, dim=1)


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device

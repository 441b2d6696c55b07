"""The network of Jaskari et al., as the canal paper's section 4.1 describes it."""

import torch
from torch import nn

from cmf_common.blocks import ConvBlock


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(ConvBlock(width, width), ConvBlock(width, width))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + super().forward(features)


class JaskariNet(nn.Module):
    """A 3D U-Net of `width` to 8 x `width` channels, with short residual connections, and strides for pooling."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width]
        self.stem = nn.Sequential(ConvBlock(1, width), Residual(width))
        self.down = nn.ModuleList(nn.Sequential(ConvBlock(n, 2 * n, stride=2), Residual(2 * n)) for n in widths)
        self.up = nn.ModuleList(nn.ConvTranspose3d(2 * n, n, 2, 2) for n in reversed(widths))
        self.merge = nn.ModuleList(nn.Sequential(ConvBlock(2 * n, n), Residual(n)) for n in reversed(widths))
        self.final = nn.Conv3d(width, 1, 1)

    def forward(self, image: torch.Tensor, corners: torch.Tensor | None = None) -> torch.Tensor:
        """It takes no notice of `corners`."""
        levels = [self.stem(image.contiguous(memory_format=torch.channels_last_3d))]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(torch.cat([up(features), levels.pop()], dim=1))
        return self.final(features)

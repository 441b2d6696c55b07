"""Layers that give the same float32 results as torch's own, sooner on a CPU."""

import torch
from torch import nn

from cmf_common.blocks import ConvBlock, SegmentationNet, Trunk

_SLAB_CELLS = 40_000  # whose logits stay in the cache


def quicken(network: nn.Module) -> None:
    """Swap them into a network that has its weights, and that will only infer."""
    for module in list(network.modules()):
        if isinstance(module, Trunk) and torch.backends.mkldnn.is_available():  # the paper's blocks may pad otherwise
            for block in [block for block in module.modules() if isinstance(block, ConvBlock)]:
                block[0] = _OneDnnConv(block[0])
        elif isinstance(module, SegmentationNet):
            module.add_module("classes", _MatrixHead(module.classes))


class _OneDnnConv(nn.Module):
    """torch keeps a U-Net's small inner levels from oneDNN, and takes three times as long over them."""

    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        assert isinstance(conv, nn.Conv3d) and conv.padding_mode == "zeros"
        self.conv, self.layout = conv, (list(map(int, conv.padding)), conv.stride, conv.dilation, conv.groups)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.mkldnn_convolution(features, self.conv.weight, self.conv.bias, *self.layout)


class _MatrixHead(nn.Module):
    """A 2x2x2 transposed convolution as one matrix product. oneDNN is slow with so few output channels."""

    def __init__(self, conv: nn.ConvTranspose3d) -> None:
        super().__init__()
        assert conv.bias is not None
        self.weight = nn.Parameter(conv.weight.permute(4, 1, 2, 3, 0).flatten(0, 3), requires_grad=False)
        self.bias = nn.Parameter(conv.bias.repeat_interleave(4).repeat(2)[:, None], requires_grad=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        count, _, x, y, z = features.shape
        logits = features.new_empty(count, len(self.weight) // 8, x, 2, y, 2, z, 2)
        step = _SLAB_CELLS // (y * z) + 1
        for slab, into in zip(features.split(step, 2), logits.split(step, 2), strict=True):
            parts = torch.baddbmm(self.bias, self.weight.expand(count, -1, -1), slab.flatten(2))
            by_parity = parts.view(count, 2, into.shape[1], 2, 2, -1, y, z).permute(1, 0, 2, 5, 3, 6, 4, 7)
            into[..., 0], into[..., 1] = by_parity  # a single copy would run two values at a time
        return logits.view(count, -1, 2 * x, 2 * y, 2 * z)

"""Which networks run in 16 bits, and which in float32 with quicker layers."""

import torch
from torch import nn

from cmf_common.blocks import CloseUpNet, SegmentationNet
from cmf_common.cpu_layers import quicken


def cpu_has_bfloat16() -> bool:
    """In hardware, and not ruled out by `ONEDNN_MAX_CPU_ISA`."""
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def tuned_for(network: nn.Module, device: torch.device) -> nn.Module:
    """On CUDA, all in float16. On a CPU not where heatmaps would have only bfloat16's few digits."""
    if isinstance(network, nn.ModuleDict):
        return type(network)({name: tuned_for(part, device) for name, part in network.items()})
    if device.type == "cuda":
        return _Autocast(network, torch.float16)
    if device.type == "cpu":
        if isinstance(network, SegmentationNet | CloseUpNet) and cpu_has_bfloat16():
            return _Autocast(network, torch.bfloat16)
        quicken(network)
    return network


class _Autocast(nn.Module):
    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype

    def forward(self, image: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
        with torch.autocast(image.device.type, self.dtype):
            return self.network(image, *more).to(torch.float32, memory_format=torch.contiguous_format)

"""The pieces that `train.json` plugs into MONAI's trainer and evaluator."""

from collections.abc import Callable
from typing import Any

import torch
from ignite.metrics import Average
from monai.engines import PrepareBatch
from monai.inferers import Inferer
from torch import nn

from cmf_common.precision import cpu_has_bfloat16


class PreparePatches(PrepareBatch):
    """Moves a batch to the device, and hands a positional network its `corners`."""

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> tuple:
        batch = {key: value.to(device, non_blocking=non_blocking) for key, value in batchdata.items()}
        return batch.pop("image"), batch.pop("label"), (), batch


class MixedPrecision(Inferer):
    """Runs the network in bfloat16 where the processor has it, and in float16 on other GPUs."""

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> torch.Tensor:
        dtype = torch.float16 if needs_loss_scaling(inputs.device) else torch.bfloat16
        # oneDNN's bfloat16 gradients are garbage where a feature map is smaller than the kernel.
        on_cpu = cpu_has_bfloat16() and min(inputs.shape[2:]) >= 32
        with torch.autocast(inputs.device.type, dtype, enabled=inputs.is_cuda or on_cpu):
            return network(inputs, *args, **kwargs)


def needs_loss_scaling(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.cuda.is_bf16_supported(False)


def mean_loss(loss: nn.Module) -> Average:
    return Average(lambda output: loss(output["pred"], output["label"]).item())

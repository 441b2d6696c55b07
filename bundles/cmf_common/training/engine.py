"""The pieces that `train.json` plugs into MONAI's trainer and evaluator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from ignite.metrics import Average
from monai.engines import PrepareBatch
from monai.inferers import Inferer
from torch import nn


class PreparePatches(PrepareBatch):
    """Moves a batch to the device, and hands a positional network its `corners`."""

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> tuple:
        batch = {key: value.to(device, non_blocking=non_blocking) for key, value in batchdata.items()}
        return batch.pop("image"), batch.pop("label"), (), batch


class MixedPrecision(Inferer):
    """Runs the network in bfloat16 where the processor has it, which halves the time of a step."""

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> torch.Tensor:
        native = torch.cuda.is_bf16_supported(False) if inputs.is_cuda else torch.cpu._is_avx512_bf16_supported()
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=native):
            return network(inputs, *args, **kwargs)


def mean_loss(loss: nn.Module) -> Average:
    return Average(lambda output: loss(output["pred"], output["label"]).item())

"""The default optimiser."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from cmf_common.precision import cpu_has_bfloat16

_NARROWEST = 16  # a kernel with fewer channels at either end reads the image or gives the classes


class KernelMuon(torch.optim.AdamW):
    """torch's Muon for the hidden 3x3x3 kernels, which it takes only as matrices, and AdamW for the rest."""

    def __init__(
        self, params: Iterable[torch.Tensor], lr: float, betas: tuple[float, float], weight_decay: float
    ) -> None:
        super().__init__(params, lr, betas, weight_decay=weight_decay)
        self.kernels = [one for one in self.param_groups[0]["params"] if _is_hidden(one)]
        self.matrices = [_as_matrix(kernel.detach()) for kernel in self.kernels]
        self.muon = torch.optim.Muon(self.matrices, lr, weight_decay, momentum=0.9, adjust_lr_fn="match_rms_adamw")

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for kernel, matrix in zip(self.kernels, self.matrices, strict=True):
            matrix.grad, kernel.grad = _as_matrix(kernel.grad), None  # AdamW skips what has no gradient
        self.muon.param_groups[0]["lr"] = self.param_groups[0]["lr"]
        with _KeepingFloat32() if self.matrices[0].is_cpu and not cpu_has_bfloat16() else nullcontext():
            self.muon.step()
        super().step()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"muon": self.muon.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "muon" in state_dict:  # release 0.1.0's checkpoints are of AdamW alone
            self.muon.load_state_dict(state_dict["muon"])
        super().load_state_dict(state_dict)


class _KeepingFloat32(TorchFunctionMode):
    """torch's Muon always computes in bfloat16. Where that is emulated, it takes as long as the rest of a step."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        return args[0].clone() if func is torch.Tensor.bfloat16 else func(*args, **kwargs or {})


def _is_hidden(weights: torch.Tensor) -> bool:
    return weights.shape[2:] == (3, 3, 3) and min(weights.shape[:2]) >= _NARROWEST


def _as_matrix(kernel: Any) -> torch.Tensor:
    """A view, since kernels are stored channels-last."""
    return kernel.movedim(1, -1).view(len(kernel), -1)

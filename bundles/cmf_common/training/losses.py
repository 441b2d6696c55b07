"""Losses that leave out what was not annotated."""

from __future__ import annotations

import torch
from torch import nn

from cmf_common.training.example import NOT_MANDIBLE, NOT_MIDFACE, UNKNOWN


def possible_classes(labels: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Two (batch, count, x, y, z) masks: each voxel's class where that is known, and the classes that it may be."""
    classes, labels = torch.arange(count, device=labels.device).view(1, -1, 1, 1, 1), labels[:, None]
    truth = (labels == classes).float()
    partial = (labels == NOT_MANDIBLE) & (classes != 2) | (labels == NOT_MIDFACE) & (classes != 1)
    return truth, truth + (partial | (labels == UNKNOWN))


class PartialLabelLoss(nn.Module):
    """Cross-entropy plus soft Dice over the batch. Logits (batch, classes, x, y, z), labels (batch, x, y, z)."""

    def __init__(self, foreground_weight: float = 1.0) -> None:
        super().__init__()
        self.foreground_weight = foreground_weight

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        chances = logits.contiguous().float().softmax(dim=1)
        truth, allowed = possible_classes(labels, logits.shape[1])
        weights = 1 + (self.foreground_weight - 1) * truth[:, 1:].sum(dim=1)
        entropy = -(weights * ((chances * allowed).sum(dim=1) + 1e-7).log()).mean()
        judged = (chances * (1 - allowed + truth))[:, 1:]
        overlap, size = ((judged * truth[:, 1:]).sum((0, 2, 3, 4)), (judged + truth[:, 1:]).sum((0, 2, 3, 4)))
        return 2 * entropy + 1 - (2 * overlap.sum() + 50) / (size.sum() + 50)


class HeatmapLoss(nn.Module):
    """Cross-entropy of each landmark's distribution over all cells and "absent", against a small Gaussian.

    Logits (batch, landmarks, x, y, z) are at half resolution. Labels (batch, landmarks, 4) hold the voxel index at
    full resolution (NaN if absent) and 1 if the landmark is known.
    """

    def __init__(self, sigma_cells: float = 0.6) -> None:
        super().__init__()
        self.sigma_cells = sigma_cells

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        batch, count, *shape = logits.shape
        flat = logits.permute(0, 2, 3, 4, 1).reshape(batch, -1, count).float()
        present, known = labels[..., 0].isfinite(), labels[..., 3]
        centre = (labels[..., :3].nan_to_num() - 0.5) / 2
        steps = torch.cartesian_prod(*[torch.arange(-1, 3, device=logits.device)] * 3)
        cells = centre.floor().long()[:, None] + steps[None, :, None]
        cells = torch.minimum(cells.clamp(min=0), cells.new_tensor(shape) - 1)
        target = (-(cells - centre[:, None]).square().sum(dim=-1) / (2 * self.sigma_cells**2)).softmax(dim=1)
        near = flat.gather(1, (cells[..., 0] * shape[1] + cells[..., 1]) * shape[2] + cells[..., 2])
        agreement = (target * (near - (target + 1e-9).log())).sum(dim=1)
        misfit = nn.functional.softplus(flat.logsumexp(dim=1)) - present * agreement
        return (misfit * known).sum() / known.sum().clamp(min=1)

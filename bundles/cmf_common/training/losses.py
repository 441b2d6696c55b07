"""Losses that leave out what was not annotated."""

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
    full resolution (NaN if absent) and 1 if the landmark is known. With `within_cells` the distribution is only over
    the cells that near the landmark, for a network that is told roughly where to look.
    """

    def __init__(self, sigma_cells: float = 0.6, within_cells: int | None = None) -> None:
        super().__init__()
        self.sigma_cells, self.within_cells = sigma_cells, within_cells

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        present, known = labels[..., 0].isfinite(), labels[..., 3]
        centre = (labels[..., :3].nan_to_num() - 0.5) / 2
        if self.within_cells:
            total, known = _around(logits, centre, self.within_cells)[0].logsumexp(dim=1), known * present
        else:
            total = nn.functional.softplus(_by_cell(logits).float().logsumexp(dim=1))
        near, distances_squared = _around(logits, centre, 2)
        target = (-distances_squared / (2 * self.sigma_cells**2)).softmax(dim=1)
        misfit = total - present * (target * (near - (target + 1e-9).log())).sum(dim=1)
        return (misfit * known).sum() / known.sum().clamp(min=1)


def _by_cell(logits: torch.Tensor) -> torch.Tensor:
    return logits.permute(0, 2, 3, 4, 1).flatten(1, 3)


def _around(logits: torch.Tensor, centre: torch.Tensor, reach: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The (batch, cells, landmarks) logits in a cube around each centre, moved to fit, and their squared distances."""
    shape = logits.shape[2:]
    sides = [min(2 * reach, size) for size in shape]
    steps = torch.cartesian_prod(*(torch.arange(side, device=logits.device) for side in sides))
    start = centre.floor().long() + 1 - reach
    for axis, side in enumerate(sides):  # by plain numbers, since a CUDA graph cannot copy from the host
        start[..., axis].clamp_(0, shape[axis] - side)
    cells = start[:, None] + steps[None, :, None]
    index = (cells[..., 0] * shape[1] + cells[..., 1]) * shape[2] + cells[..., 2]
    return _by_cell(logits).gather(1, index).float(), (cells - centre[:, None]).square().sum(dim=-1)

"""The papers' own losses. Like the default ones, they leave out what was not annotated."""

import torch
from torch import nn

from cmf_common.training.example import UNKNOWN
from cmf_common.training.losses import possible_classes


class JaccardLoss(nn.Module):
    """Soft Jaccard loss of each patch (the canal paper, section 5.1). Logits (batch, 1, z, y, x).

    If `weighted`, each counts by its foreground voxels over the most that any patch of the batch has.
    """

    def __init__(self, weighted: bool) -> None:
        super().__init__()
        self.weighted = weighted

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        chances = (logits[:, 0].float().sigmoid() * (labels != UNKNOWN)).flatten(1)
        truth = (labels == 1).flatten(1)
        overlap, counts = (chances * truth).sum(dim=1), truth.sum(dim=1)
        losses = 1 - overlap / (chances.sum(dim=1) + counts - overlap + 1e-6)
        return (losses * counts / counts.max().clamp(min=1) if self.weighted else losses).mean()


def _focal(chance_right: torch.Tensor, gamma: float) -> torch.Tensor:
    return -(1 - chance_right).clamp(min=0).pow(gamma) * (chance_right + 1e-7).log()


class FocalLoss(nn.Module):
    """SkullEngine's loss for bones. Logits (batch, classes, x, y, z), labels (batch, x, y, z)."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        allowed = possible_classes(labels, logits.shape[1])[1]
        return _focal((logits.float().softmax(dim=1) * allowed).sum(dim=1), self.gamma).mean()


class SphereLoss(nn.Module):
    """SkullEngine's loss for landmarks: a voxel within `radius` voxels of one has the nearest one's class.

    Logits are (batch, 1 + landmarks, x, y, z), and labels as for `HeatmapLoss`. Voxels out to `ignored_to` do not
    count. Since a landmark that nobody looked for may be anywhere, its class passes as background.
    """

    def __init__(self, radius: float, ignored_to: float, gamma: float) -> None:
        super().__init__()
        self.radius, self.ignored_to, self.gamma = radius, ignored_to, gamma

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        chances = logits.float().softmax(dim=1)
        classes, distance = self.targets(labels, logits.shape[2:])
        unknown = (chances[:, 1:] * (1 - labels[..., 3, None, None, None])).sum(dim=1)
        right = chances.gather(1, classes[:, None])[:, 0] + unknown * (classes == 0)
        return (_focal(right, self.gamma) * ((classes > 0) | (distance > self.ignored_to))).mean()

    def targets(self, labels: torch.Tensor, shape: torch.Size) -> tuple[torch.Tensor, torch.Tensor]:
        """Each voxel's class, and its distance from the nearest landmark; both (batch, x, y, z)."""
        centres = labels[..., :3].nan_to_num(1e4)
        x, y, z = (
            (torch.arange(size, device=labels.device) - centres[..., n, None]) ** 2 for n, size in enumerate(shape)
        )
        squared, nearest = (x[..., :, None, None] + y[..., None, :, None] + z[..., None, None, :]).min(dim=1)
        return (nearest + 1) * (squared <= self.radius**2), squared.sqrt()

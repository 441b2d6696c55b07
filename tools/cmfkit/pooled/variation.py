"""Makes a patch look new each time that it is shown. Nothing here waits for the device, so a CUDA graph can hold it."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from cmf_common.intensity import AIR, DENSEST

_UNMOVED = 0.2  # the share of patches that keep their voxels, and so their sharpness


class Warp:
    """A random smooth move of each patch in a batch. It never mirrors.

    Positions run from -1 to 1 between the outermost voxels' centres, in torch's order of axes, which is ours reversed.
    """

    def __init__(self, image: torch.Tensor, strength: float) -> None:
        self.shape, count = image.shape[2:], len(image)
        lattice = [side // 8 + 1 for side in self.shape]
        self.half_sides = torch.stack([image.new_full((), (side - 1) / 2) for side in reversed(self.shape)])
        eye, turn = torch.eye(3, device=image.device), _normal(image, 0.05, count, 3, 3)
        linear = turn - turn.mT + _normal(image, 0.03, count, 3, 3)
        linear = linear + eye * (_normal(image, 0.04, count, 1, 3) + _normal(image, 0.04, count, 1, 1))
        shift = _normal(image, 2, count, 3) / self.half_sides
        moves = functional.affine_grid(torch.cat([linear, shift[..., None]], 2), [count, 1, *lattice], True)
        bends = _resized(_normal(image, 2, count, 3, *(side // 20 + 2 for side in self.shape)), lattice)
        bends = (bends + _normal(image, 0.6, count, 3, *lattice)) / self.half_sides.view(3, 1, 1, 1)
        self.moves = (moves.movedim(-1, 1) + bends) * strength * (_uniform(image, 0, 1) > _UNMOVED)
        unmoved = functional.affine_grid(torch.eye(3, 4, device=image.device)[None], [1, 1, *self.shape], True)
        self.sources = unmoved + _resized(self.moves, self.shape).movedim(1, -1)

    def image(self, image: torch.Tensor) -> torch.Tensor:
        return self._sampled(image - AIR) + AIR

    def labels(self, labels: torch.Tensor) -> torch.Tensor:
        """Of the classes 0, 1 and 2."""
        first, second = (self._sampled(torch.stack([labels == 1, labels == 2], 1).float()) > 0.5).unbind(1)
        return (first + 2 * second).to(labels.dtype)

    def landmarks(self, labels: torch.Tensor) -> torch.Tensor:
        """As `HeatmapLoss` takes them. One that leaves the patch becomes absent."""
        moved = start = labels[..., :3].nan_to_num().flip(-1) / self.half_sides - 1
        for _ in range(10):
            moves = functional.grid_sample(self.moves, moved[:, :, None, None], "bilinear", "border", True)
            moved = start - moves[..., 0, 0].mT
        absent = labels[..., :1].isnan() | (moved.abs() > 1 + 0.5 / self.half_sides).any(dim=-1, keepdim=True)
        return torch.cat([((moved + 1) * self.half_sides).flip(-1).masked_fill(absent, torch.nan), labels[..., 3:]], -1)

    def _sampled(self, layers: torch.Tensor) -> torch.Tensor:
        return functional.grid_sample(layers, self.sources, align_corners=True)


def regraded(image: torch.Tensor) -> torch.Tensor:
    """Another scanner's greys: sharper or softer, shaded, bent, and noisier. Air and padding stay as they are."""
    smooth = functional.avg_pool3d(functional.pad(image, [1] * 6, "replicate"), 3, 1)
    greys = image + _uniform(image, -0.6, 1) * (image - smooth)
    shading = _resized(_normal(image, 0.08, len(image), 1, 4, 4, 4), image.shape[2:])
    greys = greys * (shading + _normal(image, 0.1, len(image), 1, 1, 1, 1)).exp()
    frequency = _uniform(image, 3, 9)
    greys = greys + _uniform(image, -0.4, 0.4) * (frequency * greys).sin() / frequency
    greys = greys + _uniform(image, -0.025, 0.025) + 0.04 * _uniform(image, 0, 1) ** 2 * torch.randn_like(image)
    return image.lerp(greys, ((image - AIR) / 0.2).clamp(0, 1)).clamp(AIR, DENSEST)


def varied(image: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A (batch, 1, x, y, z) image with its landmarks or, moved half as far, with its label maps."""
    dense = labels.ndim == 4
    warp = Warp(image, 0.5 if dense else 1.0)
    return regraded(warp.image(image)), warp.labels(labels) if dense else warp.landmarks(labels)


def _normal(like: torch.Tensor, deviation: float, *shape: int) -> torch.Tensor:
    return deviation * torch.randn(shape, device=like.device)


def _uniform(image: torch.Tensor, low: float, high: float) -> torch.Tensor:
    """One number for each patch."""
    return low + (high - low) * torch.rand(len(image), 1, 1, 1, 1, device=image.device)


def _resized(field: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    return functional.interpolate(field, tuple(shape), mode="trilinear", align_corners=True)

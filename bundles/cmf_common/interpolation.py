"""Linear interpolation into a tensor. Between grids whose axes are parallel it goes one axis at a time."""

import numpy as np
import torch

from cmf_common.grid import Grid
from cmf_common.volume import Volume


def interpolated(volume: Volume, grid: Grid, fill: float = 0, device: str | torch.device = "cpu") -> torch.Tensor:
    """`volume.resampled(grid, fill, as_float=True)` on `device`, and several times faster if the axes are parallel."""
    steps = np.linalg.solve(volume.grid.affine, grid.affine)[:3]
    sources = np.abs(steps[:, :3]).argmax(axis=0)  # the volume's axis that each of the grid's runs along
    drift = np.abs(steps[:, :3] * grid.shape) * (np.arange(3)[:, None] != sources)
    if drift.max() > 1e-3 or len(set(sources)) < 3 or not volume.voxels.size:
        return _oblique(volume, grid, fill, torch.device(device))
    places = [steps[s, 3] + steps[s, axis] * np.arange(grid.shape[axis]) for axis, s in enumerate(sources)]
    voxels = volume.voxels.transpose(sources)
    inside = [place.clip(0, size - 1) for place, size in zip(places, voxels.shape, strict=True)]
    window = tuple(slice(int(place.min()), int(place.max()) + 2) for place in inside)
    values = torch.from_numpy(voxels[window].T.astype(np.float32, order="C")).to(device)  # files store k slowest
    for axis in range(3):  # the slow pass, along the rows, comes first, before the other two have added voxels
        values = _along(values, 2 - axis, inside[axis] - window[axis].start)
    for axis, place in enumerate(places):
        outside = np.flatnonzero((place < -0.5) | (place >= voxels.shape[axis] - 0.5))
        values.index_fill_(2 - axis, torch.from_numpy(outside).to(device), fill)
    return values.permute(2, 1, 0)


def _oblique(volume: Volume, grid: Grid, fill: float, device: torch.device) -> torch.Tensor:
    source = volume.cropped(volume.grid.window(grid.box.grown(float(volume.grid.spacing_mm.max()))))
    if device.type == "cpu" or not source.voxels.size:  # ITK is quicker there
        return torch.from_numpy(volume.resampled(grid, fill, as_float=True).voxels).to(device)
    steps = torch.tensor(np.linalg.solve(source.grid.affine, grid.affine)[:3], dtype=torch.float32, device=device)
    i, j, k = (torch.arange(size, device=device)[:, None] * steps[:, axis] for axis, size in enumerate(grid.shape))
    places = (2 * (i[:, None, None] + j[:, None] + k + steps[:, 3]) + 1) / steps.new_tensor(source.grid.shape) - 1
    voxels = torch.from_numpy(source.voxels.T.astype(np.float32, order="C")).to(device)
    values = torch.nn.functional.grid_sample(voxels[None, None], places[None], "bilinear", "border", False)[0, 0]
    return values.masked_fill_(places.abs().amax(dim=-1) > 1, fill)


def _along(values: torch.Tensor, dim: int, places: np.ndarray) -> torch.Tensor:
    below = torch.from_numpy(places.astype(int)).to(values.device)
    above = (below + 1).clamp_(max=values.shape[dim] - 1)
    shares = torch.from_numpy(places % 1).to(values).view(-1, *[1] * (2 - dim))
    if dim == 2:  # `index_select` is slow along the last axis
        low, high = (values.gather(2, index.expand(*values.shape[:2], -1)) for index in (below, above))
        return low.lerp_(high, shares)
    return values.index_select(dim, below).lerp_(values.index_select(dim, above), shares)

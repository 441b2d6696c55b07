"""Fields on a grid, in torch: warped library volumes, noise and distances."""

from functools import cache

import numpy as np
import torch
from torch.nn import functional

from cmf_common.grid import Grid, Window
from cmf_common.volume import Volume, occupied_window
from cmfkit.simulator.spline import PointMap

_NOISE_SIDE = 128
_NOISE_SIGMAS = np.array([0.01, 0.6, 0.9, 1.4, 2.2, 3.5, 6, 11])


class Canvas:
    """A grid along the LPS axes. Maps are evaluated on a lattice every few mm and interpolated in between."""

    def __init__(self, grid: Grid, rng: np.random.Generator, device: torch.device) -> None:
        self.grid, self.rng, self.device = grid, rng, device
        self.spacing_mm = float(grid.spacing_mm[0])
        self.step = int(np.clip(round(4 / self.spacing_mm), 5, 10))
        self.nodes = tuple(-(-(size - 1) // self.step) + 1 for size in grid.shape)
        self.nodes_mm = grid.to_world(np.indices(self.nodes).reshape(3, -1).T * self.step)
        self.whole: Window = tuple(slice(0, size) for size in grid.shape)

    def tensor(self, values: object) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def locate(self, to_entry: PointMap, volume: Volume, surface: bool = True) -> tuple[Window, torch.Tensor] | None:
        """A window of the grid, and each of its voxels' position in `volume` as `read` wants it.

        With `surface`, the volume is a distance field and the window holds only the part near its inside.
        """
        nodes_mm = to_entry(self.nodes_mm)
        part = tuple(slice(0, size) for size in self.nodes)
        if surface:
            near = volume.at(nodes_mm) < min(self.step * self.spacing_mm, 8.0) + 1
            near &= volume.grid.contains(nodes_mm) | (self.spacing_mm > 1)
            if not near.any():
                return None
            part = tuple(slice(max(s.start - 1, 0), s.stop + 1) for s in occupied_window(near.reshape(self.nodes)))
        unit = 2 * volume.grid.to_index(nodes_mm) / (np.array(volume.grid.shape) - 1) - 1
        lattice = self.tensor(unit.reshape(*self.nodes, 3)[part])
        counts = [
            min((n - 1) * self.step + 1, size - s.start * self.step)
            for n, size, s in zip(lattice.shape, self.grid.shape, part, strict=False)
        ]
        for axis in (2, 1, 0):
            weights = self.tensor(_stretch(lattice.shape[axis], self.step)[: counts[axis]])
            lattice = (weights @ lattice.flatten(axis + 1)).unflatten(axis + 1, lattice.shape[axis + 1 :])
        starts = [s.start * self.step for s in part]
        return tuple(slice(start, start + count) for start, count in zip(starts, counts, strict=True)), lattice

    def read(
        self, volume: Volume, positions: torch.Tensor, nearest: bool = False, padding: str = "border"
    ) -> torch.Tensor:
        mode = "nearest" if nearest else "bilinear"
        return functional.grid_sample(_on_device(volume, self.device), positions[None], mode, padding, True)[0, 0]

    def warp(self, volume: Volume, to_entry: PointMap, nearest: bool = False, padding: str = "border") -> torch.Tensor:
        """A volume's values on the whole grid."""
        located = self.locate(to_entry, volume, surface=False)
        assert located is not None
        return self.read(volume, located[1], nearest, padding)

    def noise(self, scale_mm: float, window: Window | None = None) -> torch.Tensor:
        """Noise of unit variance whose features are about `scale_mm` in radius."""
        bank = _noise_bank(int(np.abs(_NOISE_SIGMAS - scale_mm / self.spacing_mm).argmin()), self.device)
        for axis, part in enumerate(window or self.whole):
            size = part.stop - part.start
            if size > _NOISE_SIDE:
                bank = bank.index_select(axis, (torch.arange(size, device=self.device) + part.start) % _NOISE_SIDE)
            else:
                bank = bank.narrow(axis, int(self.rng.integers(_NOISE_SIDE - size + 1)), size)
        return bank

    def axes_mm(self, window: Window) -> list[torch.Tensor]:
        """The x, y and z of a window's voxels, shaped to broadcast."""
        lines = [
            self.grid.affine[n, 3] + np.arange(s.start, s.stop) * self.grid.affine[n, n] for n, s in enumerate(window)
        ]
        return [self.tensor(line).view([-1 if n == axis else 1 for n in range(3)]) for axis, line in enumerate(lines)]

    def distance_to_segment(self, ends_mm: np.ndarray, window: Window) -> torch.Tensor:
        x, y, z = (axis - float(start) for axis, start in zip(self.axes_mm(window), ends_mm[0], strict=True))
        a, b, c = (ends_mm[1] - ends_mm[0]).tolist()
        along = ((x * a + y * b + z * c) / (a * a + b * b + c * c)).clamp_(0, 1)
        return ((x - along * a) ** 2 + (y - along * b) ** 2 + (z - along * c) ** 2).sqrt_()

    def cover(self, distance_mm: torch.Tensor) -> torch.Tensor:
        """The share of each voxel that lies inside a surface."""
        return (0.5 - distance_mm / self.spacing_mm).clamp_(0, 1)


@cache
def _stretch(nodes: int, step: int) -> np.ndarray:
    """The matrix that interpolates linearly from `nodes` values to one every 1 / `step`."""
    return (1 - np.abs(np.arange((nodes - 1) * step + 1)[:, None] / step - np.arange(nodes))).clip(0)


@cache
def _on_device(volume: Volume, device: torch.device) -> torch.Tensor:
    # grid_sample takes the first coordinate along the last axis, hence the transpose.
    return torch.from_numpy(np.ascontiguousarray(volume.voxels.T, np.float32))[None, None].to(device)


@cache
def _noise_bank(level: int, device: torch.device) -> torch.Tensor:
    white = torch.randn([_NOISE_SIDE] * 3, generator=torch.Generator().manual_seed(level))
    gain = torch.exp(-2 * (torch.pi * float(_NOISE_SIGMAS[level]) * torch.fft.fftfreq(_NOISE_SIDE)) ** 2)
    field = torch.fft.ifftn(torch.fft.fftn(white) * gain[:, None, None] * gain[:, None] * gain).real
    return ((field - field.mean()) / field.std()).to(device)

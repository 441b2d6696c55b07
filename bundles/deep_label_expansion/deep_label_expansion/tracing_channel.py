"""How the network is shown a tracing, in training and in use."""

import numpy as np
import torch

from cmf_common.grid import Box, Grid
from cmf_common.tubes import draw_lines

LINE_RADIUS_MM = 0.6


def tracing_channel(lines_mm: list[np.ndarray], grid: Grid) -> torch.Tensor:
    """1 on the lines and 0 elsewhere."""
    return torch.from_numpy(draw_lines(grid, lines_mm, LINE_RADIUS_MM).voxels).float()


def tracing_frame(line_mm: np.ndarray) -> Box:
    """The box that positions are relative to: that of one side's line, since a scan may have only one."""
    return Box.around(line_mm).grown(10)

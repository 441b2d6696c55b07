"""The baselines' networks, whose time does not depend on their weights, and the arithmetic in ours."""

import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from monai.networks.nets import DynUNet
from torch.utils.flop_counter import FlopCounterMode

from cmf_common.cases import Case, Job
from cmf_common.padunet import PadUNet
from cmfkit.chain import Chain


def _seconds(work: Callable[[], object], repeats: int) -> float:
    """The first pass only warms up."""
    times = []
    with torch.inference_mode():
        for _ in range(repeats + 1):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def baseline_tile_s(repeats: int) -> float:
    """DentalSegmentator's nnU-Net."""
    strides = [[1, 1, 1], *[[2, 2, 2]] * 4, [2, 2, 1]]
    network = DynUNet(3, 1, 6, [3] * 6, strides, strides[1:], filters=[32, 64, 128, 256, 320, 320]).eval()
    tile = torch.randn(1, 1, 128, 160, 112)
    return _seconds(lambda: network(tile), repeats)


def paper_block_s(repeats: int) -> float:
    """The canal paper's Positional PadUNet, in the memory layout that cmfkit runs it in."""
    network = PadUNet(1, 1, 32, True, 80, "zeros").eval().to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    block, corners = torch.randn(1, 1, 80, 80, 80), torch.zeros(1, 6)
    return _seconds(lambda: network(block, corners), repeats)


def machine() -> tuple[int, float]:
    """Threads, and the GFLOP/s of a large float32 matrix product."""
    matrix = torch.randn(3072, 3072)
    linear = torch.nn.Conv2d(3072, 3072, 1).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    image = matrix.view(1, 48, 64, 3072).permute(0, 3, 1, 2)
    # By both of torch's libraries, since each is slow on some processors.
    quickest_s = min(_seconds(lambda: matrix @ matrix, 3), _seconds(lambda: linear(image), 3))
    return torch.get_num_threads(), 2 * 3072**3 / 1e9 / quickest_s


def _conv_flop(image: torch.Size, kernel: torch.Size, *options: object, out_shape: torch.Size) -> int:
    return 2 * math.prod(out_shape) * math.prod(kernel[1:])


def stage_gflop(scan: Path) -> dict[str, float]:
    case, counts = Case(Job(scan, scan.with_name("unused"))), {}
    for runner in Chain(settings={"device": "cpu"}).runners:
        with FlopCounterMode(display=False, custom_mapping={torch.ops.aten.mkldnn_convolution: _conv_flop}) as counter:
            runner.process(case)
        counts[runner.name] = counter.get_total_flops() / 1e9
    return counts

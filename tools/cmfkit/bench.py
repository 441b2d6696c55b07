"""`cmfkit bench`: the whole process against the nnU-Net that users run today, on the same cores."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from cmf_common.errors import InputError

SHAPE, SPACING_MM = (360, 360, 330), 0.5
BASELINE_TILE, BASELINE_TILES = (128, 160, 112), 210


def benchmark(repeats: int) -> str:
    """This process stays small, since a child's peak memory counts that of its parent at the start."""
    with tempfile.TemporaryDirectory() as scratch:
        scan, output = Path(scratch) / "head.nii.gz", Path(scratch) / "out"
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(_write_scan, scan).result()
            tile_s, threads = pool.submit(_time_baseline_tile, repeats).result()
        runs = sorted((*_time_run(scan, output / str(number)), number) for number in range(repeats))
        seconds, _, middle = runs[len(runs) // 2]
        stages = json.loads((output / f"{middle}/head/summary.json").read_text("utf-8"))["stages"]
    shares = {name: stage["seconds"] for name, stage in stages.items()}
    shares["start-up, reading, writing"] = seconds - sum(shares.values())
    baseline_s = tile_s * BASELINE_TILES
    lines = [
        f"Simulated head, {'x'.join(map(str, SHAPE))} at {SPACING_MM} mm; CPU, {threads} threads; median of {repeats}",
        f"cmfkit run --no-report, whole process: {seconds:.1f} s, peak memory {max(run[1] for run in runs):.2f} GB",
        *(f"  {name}: {share:.1f} s" for name, share in shares.items()),
        f"Baseline, its network alone, extrapolated: {tile_s:.2f} s a tile x {BASELINE_TILES} = {baseline_s:.0f} s",
        f"Speed-up: {baseline_s / seconds:.0f} times",
    ]
    return "\n".join(lines)


def _write_scan(path: Path) -> None:
    from cmf_common.grid import Grid
    from cmf_common.scans import write_nifti
    from cmfkit.simulator.examples import Population
    from cmfkit.simulator.export import volumes_of

    example = Population("test", {"head": 1.0}, thickest_mm=0)[0]
    write_nifti(volumes_of(example, Grid.centred([0, 60, -50], SHAPE, SPACING_MM))["scan"], path)


def _time_baseline_tile(repeats: int) -> tuple[float, int]:
    """DentalSegmentator's architecture, whose time does not depend on its weights. The first pass only warms up."""
    import torch
    from monai.networks.nets import DynUNet

    strides = [[1, 1, 1], *[[2, 2, 2]] * 4, [2, 2, 1]]
    network = DynUNet(3, 1, 6, [3] * 6, strides, strides[1:], filters=[32, 64, 128, 256, 320, 320]).eval()
    tile, times = torch.randn(1, 1, *BASELINE_TILE), []
    with torch.inference_mode():
        for _ in range(repeats + 1):
            start = time.perf_counter()
            network(tile)
            times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), torch.get_num_threads()


def _time_run(scan: Path, output: Path) -> tuple[float, float]:
    """Seconds and peak GB of a new process. The memory is NaN on Windows."""
    command = [sys.executable, "-m", "cmfkit", "run", str(scan), "-o", str(output), "--no-report", "--device", "cpu"]
    start, peak_gb = time.perf_counter(), float("nan")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        messages = process.stderr.read() if process.stderr else ""
        if hasattr(os, "wait4"):
            _, process.returncode, usage = os.wait4(process.pid, 0)
            peak_gb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    if process.returncode:
        raise InputError(f"the timed run failed:\n{messages}")
    return time.perf_counter() - start, peak_gb

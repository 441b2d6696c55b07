"""What is timed. This process stays small, since a child's peak memory counts that of its parent at the start."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from cmf_common.errors import InputError
from cmfkit.bundles import BUNDLES_DIR

SHAPE, SPACING_MM = (360, 360, 330), 0.5
BASELINE_TILES, PAPER_BLOCKS = 210, 3 * 4 * 5
_LARGE = {
    "series": ((800, 800, 400), 0.2),
    "large.nii.gz": ((768, 768, 576), 0.3),
    "tenfold.nii": ((776, 776, 711), 0.232),
}


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float  # NaN on Windows
    stages: dict[str, float]

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, peak memory {self.peak_gb:.2f} GB"


def benchmark(repeats: int, everything: bool) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        _apart("scans.write_head", head := Path(scratch) / "head.nii.gz", SHAPE, SPACING_MM)
        yield from _headline(head, repeats)
        if everything:
            yield f"With the report and meshes: {_time(['cmfkit', 'run', head], repeats)}"
            yield from _canals(head, repeats)
            yield from _sizes(head)


def _headline(head: Path, repeats: int) -> Iterator[str]:
    (threads, peak), gflop = _apart("networks.machine"), _apart("networks.stage_gflop", head)
    tile_s, run = _apart("networks.baseline_tile_s", repeats), _time(["cmfkit", "run", head, "--no-report"], repeats)
    yield f"Simulated head, {_size(SHAPE, SPACING_MM)}; CPU, {threads} threads, {peak:.0f} GFLOP/s; median of {repeats}"
    yield f"cmfkit run --no-report, whole process: {run}"
    for name, seconds in (run.stages | {"start-up, reading, writing": run.seconds - sum(run.stages.values())}).items():
        work = f", {gflop[name]:.0f} GFLOP, {gflop[name] / seconds / peak:.0%} of the peak" if name in gflop else ""
        yield f"  {name}: {seconds:.1f} s{work}"
    baseline_s = tile_s * BASELINE_TILES
    yield f"Baseline, its network alone, extrapolated: {tile_s:.2f} s a tile x {BASELINE_TILES} = {baseline_s:.0f} s"
    yield f"Speed-up: {baseline_s / run.seconds:.0f} times"


def _canals(head: Path, repeats: int) -> Iterator[str]:
    def stage_s(bundle: str, *options: object) -> float:
        config = BUNDLES_DIR / bundle / "configs/inference.json"
        return _time(["monai.bundle", "run", "--config_file", config, *options], repeats).stages[bundle]

    _apart("scans.write_copy", head, jaw := head.with_name("jaw.nii"), (360, 280, 168), 0.3)
    own_s, paper_s = (
        stage_s("ian_segmentation", "--image", jaw),
        _apart("networks.paper_block_s", repeats) * PAPER_BLOCKS,
    )
    yield (
        f"ian_segmentation on {_size((360, 280, 168), 0.3)}, start-up aside: {own_s:.2f} s; the paper's network alone, "
        f"extrapolated: {paper_s:.0f} s; {paper_s / own_s:.0f} times"
    )
    traced = ("--image", head, "--tracing", head.with_name("tracing.mrk.json"))
    yield f"circle_expansion on the head, start-up and reading aside: {stage_s('circle_expansion', *traced):.2f} s"


def _sizes(head: Path) -> Iterator[str]:
    for name, size in _LARGE.items():
        _apart("scans.write_copy", head, scan := head.with_name(name), *size)
        bare, full = (_time(["cmfkit", "run", scan, *options]) for options in (["--no-report"], []))
        yield f"{_size(*size)}, {''.join(scan.suffixes) or 'DICOM'}: {bare}; with the report: {full}"
    _apart("scans.write_copy", head, small := head.with_name("small.nii"), (120, 120, 80), 1.0)
    copies = [shutil.copy(small, head.with_name(f"{number}.nii")) for number in range(50)]
    for count in (5, 50):
        run = _time(["cmfkit", "run", *copies[:count], "--no-report"])
        yield f"A batch of {count} of {_size((120, 120, 80), 1.0)}: {run}"


def _size(shape: tuple[int, ...], spacing_mm: float) -> str:
    return f"{'x'.join(map(str, shape))} at {spacing_mm} mm"


def _apart(function: str, *arguments: object) -> Any:
    """A function of this package's other modules, in a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_call, function, *arguments).result()


def _call(function: str, *arguments: object) -> Any:
    module, name = function.split(".")
    return getattr(importlib.import_module(f"cmfkit.bench.{module}"), name)(*arguments)


def _time(words: list[Any], repeats: int = 1) -> Timing:
    """The median run of `python -m WORDS`, each in a new process with a new output folder."""
    return sorted((_time_once(words) for _ in range(repeats)), key=lambda run: run.seconds)[repeats // 2]


def _time_once(words: list[Any]) -> Timing:
    with tempfile.TemporaryDirectory() as output:
        option = "--output" if words[0] == "cmfkit" else "--output_dir"
        command = [sys.executable, "-m", *map(str, words), option, output, "--device", "cpu"]
        start, peak_gb = time.perf_counter(), float("nan")
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            messages = process.stderr.read() if process.stderr else ""
            if hasattr(os, "wait4"):
                _, process.returncode, usage = os.wait4(process.pid, 0)
                peak_gb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        seconds = time.perf_counter() - start
        if process.returncode:
            raise InputError(f"the timed run failed:\n{messages}")
        stages = json.loads(next(Path(output).glob("*/summary.json")).read_text("utf-8"))["stages"]
    return Timing(seconds, peak_gb, {name: stage["seconds"] for name, stage in stages.items()})

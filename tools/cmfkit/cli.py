"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from cmf_common import __version__
from cmf_common.errors import InputError, root_input_error
from cmfkit.bundles import STAGES


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        arguments.command(arguments)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if (cause := root_input_error(error) or (error if isinstance(error, OSError) else None)) is None:
            raise
        print(f"error: {cause}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "cmfkit", description="Bones, nerve canals and landmarks from head CT and dental CBCT."
    )
    parser.add_argument("--version", action="version", version=f"cmfkit {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="find bones, canals and landmarks in scans")
    run.add_argument("scans", nargs="+", type=Path, metavar="SCAN", help="NIfTI, NRRD, MHA, or a DICOM folder")
    run.add_argument(
        "--tracing", action="append", type=Path, metavar="FILE", help="expand this tracing; may be repeated"
    )
    run.add_argument("--no-report", action="store_true", help="leave out meshes and the report (none are written yet)")
    run.set_defaults(command=_run)

    simulate = commands.add_parser("simulate", help="write simulated scans with their true labels")
    simulate.add_argument("--count", type=_positive(int), default=1)
    simulate.add_argument("--seed", type=int, default=0, help="the number of the first case (default: 0)")
    simulate.add_argument("--spacing", type=_positive(float), default=0.5, metavar="MM", help="default: 0.5")
    simulate.add_argument("--field", choices=["head", "face", "jaws", "small"], default="face", help="default: face")
    simulate.add_argument("--split", choices=["train", "validation", "test"], default="train", help="whose mandibles")
    simulate.add_argument(
        "--grey-step", type=_positive(int), default=1, metavar="HU", help="larger gives smaller files"
    )
    simulate.set_defaults(command=_simulate)

    train = commands.add_parser("train", help="train a bundle, on scans simulated on the fly or on your own")
    train.add_argument("bundle", choices=STAGES)
    train.add_argument("--stage", help="only this stage (default: all, in order)")
    train.add_argument("--dataset-dir", type=Path, metavar="DIR", help="case folders (default: simulate)")
    train.add_argument("--openkbp", type=Path, metavar="DIR", help="mix these real CTs into the coarse segmentation")
    train.add_argument("--epochs", type=_positive(int), help="of 100 steps each (default: the config's)")
    train.add_argument("--from-scratch", action="store_true", help="do not start from the shipped weights")
    train.add_argument(
        "--transfer-from", type=Path, metavar="FILE", help="from scratch, but with this stage's weights.pt"
    )
    train.set_defaults(command=_train)

    bench = commands.add_parser("bench", help="time the whole process against the nnU-Net baseline")
    bench.add_argument("--repeats", type=_positive(int), default=3)
    bench.set_defaults(command=_bench)

    templates = commands.add_parser("templates", help="rebuild the simulator's anatomy from the public sources")
    templates.add_argument("data_dir", type=Path, metavar="DATA")
    templates.set_defaults(command=_templates)

    for command in (run, simulate, train, templates):
        command.add_argument("-o", "--output", required=True, type=Path, metavar="OUT")
    for command in (run, simulate, train):
        command.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda if there is one")
    return parser


def _positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not above 0")
        return kind(text)

    return number


def _device(arguments: argparse.Namespace) -> str:
    import torch

    if arguments.device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: PyTorch finds no CUDA device")
    return arguments.device or ("cuda" if torch.cuda.is_available() else "cpu")


def _run(arguments: argparse.Namespace) -> None:
    from cmf_common.cases import list_jobs
    from cmfkit.chain import Chain
    from cmfkit.progress import progress_display

    jobs = list_jobs(arguments.scans, None, arguments.output, arguments.tracing)
    chain = Chain(traced=bool(arguments.tracing), device=_device(arguments))
    with progress_display(len(jobs) * (len(chain.runners) + 1)) as on_stage:
        chain.run(jobs, on_stage)


def _simulate(arguments: argparse.Namespace) -> None:
    from cmfkit.simulator.examples import Population
    from cmfkit.simulator.export import export_case

    population = Population(arguments.split, {arguments.field: 1.0}, thickest_mm=0, device=_device(arguments))
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        folder = arguments.output / f"simulated_{seed:04d}"
        export_case(population, seed, arguments.spacing, arguments.grey_step, folder)
        print(folder)


def _train(arguments: argparse.Namespace) -> None:
    from cmfkit.train import train_stage

    stages = STAGES[arguments.bundle]
    if arguments.stage not in (None, *stages):
        raise InputError(f"--stage {arguments.stage}: {arguments.bundle} has the stages {', '.join(stages)}")
    settings = {"output_dir": str(arguments.output), "device": _device(arguments)}
    if arguments.dataset_dir:
        settings["dataset_dir"] = str(arguments.dataset_dir)
    if arguments.epochs:
        settings["epochs"] = arguments.epochs
    if arguments.from_scratch or arguments.transfer_from:
        settings["initial_weights"] = ""
    if arguments.transfer_from:
        settings[f"transfer_from#{arguments.stage or stages[0]}"] = str(arguments.transfer_from)
    for stage in [arguments.stage] if arguments.stage else stages:
        train_stage(arguments.bundle, stage, settings, arguments.openkbp)


def _bench(arguments: argparse.Namespace) -> None:
    from cmfkit.bench import benchmark

    print(benchmark(arguments.repeats))


def _templates(arguments: argparse.Namespace) -> None:
    from cmfkit.templates.build import build_library

    build_library(arguments.data_dir, arguments.output)

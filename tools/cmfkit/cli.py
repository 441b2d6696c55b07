"""The command line. It imports no torch, so that `--help` is quick; `commands` does the work."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from cmf_common import __version__
from cmf_common.errors import root_input_error
from cmfkit.bundles import ALL_BUNDLES, STAGES

FIELDS = ["head", "face", "jaws", "mandible", "maxilla", "small", "sector", "elsewhere"]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see `{self.prog} --help`\n")


def program() -> int:
    """`main` in a process of its own, which may be tuned for it."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch otherwise faults each large tensor in by small pages
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads otherwise spin on torch's cores
    sys.setswitchinterval(0.001)  # a thread that reads or writes otherwise waits 5 ms after each small block
    gc.set_threshold(200_000)  # importing torch and MONAI makes a million objects and no garbage
    if sys.argv[1:2] == ["run"]:  # MONAI imports ignite if it can, and with it much of torch that only training needs
        sys.modules["ignite"] = None  # type: ignore[assignment]
    try:
        return main()
    finally:
        gc.freeze()  # nor need they be searched at exit


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        from cmfkit.commands import perform

        perform(arguments)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if (cause := root_input_error(error) or (error if isinstance(error, OSError) else None)) is None:
            raise
        print(f"error: {cause}", file=sys.stderr)
        return 1
    return 0


def _parser() -> Parser:
    parser = Parser("cmfkit", description="Bones, nerve canals and landmarks from head CT and dental CBCT.")
    parser.add_argument("--version", action="version", version=f"cmfkit {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for name, purpose, *options in (
        ("run", "find bones, canals and landmarks in scans", _run, _output, _weights, _device),
        ("measure", "measure implants, masks and corrected landmarks", _measure),
        ("import", "check labelled scans and write a data list, or convert a checkpoint", _import, _output),
        ("train", "train a bundle, or run a paper's whole recipe", _train, _output, _weights, _tuning, _device),
        ("evaluate", "score results against labels", _evaluate, _output, _weights, _device),
        ("reproduce", "rerun the canal paper's tables", _reproduce, _output, _tuning, _device),
        ("pack", "write the bundles as zips, or one with your own weights", _output, _weights),
        ("label-app", "prepare a MONAI Label app", _label_app, _output, _weights),
        ("simulate", "write simulated scans with their true labels", _simulate, _output, _device),
        ("bench", "time the whole process against the nnU-Net baseline", _bench),
        ("shapes", "fit the landmarks' shape models to simulated people", _fold, _output),
        ("templates", "rebuild the simulator's anatomy from the public sources", _templates, _output),
    ):
        command = commands.add_parser(name, help=purpose, description=purpose)
        for add in options:
            add(command)
    return parser


def _output(command: Parser) -> None:
    command.add_argument("-o", "--output", required=True, type=Path, metavar="OUT")


def _device(command: Parser) -> None:
    command.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda if there is one")


def _weights(command: Parser) -> None:
    text = "a model.pt, a training run's folder or a bundle's zip, in place of the shipped weights; may be repeated"
    command.add_argument("--weights", action="append", default=[], type=Path, metavar="PATH", help=text)


def _tuning(command: Parser) -> None:
    command.add_argument("--epochs", type=_positive(int), help="of each stage (default: the config's)")
    command.add_argument("--seed", type=_natural, help="default: 0")
    command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="any entry of the configs")


def _fold(command: Parser) -> None:
    command.add_argument(
        "--fold", action="store_true", help="keep one head and one dentition out of the training split"
    )


def _run(command: Parser) -> None:
    command.add_argument(
        "scans", nargs="+", type=Path, metavar="SCAN", help="a scan file, DICOM folder or zip, or a folder of them"
    )
    command.add_argument("--series", metavar="N", help="which series of a DICOM export, by number or UID")
    command.add_argument("--tracing", action="append", type=Path, metavar="FILE", help="expand it; may be repeated")
    text = "someone's bundle, as a zip or folder, in place of the shipped one; its code will run"
    command.add_argument("--bundle", action="append", default=[], type=Path, dest="shared", metavar="PATH", help=text)
    command.add_argument("--no-report", action="store_true", help="leave out the report, meshes and .seg.nrrd")
    command.add_argument("--dicom-seg", action="store_true", help="also write a DICOM SEG, which names the patient")


def _measure(command: Parser) -> None:
    command.add_argument("source", type=Path, metavar="CASE", help="a case's result folder, or a landmark file")
    command.add_argument("--landmarks", type=Path, metavar="FILE", help="corrected ones (default: the folder's own)")
    command.add_argument("--checked", action="store_true", help="you have checked every placed landmark")
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    command.add_argument("--implant", type=Path, metavar="LINE", help="a Slicer line from neck to tip", **several)
    command.add_argument("--diameter", type=_positive(float), metavar="MM", help="of all, or of each", **several)
    command.add_argument("--mask", type=Path, metavar="FILE", help="a tooth or other mask", **several)


def _import(command: Parser) -> None:
    command.add_argument("source", type=Path, metavar="SOURCE", help="Maxillo, ToothFairy 1 to 3, or a plain folder")
    command.add_argument(
        "--label", action="append", default=[], metavar="VALUE=NAME", help="what a value or segment is"
    )
    command.add_argument("--landmark-list", type=Path, metavar="CSV", help="your own landmarks: name, group, mirror")
    command.add_argument("--alpha-shape", action="store_true", help="smooth jagged canal labels")
    command.add_argument("--skip-bad", action="store_true", help="leave out the cases that have a problem")
    command.add_argument("--seed", type=_natural, default=0, help="of the 70/10/20 split (default: 0)")
    command.add_argument("--padding", choices=["zeros", "replicate"], help="if SOURCE is a canal paper's checkpoint")


def _train(command: Parser) -> None:
    command.add_argument("bundle", choices=["ian", "skull", *STAGES], help="a recipe or one bundle")
    command.add_argument(
        "--dataset-dir", type=Path, metavar="DIR", help="labelled scans (a bundle's default: simulate)"
    )
    command.add_argument("--paper", action="store_true", help="the paper's networks and settings, from scratch")
    command.add_argument("--row", type=int, choices=range(1, 9), help="this row of the canal paper's Table 2")
    command.add_argument("--table5-split", type=int, choices=range(1, 7), help="one of its Table 5's splits")
    command.add_argument("--from-scratch", action="store_true", help="do not start from the shipped weights")
    command.add_argument("--stage", help="only this stage of the bundle (default: all, in order)")
    command.add_argument("--transfer-from", type=Path, metavar="FILE", help="from scratch, but with this weights.pt")
    command.add_argument("--openkbp", type=Path, metavar="DIR", help="mix these real CTs into simulated ones")
    _fold(command)


def _evaluate(command: Parser) -> None:
    command.add_argument("data", type=Path, metavar="DATA", help="a folder that `cmfkit import` or `simulate` wrote")
    command.add_argument("--split", choices=["training", "validation", "test", "all"], help="default: test")
    command.add_argument("--table5-split", type=int, choices=range(1, 7), help="as given to `cmfkit train`")
    command.add_argument("--bundle", choices=ALL_BUNDLES, help="default: the whole chain")
    command.add_argument("--results", type=Path, metavar="DIR", help="score these results, and run nothing")


def _reproduce(command: Parser) -> None:
    command.add_argument("dataset_dir", type=Path, metavar="DATA", help="Maxillo, or any data with canals and tracings")
    command.add_argument("--rows", type=int, nargs="+", choices=range(1, 9), metavar="N", help="default: all")
    command.add_argument("--table5", action="store_true", help="Table 5 instead of Tables 2 and 4")
    command.add_argument("--small", action="store_true", help="small networks and short runs, for a CPU")


def _label_app(command: Parser) -> None:
    command.add_argument("--studies", type=Path, metavar="DIR", help="the scans to label (default: OUT/studies)")
    command.add_argument("--port", type=_positive(int), default=8000)


def _simulate(command: Parser) -> None:
    command.add_argument("--count", type=_positive(int), default=1)
    command.add_argument("--seed", type=_natural, default=0, help="the number of the first case (default: 0)")
    command.add_argument("--spacing", type=_positive(float), default=0.5, metavar="MM", help="default: 0.5")
    command.add_argument("--field", choices=FIELDS, default="face", help="default: face")
    command.add_argument("--split", choices=["train", "validation", "test"], default="train", help="whose mandibles")
    _fold(command)
    command.add_argument("--grey-step", type=_positive(int), default=1, metavar="HU", help="larger gives smaller files")


def _bench(command: Parser) -> None:
    command.add_argument("--repeats", type=_positive(int), default=3)
    command.add_argument("--all", action="store_true", help="also the report, the canal bundles, large scans, a batch")


def _templates(command: Parser) -> None:
    command.add_argument("data_dir", type=Path, metavar="DATA")
    command.add_argument("--makehuman", type=Path, metavar="DIR", help="MPFB2's data folder, for the modelled faces")


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 0")
    return int(text)


def _positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not above 0")
        return kind(text)

    return number

"""What each command does with its arguments. Each imports only what it needs."""

from argparse import Namespace
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from cmf_common.errors import InputError
from cmfkit.bundles import STAGES
from cmfkit.progress import logged, progress_display

_CANAL_BUNDLES = ("ian_segmentation", "deep_label_expansion", "circle_expansion")


def _device(arguments: Namespace) -> str:
    import torch

    if arguments.device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: PyTorch finds no CUDA device")
    return arguments.device or ("cuda" if torch.cuda.is_available() else "cpu")


def _settings(arguments: Namespace, bundles: Iterable[str] = (), paper: bool = False) -> dict[str, Any]:
    from cmfkit.settings import parse_settings

    given = {key: value for key in ("epochs", "seed", "split", "table5_split") if (value := vars(arguments).get(key))}
    return parse_settings(vars(arguments).get("set", []), bundles, paper) | given | {"device": _device(arguments)}


def run(arguments: Namespace) -> None:
    from cmf_common.cases import reading_ahead
    from cmf_common.jobs import list_jobs

    jobs = list_jobs(arguments.scans, None, arguments.output, arguments.tracing, arguments.series)
    read = reading_ahead(jobs[0])

    from cmfkit.chain import Chain, chain_of
    from cmfkit.derived import Derived
    from cmfkit.weight_files import roots_by_bundle, weights_by_bundle

    roots, weights = roots_by_bundle(arguments.shared), weights_by_bundle(arguments.weights)
    bundles = chain_of(bool(arguments.tracing))
    _require_used(weights, bundles)
    if unused := roots.keys() - set(bundles):
        raise InputError(f"{roots[min(unused)]}: is {min(unused)}, which this command does not run")
    chain = Chain(bundles, weights, _settings(arguments), roots)
    with progress_display(len(jobs) * (len(chain.runners) + 1)) as on_stage:
        chain.run(jobs, Derived(not arguments.no_report, arguments.dicom_seg), on_stage, read)


def pack(arguments: Namespace) -> None:
    from cmfkit.packing import write_zips
    from cmfkit.weight_files import weights_by_bundle

    print(*write_zips(arguments.output, weights_by_bundle(arguments.weights)), sep="\n")


def label_app(arguments: Namespace) -> None:
    from cmfkit.label_app import prepare_app
    from cmfkit.weight_files import weights_by_bundle

    print(prepare_app(arguments.output, arguments.studies, arguments.port, weights_by_bundle(arguments.weights)))


def measure(arguments: Namespace) -> None:
    from cmfkit.measure import Request, measure

    lines, diameters = arguments.implant, arguments.diameter
    if len(diameters) not in ((1, len(lines)) if lines else (0,)):
        raise InputError(f"{len(diameters)} diameters for {len(lines)} implants; give one --diameter, or one for each")
    if wrong := [value for value in diameters if not 1 <= value <= 10]:
        raise InputError(f"--diameter {wrong[0]:g}: expected 1 to 10 mm")
    implants = list(zip(lines, diameters * len(lines), strict=False))
    request = Request(arguments.landmarks, arguments.checked, implants, arguments.mask)
    print("\n".join(measure(arguments.source, request)))


def _require_used(weights: dict[str, Any], bundles: Iterable[str]) -> None:
    if weights and not weights.keys() & set(bundles):
        bundle, file = next(iter(weights.items()))
        raise InputError(f"{file}: weights of {bundle}, which this command does not run")


@logged()
def import_(arguments: Namespace) -> None:
    from cmfkit.datasets.importing import Import
    from cmfkit.weight_files import import_checkpoint

    if arguments.source.is_file():
        import_checkpoint(arguments.source, arguments.padding, arguments.output)
    else:
        options = (arguments.label, arguments.landmark_list, arguments.alpha_shape, arguments.skip_bad)
        Import(arguments.source, *options, arguments.seed).write(arguments.output)


@logged()
def train(arguments: Namespace) -> None:
    from cmfkit import recipes
    from cmfkit.chain import BONE_BUNDLES
    from cmfkit.train import Training
    from cmfkit.weight_files import weights_by_bundle

    name, paper = arguments.bundle, arguments.paper or bool(arguments.row)
    bundles = {"ian": _CANAL_BUNDLES, "skull": BONE_BUNDLES}.get(name, (name,))
    _refuse_misplaced(arguments)
    training = Training(
        arguments.output,
        arguments.dataset_dir,
        _settings(arguments, bundles, paper),
        paper,
        arguments.row or (8 if name == "ian" and paper else None),
        weights_by_bundle(arguments.weights),
        arguments.from_scratch or bool(arguments.transfer_from),
        arguments.openkbp,
        arguments.fold,
    )
    _require_used(dict(training.weights), bundles)
    if name in STAGES:
        stages = [arguments.stage] if arguments.stage else training.stages(name)
        first = (
            {f"transfer_from#{stages[0]}": str(arguments.transfer_from.absolute())} if arguments.transfer_from else {}
        )
        for stage in stages:
            training.run_stage(name, stage, first)
    else:
        (recipes.train_ian if name == "ian" else recipes.train_skull)(recipes.with_imported_data(training))


def _refuse_misplaced(arguments: Namespace) -> None:
    name, stages = arguments.bundle, STAGES.get(arguments.bundle, ())
    if arguments.stage not in (None, *stages):
        raise InputError(
            f"--stage {arguments.stage}: {name} has "
            + (f"the stages {', '.join(stages)}" if stages else "no stages to choose")
        )
    refusals = {
        "--row needs `cmfkit train ian`": arguments.row and name != "ian",
        "--transfer-from needs one bundle, not a recipe": arguments.transfer_from and not stages,
        "--openkbp and --fold are for simulated scans, not --dataset-dir": arguments.dataset_dir
        and (arguments.openkbp or arguments.fold),
    }
    if refused := [message for message, applies in refusals.items() if applies]:
        raise InputError(refused[0])


@logged()
def evaluate(arguments: Namespace) -> None:
    from cmfkit.chain import Chain, chain_of
    from cmfkit.evaluate import bundles_for, evaluation_of
    from cmfkit.weight_files import weights_by_bundle

    settings, weights = _settings(arguments), weights_by_bundle(arguments.weights)
    bundles = bundles_for(arguments.bundle, weights) if arguments.bundle else chain_of(False)
    _require_used(weights, () if arguments.results else bundles)
    evaluation = evaluation_of(
        bundles[-1:] if arguments.bundle else bundles, arguments.data, arguments.output, settings
    )
    if arguments.results:
        evaluation.score_stored(arguments.results)
    else:
        evaluation.run(Chain(bundles, weights, settings).process)


@logged()
def reproduce(arguments: Namespace) -> None:
    from cmfkit.recipes import with_imported_data
    from cmfkit.reproduce import TABLE_2, TABLE_5, table_5, tables_2_and_4
    from cmfkit.train import Training

    training = Training(arguments.output, arguments.dataset_dir, _settings(arguments, _CANAL_BUNDLES, True))
    tables, rows = (table_5, TABLE_5) if arguments.table5 else (tables_2_and_4, TABLE_2)
    tables(with_imported_data(training), arguments.rows or list(rows), arguments.small)


def simulate(arguments: Namespace) -> None:
    from cmfkit.simulator.examples import Population
    from cmfkit.simulator.export import export_case

    fields = {arguments.field: 1.0}
    population = Population(arguments.split, fields, thickest_mm=0, fold=arguments.fold, device=_device(arguments))
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        folder = arguments.output / f"simulated_{seed:04d}"
        export_case(population, seed, arguments.spacing, arguments.grey_step, folder)
        print(folder)


def bench(arguments: Namespace) -> None:
    from cmfkit.bench.targets import benchmark

    for line in benchmark(arguments.repeats, arguments.all):
        print(line, flush=True)


def templates(arguments: Namespace) -> None:
    from cmfkit.templates.build import build_library

    build_library(arguments.data_dir, arguments.output, arguments.makehuman)


def shapes(arguments: Namespace) -> None:
    from cmfkit.templates.shapes import build_shape_models

    build_shape_models(arguments.output, arguments.fold)


_ALL = (run, measure, import_, train, evaluate, reproduce, pack, label_app, simulate, bench, shapes, templates)


def perform(arguments: Namespace) -> None:
    command = next(one for one in _ALL if one.__name__.rstrip("_").replace("_", "-") == arguments.command)
    with ExitStack() as stack:
        for option in filter(vars(arguments).get, ("weights", "shared")):
            from cmfkit.weight_files import unpacked

            setattr(arguments, option, stack.enter_context(unpacked(getattr(arguments, option))))
        command(arguments)

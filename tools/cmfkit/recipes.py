"""`cmfkit train ian` and `cmfkit train skull`: each paper's stages in order, then the scores on the test cases."""

import logging
from dataclasses import replace
from pathlib import Path

from monai.bundle import ConfigParser

from cmf_common import ranks
from cmf_common.cases import Case, Job
from cmf_common.configs import as_setting
from cmf_common.datalist import FILE_NAME, DataList, Entry, read_datalist
from cmf_common.errors import InputError
from cmf_common.evaluation.scoring import Row
from cmf_common.runner import raise_failures, run_jobs
from cmf_common.tables import read_text
from cmfkit.chain import BONE_BUNDLES, Chain, load_runner
from cmfkit.datasets.importing import Import
from cmfkit.evaluate import evaluate_bundle, evaluation_of
from cmfkit.train import Training

logger = logging.getLogger("cmfkit")
CANAL, EXPANSION = "ian_segmentation", "deep_label_expansion"
_GROUPS = {"bone": "bone", "close_up": "bone", "face": "face", "teeth": "tooth"}


def with_imported_data(training: Training) -> Training:
    """A folder that is no data list is imported into the run's `data/`, once."""
    if not training.data:
        raise InputError("a recipe needs labelled scans: give --dataset-dir")
    ranks.join(training.settings.get("device", "cpu"))
    if training.data.is_file() or (training.data / FILE_NAME).exists():
        return training
    imported, origin = training.output / "data", str(training.data.resolve())
    if not ranks.rank() and not imported.exists():
        Import(training.data, seed=training.settings.get("seed", 0)).write(imported)
        (imported / "origin.txt").write_text(origin, "utf-8")
    ranks.wait_for_all()
    if read_text(imported / "origin.txt") != origin:
        raise InputError(f"{imported}: was imported from another folder than {origin}; choose a new output folder")
    return replace(training, data=imported)


def _datalist(training: Training) -> DataList:
    return read_datalist(training.data, training.settings.get("table5_split"))


def train_expansion(training: Training) -> Path:
    run = training.into(EXPANSION)
    for stage in run.stages(EXPANSION):
        run.run_stage(EXPANSION, stage)
    return run.output / "model.pt"


def train_ian(training: Training, folder: str = CANAL) -> list[Row]:
    """The canal paper's section 5.3: train the expansion, expand the tracings, pre-train on them, and fine-tune."""
    splits = _datalist(training).splits
    config = ConfigParser.load_config_files(training.config_files(CANAL))
    if not training.paper and splits["sparse"]:
        config["pretraining_labels"] = "deep"
    config |= training.settings
    labels = {"training": config["training_labels"], "sparse": config["pretraining_labels"]}
    if labels["sparse"] and not splits["sparse"]:
        raise InputError(
            f"{training.data}: no case has only a tracing, so there is nothing to pre-train on; try --row 6"
        )
    expansion = training.weights.get(EXPANSION)
    traced = all(any(one.canal and one.tracing for one in splits[split]) for split in ("training", "validation"))
    if ("deep" in labels.values() or not training.paper) and traced:
        expansion = train_expansion(training)
    elif "deep" in labels.values() and not training.starts_trained(EXPANSION):
        raise InputError(
            f"{training.data}: the expansion needs training and validation cases with a canal and a tracing"
        )
    for split, kind in labels.items():
        if kind not in (None, "dense"):
            _expand(splits[split], kind, expansion, training)
    run = training.into(folder)
    own = {"pretraining_labels": labels["sparse"], "expanded_dir": as_setting(training.output / "expanded")}
    for stage in ["pretraining"] * bool(labels["sparse"]) + run.stages(CANAL):
        run.run_stage(CANAL, stage, own)
    if not any(entry.canal for entry in splits["test"]):
        return []
    assert training.data
    return evaluate_bundle(
        CANAL, training.data, run.output / "test", {CANAL: run.output / "model.pt"}, training.settings
    )


def _expand(entries: list[Entry], kind: str, weights: Path | None, training: Training) -> None:
    """Into `expanded/<kind>/<case>/`. What these weights have expanded before is kept."""
    bundle = {"circle": "circle_expansion", "deep": EXPANSION}.get(kind)
    if not bundle:
        raise InputError(f"the labels are {kind!r}; expected dense, circle or deep")
    runner = load_runner(bundle, weights if kind == "deep" else None, **training.settings)
    jobs = [
        Job(one.image, training.output / "expanded" / kind / one.name, (one.tracing,)) for one in entries if one.tracing
    ]

    def unless_done(case: Case) -> bool:
        if fresh := not case.results.complete({runner.name: runner.key(case.job)}):
            runner.process(case)
        return fresh

    raise_failures(run_jobs(jobs, unless_done), len(jobs))


def train_skull(training: Training) -> list[Row]:
    """SkullEngine's section 2. A stage that the data has no labels for is skipped, and keeps its initial weights."""
    datalist = _datalist(training)
    has_bones = any(entry.bones for entry in datalist.splits["training"])
    if not has_bones and not (training.starts_trained(BONE_BUNDLES[0]) and datalist.landmarks.names()):
        raise InputError(f"{training.data}: no training case has bone labels, which this recipe starts from")
    weights = dict(training.weights)
    for bundle in BONE_BUNDLES:
        run = training.into(bundle)
        for stage in run.stages(bundle):
            if not (datalist.landmarks.names(_GROUPS[stage]) if stage in _GROUPS else has_bones):
                logger.info("%s: skipped, since the data has no labels for it", stage)
                continue
            segmentation = as_setting(training.output / BONE_BUNDLES[0] / "segmentation/weights.pt")
            run.run_stage(bundle, stage, {"transfer_from": {stage: segmentation}} if stage == "teeth" else {})
            weights[bundle] = run.output / "model.pt"
    if not datalist.splits["test"]:
        return []
    assert training.data
    evaluation = evaluation_of(BONE_BUNDLES, training.data, training.output / "test", training.settings)
    return evaluation.run(Chain(BONE_BUNDLES, weights, training.settings).process)

"""`cmfkit evaluate`: scores the chain, or the bundles that a result needs, on labelled cases."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from monai.bundle import ConfigParser

from cmf_common.configs import Settings, config_files
from cmf_common.evaluation.run import Evaluation
from cmf_common.evaluation.scoring import Row
from cmf_common.notes import Notes
from cmf_common.weights import read_weights
from cmfkit.bundles import BUNDLES_DIR
from cmfkit.chain import Chain


def bundles_for(bundle: str, weights: Mapping[str, Path]) -> tuple[str, ...]:
    """The bundle, after the coarse one if it crops by that."""
    file = weights.get(bundle)
    whole_volume = bundle == "ian_segmentation" and file and Notes.of(read_weights(file), file).overlays
    alone = whole_volume or bundle == "skull_coarse_jsd" or bundle.endswith("_expansion")
    return (bundle,) if alone else ("skull_coarse_jsd", bundle)


def evaluation_of(bundles: Sequence[str], data: Path, output: Path, settings: Settings) -> Evaluation:
    """It scores what those bundles' `evaluate.json` score."""
    configs = [
        ConfigParser.load_config_files(config_files(BUNDLES_DIR / bundle, "evaluate"))["evaluation"]
        for bundle in bundles
    ]
    return Evaluation(
        name=bundles[0] if len(bundles) == 1 else "chain",
        scored=[kind for config in configs for kind in config["scored"]],
        dataset_dir=data,
        output_dir=output,
        traced=configs[-1].get("traced", False),
        **{key: settings[key] for key in ("split", "table5_split", "device") if key in settings},
    )


def evaluate_bundle(
    bundle: str, data: Path, output: Path, weights: Mapping[str, Path], settings: Settings
) -> list[Row]:
    evaluation = evaluation_of([bundle], data, output, settings)
    return evaluation.run(Chain(bundles_for(bundle, weights), weights, settings).process)

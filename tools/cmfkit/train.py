"""`cmfkit train`: runs a bundle's `train.json`, stage by stage, on simulated or stored examples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from cmfkit import openkbp
from cmfkit.bundles import BUNDLES_DIR
from cmfkit.simulator.examples import Population
from cmfkit.simulator.person import Build

_ANY = {"head": 0.42, "face": 0.22, "jaws": 0.16, "mandible": 0.06, "maxilla": 0.06, "small": 0.08}
_HEADS = {"head": 0.55, "face": 0.22, "jaws": 0.12, "mandible": 0.03, "maxilla": 0.04, "small": 0.04}
_JAWS = {"head": 0.25, "face": 0.2, "jaws": 0.35, "mandible": 0.1, "small": 0.1}
_BONES = {Build.PAINTED: 0.6, Build.GRAFTED: 0.12, Build.INTACT: 0.18, Build.DRY: 0.1}
_PAINTED_JAW = {Build.PAINTED: 0.75, Build.GRAFTED: 0.25}
POPULATIONS = {
    "segmentation": Population(fields=_ANY, builds=_BONES, no_head_share=0.06, thickest_mm=4),
    "bone": Population(fields=_HEADS, builds=_BONES, no_head_share=0.02, thickest_mm=4),
    "face": Population(fields=_HEADS, builds=_BONES | {Build.DRY: 0.03}, no_head_share=0.02, thickest_mm=4),
    "surface": Population(fields=_ANY, builds=_BONES, thickest_mm=2),
    "thin_bone": Population(fields={"head": 0.7, "face": 0.3}, builds=_BONES, thickest_mm=2),
    "teeth": Population(fields=_JAWS | {"maxilla": 0.05}, builds=_BONES | {Build.INTACT: 0.02}, thickest_mm=2),
    "canal": Population(fields=_JAWS, builds=_PAINTED_JAW, thickest_mm=1.4),
    "expansion": Population(fields=_JAWS, builds=_PAINTED_JAW, thickest_mm=1.4),
}


@dataclass
class Mixture(Sequence):
    """Simulated examples, with every `period`th one real."""

    simulated: Sequence
    real: Sequence
    period: int = 3

    def __len__(self) -> int:
        return len(self.simulated)

    def __getitem__(self, index: Any) -> Any:
        return self.simulated[index] if index % self.period else self.real[index // self.period % len(self.real)]


def train_stage(
    bundle: str, stage: str, settings: dict[str, Any], openkbp_dir: Path | None = None, fold: bool = False
) -> None:
    """`settings` override entries of the config. Without a `dataset_dir` among them, scans are simulated on the fly."""
    config = BUNDLES_DIR / bundle / "configs/train.json"
    workflow = ConfigWorkflow(str(config), workflow_type="train", stage=stage, **settings)
    if not settings.get("dataset_dir"):
        simulated = replace(POPULATIONS[stage], fold=fold, device=workflow.parser.get_parsed_content("device"))
        mixed = openkbp_dir and stage == "segmentation"
        training = Mixture(simulated, openkbp.read_examples(openkbp_dir)) if openkbp_dir and mixed else simulated
        # As expressions, so that the parser neither copies nor searches the endless lists.
        workflow.parser.globals["simulated"] = (training, replace(simulated, split="validation"))
        workflow.parser["examples"] = "$simulated"
    workflow.initialize()
    workflow.run()

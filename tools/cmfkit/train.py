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

_JAWS = {"head": 0.3, "face": 0.2, "jaws": 0.4, "small": 0.1}
POPULATIONS = {
    "segmentation": Population(intact_share=0.3, thickest_mm=4),
    "bone": Population(
        fields={"head": 0.62, "face": 0.25, "jaws": 0.1, "small": 0.03}, intact_share=0.2, thickest_mm=4
    ),
    "face": Population(fields={"head": 0.6, "face": 0.3, "jaws": 0.1}, intact_share=0.25, thickest_mm=4),
    "surface": Population(intact_share=0.25, thickest_mm=2),
    "thin_bone": Population(fields={"head": 0.7, "face": 0.3}, intact_share=0.25, thickest_mm=2),
    "teeth": Population(fields=_JAWS, thickest_mm=2),
    "canal": Population(fields=_JAWS, thickest_mm=1.5),
    "expansion": Population(fields=_JAWS, thickest_mm=1.5),
}


@dataclass
class Mixture(Sequence):
    """Simulated examples, with every `period`th one real."""

    simulated: Sequence
    real: Sequence
    period: int = 5

    def __len__(self) -> int:
        return len(self.simulated)

    def __getitem__(self, index: Any) -> Any:
        return self.simulated[index] if index % self.period else self.real[index // self.period % len(self.real)]


def train_stage(bundle: str, stage: str, settings: dict[str, Any], openkbp_dir: Path | None = None) -> None:
    """`settings` override entries of the config. Without a `dataset_dir` among them, scans are simulated on the fly."""
    config = BUNDLES_DIR / bundle / "configs/train.json"
    workflow = ConfigWorkflow(str(config), workflow_type="train", stage=stage, **settings)
    if not settings.get("dataset_dir"):
        simulated = replace(POPULATIONS[stage], device=workflow.parser.get_parsed_content("device"))
        mixed = openkbp_dir and stage == "segmentation"
        training = Mixture(simulated, openkbp.read_examples(openkbp_dir)) if openkbp_dir and mixed else simulated
        # As expressions, so that the parser neither copies nor searches the endless lists.
        workflow.parser.globals["simulated"] = (training, replace(simulated, split="validation"))
        workflow.parser["examples"] = "$simulated"
    workflow.initialize()
    workflow.run()

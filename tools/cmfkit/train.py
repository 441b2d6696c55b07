"""`cmfkit train`: runs a bundle's `train.json`, stage by stage, on simulated or stored examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle import ConfigParser, ConfigWorkflow

from cmf_common.configs import Settings, applicable, as_setting, config_files
from cmf_common.errors import InputError
from cmfkit import openkbp
from cmfkit.bundles import BUNDLES_DIR, STAGES
from cmfkit.simulator.cutting import Cut
from cmfkit.simulator.examples import Population
from cmfkit.simulator.person import Build

_ANY = {"head": 0.42, "face": 0.22, "jaws": 0.16, "mandible": 0.06, "maxilla": 0.06, "small": 0.08}
_HEADS = {"head": 0.55, "face": 0.22, "jaws": 0.12, "mandible": 0.03, "maxilla": 0.04, "small": 0.04}
_JAWS = {"head": 0.25, "face": 0.2, "jaws": 0.35, "mandible": 0.1, "small": 0.1}
_SECTORS = {"sector": 0.5}
_SMALL = _SECTORS | {"elsewhere": 0.4}
_BONES = {Build.PAINTED: 0.6, Build.GRAFTED: 0.12, Build.INTACT: 0.18, Build.DRY: 0.1}
_PAINTED_JAW = {Build.PAINTED: 0.75, Build.GRAFTED: 0.25}
POPULATIONS = {
    "segmentation": Population(fields=_ANY | _SMALL, builds=_BONES, no_head_share=0.08, thickest_mm=4),
    "bone": Population(
        fields=_ANY | {"mandible": 0.1, "sector": 0.2, "elsewhere": 0.05},
        builds=_BONES,
        no_head_share=0.03,
        thickest_mm=4,
    ),
    "face": Population(fields=_HEADS, builds=_BONES | {Build.DRY: 0.03}, no_head_share=0.02, thickest_mm=4),
    "close_up": Population(fields=_HEADS, builds=_BONES, thickest_mm=2.5),
    "surface": Population(fields=_ANY, builds=_BONES, thickest_mm=2),
    "thin_bone": Population(fields={"head": 0.7, "face": 0.3}, builds=_BONES, thickest_mm=2),
    "teeth": Population(fields=_JAWS | {"maxilla": 0.05}, builds=_BONES | {Build.INTACT: 0.02}, thickest_mm=2),
    "straightened": Population(fields=_JAWS | _SECTORS, builds=_PAINTED_JAW, thickest_mm=1.4),
    **dict.fromkeys(("canal", "expansion"), Population(fields=_JAWS, builds=_PAINTED_JAW, thickest_mm=1.4)),
}


@dataclass
class Mixture(Sequence):
    """Simulated examples, with every `period`th one real. `cut_share` of those are cut to a small field."""

    simulated: Population
    real: Sequence
    period: int = 3
    cut_share: float = 0.35

    @property
    def fold(self) -> bool:
        return self.simulated.fold

    def __len__(self) -> int:
        return len(self.simulated)

    def __getitem__(self, index: Any) -> Any:
        if index % self.period:
            return self.simulated[index]
        real, rng = self.real[index // self.period % len(self.real)], np.random.default_rng(index)
        return Cut(real, rng) if rng.random() < self.cut_share else real


@dataclass(frozen=True)
class Training:
    """What the stages of a run share. Without `data`, scans are simulated on the fly."""

    output: Path
    data: Path | None = None
    settings: Settings = field(default_factory=dict)  # each goes to the configs that have such an entry
    paper: bool = False
    row: int | None = None  # of the canal paper's Table 2
    weights: Mapping[str, Path] = field(default_factory=dict)  # to start from, instead of the shipped ones
    from_scratch: bool = False
    openkbp_dir: Path | None = None
    fold: bool = False

    def into(self, folder: str, **changes: Any) -> Training:
        return replace(self, output=self.output / folder, **changes)

    def starts_trained(self, bundle: str) -> bool:
        return bundle in self.weights or not (self.from_scratch or self.paper)

    def config_files(self, bundle: str) -> list[str]:
        rows = [f"table2_row{self.row}.json"] if self.row and bundle == "ian_segmentation" else []
        return config_files(BUNDLES_DIR / bundle, "train", ["paper.json", *rows] if self.paper else [])

    def stages(self, bundle: str) -> list[str]:
        """Those of the chosen preset, in order."""
        preset = ConfigParser.load_config_files(self.config_files(bundle))["stages"]
        return [stage for stage in STAGES[bundle] if stage in preset]

    def run_stage(self, bundle: str, stage: str, own_settings: Settings | None = None) -> None:
        self.workflow(bundle, stage, own_settings).run()

    def workflow(
        self, bundle: str, stage: str, own_settings: Settings | None = None, painted_on: str | None = None
    ) -> ConfigWorkflow:
        """A stage, ready to run. Simulated scans are `painted_on` a device, by default the one that learns."""
        files = self.config_files(bundle)
        settings = applicable(self.settings, files) | {"output_dir": as_setting(self.output), "stage": stage}
        if bundle in self.weights or self.from_scratch:
            settings["initial_weights"] = as_setting(self.weights[bundle]) if bundle in self.weights else ""
        if self.data:
            settings["dataset_dir"] = as_setting(self.data)
        elif self.paper:
            raise InputError("the papers' presets train on stored scans: give --dataset-dir")
        workflow = ConfigWorkflow(files, logging_file=False, **settings | (own_settings or {}))
        if not self.data:
            device = painted_on or workflow.parser.get_parsed_content("device")
            # As an expression, so that the parser neither copies nor searches the endless lists.
            workflow.parser.globals["simulated"] = self._simulated(stage, device)
            workflow.parser["examples"] = "$simulated"
        workflow.initialize()
        return workflow

    def _simulated(self, stage: str, device: str) -> tuple[Sequence, Sequence]:
        people = replace(POPULATIONS[stage], fold=self.fold, device=device)
        real = openkbp.read_examples(self.openkbp_dir) if self.openkbp_dir and stage == "segmentation" else None
        varied = replace(people, excess=1.5 if stage in ("bone", "close_up", "teeth") else 1.0)
        return Mixture(varied, real) if real else varied, replace(people, split="validation")

"""The chain: the bundles' own inference configs, run in order in one process."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from monai.bundle import ConfigParser

from cmf_common.cases import Case, Job
from cmf_common.runner import Runner, run_jobs
from cmfkit.bundles import BUNDLES_DIR

BONE_BUNDLES = ("skull_coarse_jsd", "bone_refinement", "tooth_landmarks")


def load_runner(bundle: str, **settings: object) -> Runner:
    """A bundle's evaluator, with `settings` over its config and its weights loaded."""
    parser = ConfigParser()
    parser.read_config(BUNDLES_DIR / bundle / "configs/inference.json")
    parser.update({"bundle_root": str(BUNDLES_DIR / bundle), **settings})
    runner = parser.get_parsed_content("evaluator")
    _ = runner.network
    return runner


class Chain:
    def __init__(self, traced: bool = False, device: str | None = None) -> None:
        names = (*BONE_BUNDLES, "deep_label_expansion" if traced else "ian_segmentation")
        self.traced = traced
        self.runners = [load_runner(name, **({"device": device} if device else {})) for name in names]

    def process(self, case: Case, on_stage: Callable[[Job, str], None] = lambda job, stage: None) -> None:
        if self.traced:
            _ = case.tracing  # a bad tracing fails before the work, not after it
        for runner in self.runners:
            on_stage(case.job, runner.name)
            runner.process(case)
        on_stage(case.job, "writing")

    def run(self, jobs: Sequence[Job], on_stage: Callable[[Job, str], None] = lambda job, stage: None) -> None:
        run_jobs(jobs, lambda case: self.process(case, on_stage))

"""The chain: the bundles' own inference configs, run in order in one process."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from monai.bundle import ConfigParser

from cmf_common import ranks
from cmf_common.cases import Case, Job
from cmf_common.errors import root_input_error
from cmf_common.notes import Notes
from cmf_common.runner import Runner, raise_failures, run_jobs
from cmf_common.weights import read_weights
from cmfkit.bundles import BUNDLES_DIR
from cmfkit.cohort import write_cohort
from cmfkit.configs import Settings, applicable, as_setting, config_files
from cmfkit.derived import Derived

OnStage = Callable[[Job, str], None]
BONE_BUNDLES = ("skull_coarse_jsd", "bone_refinement", "tooth_landmarks")


def load_runner(bundle: str, weights: str | Path | None = None, **settings: object) -> Runner:
    """A bundle's evaluator with its weights loaded, under the overlays that they need and then `settings`."""
    notes = Notes.of(read_weights(Path(weights)), weights) if weights else Notes()
    files, parser = config_files(bundle, "inference", notes.overlays), ConfigParser()
    parser.read_config(files)
    parser.update(applicable(settings | notes.settings, files))
    parser.update(
        {"bundle_root": str(BUNDLES_DIR / bundle)} | ({"weights": as_setting(Path(weights))} if weights else {})
    )
    if weights and (shape := Path(weights).parent / "shape.npz").exists():
        parser["shape_model"] = as_setting(shape)
    try:
        runner = parser.get_parsed_content("evaluator")
    except RuntimeError as error:
        raise root_input_error(error) or error from None
    _ = runner.network
    return runner


def chain_of(traced: bool) -> tuple[str, ...]:
    return (*BONE_BUNDLES, "deep_label_expansion" if traced else "ian_segmentation")


class Chain:
    """`weights` replace the shipped ones of the bundles that they name."""

    def __init__(
        self,
        bundles: Sequence[str] = chain_of(False),
        weights: Mapping[str, Path] = {},
        settings: Settings | None = None,
    ) -> None:
        self.traced = bundles[-1].endswith("_expansion")
        self.runners = [load_runner(name, weights.get(name), **settings or {}) for name in bundles]

    def process(self, case: Case, on_stage: OnStage = lambda job, stage: None) -> None:
        if self.traced:
            _ = case.tracing  # a bad tracing fails before the work, not after it
        for runner in self.runners:
            on_stage(case.job, runner.name)
            runner.process(case)

    def run(self, jobs: Sequence[Job], derived: Derived, on_stage: OnStage = lambda job, stage: None) -> None:
        """Cases that this very chain has finished before are left as they are."""
        stages: list[Runner | Derived] = [*self.runners, derived]

        def unless_finished(case: Case) -> bool:
            if case.results.complete({stage.name: stage.key(case.job) for stage in stages}):
                return False
            derived.check(case.job)
            case.results.start_afresh()
            self.process(case, on_stage)
            on_stage(case.job, "measuring and writing")
            derived.process(case)
            return True

        failures = run_jobs(jobs, unless_finished)
        if not ranks.rank() and (len(jobs) > 1 or not failures):
            write_cohort(jobs[0].folder.parent, failures)
        raise_failures(failures, len(jobs))

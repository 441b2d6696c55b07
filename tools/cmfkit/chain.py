"""The chain: the bundles' own inference configs, run in order in one process."""

import ctypes
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cmf_common import ranks
from cmf_common.cases import Case, Job
from cmf_common.configs import Settings, runner_at
from cmf_common.runner import Runner, raise_failures, run_jobs
from cmfkit.bundles import BUNDLES_DIR
from cmfkit.cohort import write_cohort
from cmfkit.derived import Derived

type OnStage = Callable[[Job, str], None]
BONE_BUNDLES = ("skull_coarse_jsd", "bone_refinement", "tooth_landmarks")


def load_runner(bundle: str, weights: str | Path | None = None, **settings: object) -> Runner:
    """One of the six bundles' evaluators, with the shipped weights or these."""
    return runner_at(BUNDLES_DIR / bundle, Path(weights) if weights else None, settings)


def chain_of(traced: bool) -> tuple[str, ...]:
    return (*BONE_BUNDLES, "deep_label_expansion" if traced else "ian_segmentation")


class Chain:
    """`weights` replace the shipped ones of the bundles that they name, and `roots` those bundles themselves."""

    def __init__(
        self,
        bundles: Sequence[str] = chain_of(False),
        weights: Mapping[str, Path] = {},
        settings: Settings | None = None,
        roots: Mapping[str, Path] = {},
    ) -> None:
        self.traced = bundles[-1].endswith("_expansion")
        self.runners = [
            runner_at(roots.get(name, BUNDLES_DIR / name), weights.get(name), settings or {}) for name in bundles
        ]

    def process(self, case: Case, on_stage: OnStage = lambda job, stage: None, first: int = 0) -> None:
        if self.traced:
            _ = case.tracing  # a bad tracing fails before the work, not after it
        for runner in self.runners[first:]:
            on_stage(case.job, runner.name)
            runner.process(case)
            _release_freed_memory()

    def finish(self, case: Case, derived: Derived, on_stage: OnStage = lambda job, stage: None) -> bool:
        """Make what a case's results lack, or return False if this very chain has stored them all before."""
        keys = {runner.name: runner.key(case.job) for runner in self.runners}
        if case.results.complete(keys | {derived.name: derived.key(case.job)}) and derived.stored(case.results):
            return False
        derived.check(case.job)
        self.process(case, on_stage, case.results.resume(keys))
        on_stage(case.job, "measuring and writing")
        derived.process(case)
        return True

    def run(self, jobs: Sequence[Job], derived: Derived, on_stage: OnStage, read: Callable[[Job], Case]) -> None:
        failures = run_jobs(jobs, lambda case: self.finish(case, derived, on_stage), read)
        if not ranks.rank() and (len(jobs) > 1 or not failures):
            write_cohort(jobs[0].folder.parent, failures)
        raise_failures(failures, len(jobs))


def _release_freed_memory() -> None:
    """glibc keeps what a stage's tensors took, some 0.3 GB, and the next stage's larger ones cannot use it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)

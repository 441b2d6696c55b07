"""Runs a bundle's preprocessing, inferer and postprocessing on cases."""

import copy
import gc
import hashlib
import inspect
import logging
import re
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import monai
import torch
from monai.transforms import Compose
from torch import nn

from cmf_common import __version__, ranks
from cmf_common.cases import Case, Job
from cmf_common.errors import InputError
from cmf_common.intensity import Intensity, Levels
from cmf_common.notes import Notes
from cmf_common.results import sha256
from cmf_common.weights import for_inference

logger = logging.getLogger("cmfkit")
type Data = dict[str, Any]


@dataclass
class Runner:
    """A bundle's evaluator. The steps share a dict: `case` and `network`, `image` for the inferer, then its `pred`.

    Preprocessing leaves `image` out when there is nothing for the network to look at; `pred` is then None.
    """

    name: str
    preprocessing: Compose
    inferer: Callable[[Any, nn.Module], Any]
    postprocessing: Compose
    network_def: nn.Module
    weights: str | None = None
    device: str = "cpu"
    intensity: Intensity | None = None
    notes: Notes = field(default_factory=Notes)

    @cached_property
    def network(self) -> nn.Module:
        ranks.join(self.device)
        if not any(True for _ in self.network_def.parameters()):
            return self.network_def
        return for_inference(copy.deepcopy(self.network_def), self.weights, self.device, self.notes)

    def run(self, jobs: Sequence[Job]) -> None:
        """Process and save every job."""
        jobs = list(jobs)
        _ = self.network  # bad weights fail before any scan is read
        raise_failures(run_jobs(jobs, self.process), len(jobs))

    @cached_property
    def weights_hash(self) -> dict[str, str]:
        return {"weights_sha256": sha256(Path(self.weights))} if self.weights else {}

    def key(self, job: Job) -> str:
        """Changes with anything but the scan that this stage's result depends on."""
        steps = [self.intensity, *self.preprocessing.transforms, self.inferer, *self.postprocessing.transforms]
        settings = re.sub(r" at 0x\w+", "", repr(steps))
        tracings = sorted(sha256(path) for path in job.tracings if path.is_file() and self.name.endswith("_expansion"))
        code = [inspect.getsource(sys.modules[name]) for name in sorted({type(step).__module__ for step in steps[1:]})]
        facts = repr([__version__, self.weights_hash, settings, tracings, code])
        return hashlib.sha256(facts.encode()).hexdigest()[:16]

    def process(self, case: Case) -> None:
        network, start = self.network, time.perf_counter()
        case.results.outdate()
        case.intensity, case.device = self.intensity or Levels.of, self.device
        with torch.inference_mode():
            data = _apply(self.preprocessing, {"case": case, "network": network})
            data["pred"] = self.inferer(data["image"], network) if "image" in data else None
            _apply(self.postprocessing, data)
        summary, seconds = case.results.summary, round(time.perf_counter() - start, 2)
        summary.setdefault("stages", {}).pop(self.name, None)  # so that they stand in the order in which they ran
        summary["stages"][self.name] = {"seconds": seconds, **self.weights_hash, "key": self.key(case.job)}
        summary["versions"] = {"cmfkit": __version__, "monai": monai.__version__, "torch": torch.__version__}


def run_jobs(
    jobs: Sequence[Job], process: Callable[[Case], bool | None], read: Callable[[Job], Case] = Case
) -> dict[Job, str]:
    """This rank's share of the jobs. A bad case does not stop the others; returns every rank's failures.

    `process` returns False if the case's stored results stand.
    """
    failures = []
    for folder in {job.folder.parent for job in jobs}:
        _require_writable(folder)
    for number, job in enumerate(ranks.share(jobs)):
        if number:
            gc.collect()  # the last case refers to itself, and would keep its voxels
        try:
            _run_case(read(job), process)
        except InputError as error:
            failures.append((job, str(error)))
        except Exception as error:
            logger.debug("%s", job.image, exc_info=True)
            failures.append((job, f"{job.image}: failed unexpectedly ({type(error).__name__}: {error})"))
    return dict(ranks.gather(failures))


def _run_case(case: Case, process: Callable[[Case], bool | None]) -> None:
    if fresh := process(case) is not False:
        case.results.save()
    logger.info("%s%s\n%s", case.job.folder, "" if fresh else " (finished before)", case.results.describe())


def _require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"{folder}: the results cannot be written there ({error.strerror})") from error


def raise_failures(failures: dict[Job, str], count: int) -> None:
    if failures:
        heading = [f"{len(failures)} of {count} scans failed"] if count > 1 else []
        raise InputError("\n".join([*heading, *failures.values()]))


def _apply(steps: Compose, data: Data) -> Data:
    """Compose's own call would bury an `InputError` in its log and its own exception."""
    for step in steps.transforms:
        data = step(data)
    return data

"""Runs a bundle's preprocessing, inferer and postprocessing on cases."""

from __future__ import annotations

import logging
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

from cmf_common import __version__
from cmf_common.cases import Case, Job
from cmf_common.errors import InputError
from cmf_common.intensity import Intensity, Levels
from cmf_common.notes import Notes
from cmf_common.results import sha256
from cmf_common.weights import for_inference

logger = logging.getLogger("cmfkit")
Data = dict[str, Any]


@dataclass
class Runner:
    """A bundle's evaluator. The steps share one dict: `case` to begin with, `image` for the inferer, then its `pred`.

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
        if not any(True for _ in self.network_def.parameters()):
            return self.network_def
        return for_inference(self.network_def, self.weights, self.device, self.notes)

    def run(self, jobs: Sequence[Job]) -> None:
        """Process and save every job."""
        _ = self.network  # bad weights fail before any scan is read
        run_jobs(jobs, self.process)

    def process(self, case: Case) -> None:
        network, start = self.network, time.perf_counter()
        case.intensity = self.intensity or Levels.of
        with torch.inference_mode():
            data = _apply(self.preprocessing, {"case": case})
            data["pred"] = self.inferer(data["image"], network) if "image" in data else None
            _apply(self.postprocessing, data)
        weights = {"weights_sha256": sha256(Path(self.weights))} if self.weights else {}
        summary = case.results.summary
        summary.setdefault("stages", {})[self.name] = {"seconds": round(time.perf_counter() - start, 2), **weights}
        summary["versions"] = {"cmfkit": __version__, "monai": monai.__version__, "torch": torch.__version__}


def run_jobs(jobs: Sequence[Job], process: Callable[[Case], None]) -> None:
    """A bad case does not stop the others; all failures are raised together at the end."""
    failures = []
    for job in jobs:
        try:
            case = Case(job)
            process(case)
            case.results.save()
            logger.info("%s\n%s", job.folder, case.results.describe())
        except InputError as error:
            failures.append(str(error))
        case = None  # type: ignore[assignment]  # frees the scan before the next is read
    if failures:
        heading = [f"{len(failures)} of {len(jobs)} scans failed"] if len(jobs) > 1 else []
        raise InputError("\n".join(heading + failures))


def _apply(steps: Compose, data: Data) -> Data:
    """Compose's own call would bury an `InputError` in its log and its own exception."""
    for step in steps.transforms:
        data = step(data)
    return data

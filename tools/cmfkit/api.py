"""The chain for Python programs."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cmf_common.cases import Case
from cmf_common.errors import InputError
from cmf_common.jobs import list_jobs
from cmf_common.landmarks import Landmark
from cmf_common.volume import Volume
from cmfkit.chain import Chain, chain_of
from cmfkit.derived import Derived
from cmfkit.weight_files import unpacked, weights_by_bundle


@dataclass(frozen=True)
class Result:
    bones: Volume  # 1 midface, 2 mandible
    canal: Volume  # 1 the patient's left, 2 the right
    landmarks: dict[str, Landmark]
    summary: dict[str, Any]  # as in `summary.json`: read the statuses before you use a label
    folder: Path | None


def run(
    scan: str | Path,
    output: str | Path | None = None,
    *,
    tracing: str | Path | Sequence[str | Path] | None = None,
    weights: str | Path | Sequence[str | Path] = (),
    series: str | None = None,
    report: bool = True,
    device: str | None = None,
) -> Result:
    """One scan, as `cmfkit run` treats it. Nothing is written without `output`. Bad input raises `InputError`."""
    paths = [Path(weights)] if isinstance(weights, str | Path) else list(map(Path, weights))
    with tempfile.TemporaryDirectory() as empty, unpacked(paths) as folders:
        job, *others = list_jobs(scan, None, output or empty, tracing, series)
        if others:
            raise InputError(f"{scan}: holds {len(others) + 1} scans; expected one")
        chain = Chain(chain_of(bool(tracing)), weights_by_bundle(folders), {"device": device} if device else {})
        case = Case(job)
        if chain.finish(case, Derived(report and bool(output))) and output:
            case.results.save()
        bones, canal = (case.results.volume(f"{name}.nii.gz") for name in ("bones", "canal"))
        assert bones and canal
        return Result(
            bones, canal, case.results.landmarks() or {}, case.results.summary, job.folder if output else None
        )

"""`cohort.csv`: a row for each case of an output folder."""

import csv
import json
import statistics
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from cmf_common.cases import Job
from cmf_common.landmarks import Status
from cmf_common.results import sha256
from cmf_common.tables import write_rows
from cmfkit.measuring.cephalometry import MEASURES
from cmfkit.measuring.profile import DISTANCES

_PARTS = {"bones": ("midface", "mandible"), "canal": ("left", "right")}


def write_cohort(output: Path, failures: Mapping[Job, str] | None) -> None:
    """A case that failed in this run has its `error` and nothing else. With None, the table's own errors stay."""
    path = next(filter(_is_ours, (output / f"cohort{f'.{number}' if number > 1 else ''}.csv" for number in count(1))))
    errors = {job.folder.name: message for job, message in (failures or {}).items()}
    if failures is None and path.exists():
        with path.open(newline="", encoding="utf-8") as file:
            errors = {row["case"]: row["error"] for row in csv.DictReader(file) if row["error"]}
    rows = dict(_finished(output)) | {name: {"error": message} for name, message in errors.items()}
    write_rows(({"case": name} | rows[name] for name in sorted(rows)), ["case", "error", *_cells({})], path)
    _hash_file(path).write_text(sha256(path), "ascii")


def _finished(output: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for file in output.glob("[!.]*/summary.json"):
        with suppress(OSError, ValueError, AttributeError):  # another program's
            if (summary := json.loads(file.read_text("utf-8"))).get("scan_sha256"):
                yield file.parent.name, _cells(summary)


def _cells(summary: dict[str, Any]) -> dict[str, Any]:
    cells = {
        f"{part if group == 'bones' else f'canal_{part}'}_{fact}": summary.get(group, {}).get(part, {}).get(fact)
        for group, parts in _PARTS.items()
        for part in parts
        for fact in ("status", "reason", "volume_ml")
    }
    cells |= {f"landmarks_{status}": summary.get("landmarks", {}).get(status) for status in Status}
    return cells | dict(_measured(summary.get("measurements", {})))


def _measured(measurements: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for side in _PARTS["canal"]:
        canal = measurements.get("canal", {}).get(side, {})
        yield f"canal_{side}_length_mm", canal.get("length_mm")
        for name in DISTANCES:
            values = [station[name] for station in canal.get("stations", []) if station[name] is not None]
            yield f"canal_{side}_median_{name}", statistics.median(values) if values else None
    for title, measure in MEASURES.items():
        value = measurements.get("cephalometry", {}).get(title, {}).get("value")
        yield f"{title.replace(' ', '_')}_{measure.unit}", value
    distances_mm = [entry["distance_mm"] for entry in measurements.get("clearances", [])]
    flags = [entry["too_close"] for entry in measurements.get("clearances", [])]
    yield "least_clearance_mm", None if None in distances_mm else min(distances_mm, default=None)
    yield "too_close", True if True in flags else False if set(flags) == {False} else None


def _hash_file(table: Path) -> Path:
    return table.with_name(f".{table.name}.sha256")


def _is_ours(table: Path) -> bool:
    """A table that the user has edited or put there is left alone."""
    return not table.exists() or (_hash_file(table).exists() and _hash_file(table).read_text("ascii") == sha256(table))

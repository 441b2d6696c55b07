"""`cohort.csv`: a row for each case of an output folder."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from cmf_common.cases import Job
from cmf_common.results import sha256
from cmf_common.tables import write_rows

_PARTS = {"bones": ("midface", "mandible"), "canal": ("left", "right")}
_FACTS = {"bones": ("status", "reason", "volume_ml"), "canal": ("status", "reason", "volume_ml", "length_mm")}


def write_cohort(output: Path, failures: Mapping[Job, str]) -> None:
    """A case that failed in this run has its `error` and nothing else."""
    rows = dict(_finished(output)) | {job.folder.name: {"error": message} for job, message in failures.items()}
    columns = ["case", "error", *_cells({})]
    path = next(filter(_is_ours, (output / f"cohort{f'.{number}' if number > 1 else ''}.csv" for number in count(1))))
    write_rows(({"case": name} | rows[name] for name in sorted(rows)), columns, path)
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
        for fact in _FACTS[group]
    }
    return cells | {
        f"landmarks_{status}": summary.get("landmarks", {}).get(status) for status in ("found", "uncertain", "absent")
    }


def _hash_file(table: Path) -> Path:
    return table.with_name(f".{table.name}.sha256")


def _is_ours(table: Path) -> bool:
    """A table that the user has edited or put there is left alone."""
    return not table.exists() or (_hash_file(table).exists() and _hash_file(table).read_text("ascii") == sha256(table))

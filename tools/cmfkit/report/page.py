"""Puts the page together."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cmf_common.landmarks import GROUPS, Landmark, Status
from cmf_common.results import sha256
from cmf_common.structures import STRUCTURES
from cmfkit.bundles import BUNDLES_DIR, STAGES
from cmfkit.measuring.findings import Findings
from cmfkit.report.cephalogram import cephalogram
from cmfkit.report.panorama import panorama
from cmfkit.report.pictures import COLOURS, UNCERTAIN
from cmfkit.report.slices import cross_sections, three_planes
from cmfkit.report.tables import render, with_measurements
from cmfkit.report.turntable import turntable


def write_report(findings: Findings, path: Path) -> None:
    summary, landmarks = findings.summary, findings.landmarks
    by_status = {
        group: {status: [n for n in names if landmarks.get(n, Landmark()).status == status] for status in Status}
        for group, names in GROUPS.items()
    }
    page = render(
        "report.html",
        summary=summary,
        grid=findings.case.grid,
        structures=[(one, one.entry(summary)) for one in STRUCTURES],
        doubt_colour=tuple(COLOURS[UNCERTAIN].tolist()),
        landmarks=by_status,
        sources=list(_sources(summary["stages"])),
        sides_assumed=findings.case.results.sides_assumed,
        panorama=panorama(findings),
        sections={side.name.title(): cross_sections(findings, side) for side in reversed(findings.canals)},
        planes=three_planes(findings),
        turntable=turntable(findings),
        cephalogram=cephalogram(findings),
    )
    path.write_text(with_measurements(page, summary["measurements"]), "utf-8")


def _sources(stages: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """What each bundle's weights were trained on, which is known only of the shipped ones."""
    for name in filter(STAGES.__contains__, stages):
        root, used = BUNDLES_DIR / name, stages[name]["weights_sha256"]
        if used == sha256(root / "models/model.pt"):
            yield name, json.loads((root / "configs/metadata.json").read_text("utf-8"))["data_source"]
        else:
            yield name, f"Not the shipped weights (SHA-256 {used[:12]}): ask whoever trained them"

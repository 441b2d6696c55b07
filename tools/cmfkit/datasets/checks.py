"""Labels against anatomy: a case that lies otherwise than its header says would teach the wrong sides."""

from collections.abc import Iterator

import numpy as np

from cmf_common.chances import BONES
from cmf_common.landmarks import MIRROR, NAMES, paired, positions, rows
from cmf_common.sides import Side, side_by_course
from cmf_common.training.stored import spread_points
from cmfkit.datasets.conversion import Converted
from cmfkit.datasets.sources import Source

UPSIDE_DOWN, BACK_TO_FRONT, MIRRORED = "upside down", "back to front", "mirrored"


def orientation_faults(case: Converted) -> dict[str, str]:
    """Each fault with its evidence."""
    bones, canals = spread_points(case.bones), spread_points(case.canal)
    lines = {Side(side): points for side, points in canals.items() if len(points)} or case.lines_mm
    faults = dict(_landmark_faults(positions(case.landmarks)))
    if len(bones[1]) and len(bones[2]):
        if bones[1][:, 2].mean() < bones[2][:, 2].mean() - 3:
            faults[UPSIDE_DOWN] = "the upper jaw lies below the lower"
        return faults | {fault: why for fault, why in _canal_faults(lines) if fault != UPSIDE_DOWN}
    return faults | dict(_canal_faults(lines))


def _canal_faults(lines_mm: dict[Side, np.ndarray]) -> Iterator[tuple[str, str]]:
    backward = 1
    if len(lines_mm) == 2:
        right, left = sorted(lines_mm.values(), key=lambda line: line[:, 0].mean())
        if left is not lines_mm[Side.LEFT]:
            yield MIRRORED, "the left canal lies on the patient's right"
        if (side_by_course(left), side_by_course(right)) == (Side.RIGHT, Side.LEFT):
            backward = -1
            yield BACK_TO_FRONT, "the canals draw together toward the back"
    elif any(side_by_course(line) not in (side, None) for side, line in lines_mm.items()):
        yield MIRRORED, "the canal runs as the other side's does"
    long = [line for line in lines_mm.values() if np.ptp(line[:, 1]) > 35]
    if long and all(backward * np.polyfit(line[:, 1], line[:, 2], 1)[0] < -0.15 for line in long):
        yield UPSIDE_DOWN, "the canal falls toward the ramus"


def _landmark_faults(points_mm: np.ndarray) -> Iterator[tuple[str, str]]:
    def mean_gap(first: list[int], second: list[int], axis: int) -> float:
        a, b = (values[np.isfinite(values)] for values in (points_mm[first, axis], points_mm[second, axis]))
        return a.mean() - b.mean() if a.size and b.size else np.nan

    left = rows([name for name in NAMES if name.endswith("-L")])
    if swapped := [NAMES[n] for n in left if points_mm[n, 0] < points_mm[MIRROR[n], 0] - 2]:
        yield MIRRORED, f"{', '.join(swapped[:4])} lie on the right of their partners"
    if mean_gap(rows(paired("N", "Or", "ANS", "Co", "Po")), rows(paired("Me", "Pg", "B", "MF")), 2) < 0:
        yield UPSIDE_DOWN, "the chin's landmarks lie above the face's"
    if mean_gap(rows(paired("Go", "Co", "Po", "Ba", "S")), rows(paired("N", "ANS", "A", "B", "Pg")), 1) < 0:
        yield BACK_TO_FRONT, "the face's landmarks lie behind the ear's"


def problems_of(case: Converted, source: Source) -> Iterator[str]:
    files = ", ".join(map(str, [*source.labels, *source.tracings, *source.landmarks]))
    for fault, evidence in orientation_faults(case).items():
        yield f"{source.scan}: the case is {fault} against its header, or its labels are: {evidence} in {files}"
    outside = [
        name for name, one in case.landmarks.items() if one.position_mm and not case.scan.grid.contains(one.position_mm)
    ]
    if outside:
        where = ", ".join(map(str, source.landmarks))
        yield f"{where}: {len(outside)} landmarks lie outside the scan, such as {outside[0]}; CSV must be in LPS mm"
    least = case.levels.soft + 0.05 * (case.levels.bone - case.levels.soft)
    for label, points_mm in spread_points(case.bones).items():
        if len(points_mm) and np.percentile(case.scan.at(points_mm), 70) < least:
            yield f"{next(iter(source.labels))}: the {BONES[label]} does not lie on bone in {source.scan}"

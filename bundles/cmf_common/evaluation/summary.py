"""The figures of a whole set."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cmf_common.evaluation.measures import MEASURES
from cmf_common.evaluation.scoring import Row
from cmf_common.landmarks import Status

COLUMNS = ["of", "measure", "mean", "sd", "median", "worst", "count", "misses"]
WRONG_LANDMARK_MM, WRONG_CANAL_MM = 4.0, 2.0


def summarise(structures: list[Row], landmarks: list[Row]) -> list[Row]:
    """A miss is a 0 in every overlap and share.

    As a distance it is infinite: `median` and `worst` count it so, and `mean` and `sd` are of the rest.
    """
    summary = []
    for name in dict.fromkeys(row["structure"] for row in structures):
        summary += [{"of": name} | line for line in _structure([row for row in structures if row["structure"] == name])]
    for group in dict.fromkeys(row["group"] for row in landmarks):
        rows = [row for row in landmarks if row["group"] == group]
        summary += [{"of": f"{group} landmarks"} | line for line in _landmarks(rows)]
    return [line for line in summary if line["count"]]


def _structure(rows: list[Row]) -> Iterator[Row]:
    for measure in filter(rows[0].__contains__, MEASURES):
        yield _spread(measure, np.array([row[measure] for row in rows]))
    if rows[0]["status"]:
        yield _share("status_found", [row["status"] == Status.FOUND for row in rows])
    if "centreline_mm" in rows[0]:
        sure = [row for row in rows if row["status"] == Status.FOUND]
        yield _share("found_yet_wrong", [row["centreline_worst_mm"] > WRONG_CANAL_MM for row in sure])


def _landmarks(rows: list[Row]) -> Iterator[Row]:
    errors_mm = np.array([row["error_mm"] for row in rows])
    sure, there = np.array([row["status"] == Status.FOUND for row in rows]), ~np.isnan(errors_mm)
    yield (errors := _spread("error_mm", errors_mm[there]))
    rmse_mm = float(np.hypot(errors["mean"], errors["sd"]))
    yield {"measure": "rmse_mm", "mean": rmse_mm, "count": errors["count"], "misses": errors["misses"]}
    yield _share("detected", np.isfinite(errors_mm[there]))
    yield _share("within_2_mm", errors_mm[there] <= 2)
    yield _share("within_4_mm", errors_mm[there] <= 4)
    yield _share("status_found", sure[there])
    yield _share("found_yet_wrong", ~(errors_mm[sure] <= WRONG_LANDMARK_MM))
    yield _share("absent_yet_found", sure[~there])


def _spread(measure: str, values: np.ndarray) -> Row:
    finite, distance = values[np.isfinite(values)], measure.endswith("_mm")
    mean, sd = (float(finite.mean()), float(finite.std())) if finite.size else (np.nan, np.nan)
    line = {"measure": measure, "mean": mean, "sd": sd, "count": values.size}
    if values.size:
        line |= {"median": float(np.median(values)), "worst": float(values.max() if distance else values.min())}
    return line | {"misses": values.size - finite.size if distance else int((values == 0).sum())}


def _share(measure: str, cases: Any) -> Row:
    return {"measure": measure, "mean": float(np.mean(cases)) if len(cases) else np.nan, "count": len(cases)}


def as_text(summary: list[Row]) -> str:
    lines = []
    for line in summary:
        spread = f", sd {line['sd']:.3f}, worst {line['worst']:.2f}" if "sd" in line else ""
        misses = f", {line['misses']} missed" if line.get("misses") else ""
        lines.append(f"{line['of']}, {line['measure']}: {line['mean']:.3f}{spread} (n = {line['count']}{misses})")
    return "\n".join(lines)

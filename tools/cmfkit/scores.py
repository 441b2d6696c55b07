"""The figures of the model cards: `python -m cmfkit.scores simulated DIR`, or `openkbp DIR`, or `pddca DIR`."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from cmf_common.cases import Case, Job
from cmf_common.datalist import read_datalist
from cmf_common.evaluation.measures import compare
from cmf_common.evaluation.scoring import Row, score_bones, score_canals, score_landmarks
from cmf_common.evaluation.summary import as_text, summarise
from cmf_common.landmarks import GROUPS
from cmf_common.scans import read_volume
from cmf_common.volume import Volume
from cmfkit import openkbp
from cmfkit.chain import Chain, load_runner
from cmfkit.weight_files import weights_by_bundle


def score_simulated(folder: Path, scratch: Path, weights: Mapping[str, Path]) -> Iterator[Row]:
    """Each stage's own result, on the cases that `cmfkit simulate` wrote."""
    datalist, (coarse, *later) = read_datalist(folder), Chain(weights=weights).runners
    expansions = [
        load_runner(name, weights.get(name), offset_mm=1.2) for name in ("deep_label_expansion", "circle_expansion")
    ]
    for entry in datalist.all():
        case = Case(Job(entry.image, scratch, (entry.tracing,) if entry.tracing else ()))
        for runner in (coarse, *later, *(expansions if entry.tracing else [])):
            runner.process(case)
            if runner.name == "tooth_landmarks":
                yield from score_landmarks(entry, case.results, datalist.landmarks, list(GROUPS))
                continue
            rows = (score_bones if runner in (coarse, later[0]) else score_canals)(entry, case.results)
            for row in rows:
                yield row | {
                    "structure": f"{runner.name}, {row['structure'].removeprefix('left ').removeprefix('right ')}"
                }


def score_openkbp(folder: Path, scratch: Path, weights: Mapping[str, Path]) -> Iterator[Row]:
    chain = Chain(weights=weights)
    for scan, contour_file in openkbp.case_files(folder):
        case, contour = Case(Job(scan, scratch)), read_volume(contour_file)
        chain.process(case)
        bones, status = case.results.volume("bones.nii.gz"), case.results.summary["bones"]["mandible"]["status"]
        assert bones
        for name, counted in (("as drawn", True), ("crowns ignored", ~openkbp.crowns(contour))):
            found, drawn = Volume((bones.voxels == 2) & counted, bones.grid), Volume(contour.voxels > 0, bones.grid)
            yield {"structure": f"mandible {name}", "status": status, **compare(found, drawn)}


def main() -> None:
    scorers = {"simulated": score_simulated, "openkbp": score_openkbp}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=scorers)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weights", action="append", default=[], type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = list(scorers[arguments.kind](arguments.folder, Path(scratch), weights_by_bundle(arguments.weights)))
    print(as_text(summarise(*([row for row in rows if key in row] for key in ("structure", "landmark")))))


if __name__ == "__main__":
    main()

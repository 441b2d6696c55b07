"""The figures of the model cards: `python -m cmfkit.scores simulated DIR`, or `openkbp DIR`, or `pddca DIR`."""

import argparse
import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial import KDTree

from cmf_common.cases import Case, Job
from cmf_common.datalist import Entry, read_datalist
from cmf_common.evaluation.measures import compare
from cmf_common.evaluation.scoring import Row, score_bones, score_canals, score_landmarks
from cmf_common.evaluation.summary import as_text, summarise
from cmf_common.grid import Box, Grid
from cmf_common.landmark_files import read_landmarks
from cmf_common.landmarks import GROUPS, paired, positions, rows
from cmf_common.markups import read_named_points
from cmf_common.scans import read_volume, write_nifti
from cmf_common.tracings import centreline_of
from cmf_common.volume import Volume
from cmfkit import openkbp
from cmfkit.chain import Chain, load_runner
from cmfkit.measuring.canals import canals_of
from cmfkit.simulator.examples import Population
from cmfkit.simulator.export import volumes_of
from cmfkit.templates.mandibles import upright_frame
from cmfkit.weight_files import weights_by_bundle


def score_simulated(folder: Path, scratch: Path, weights: Mapping[str, Path]) -> Iterator[Row]:
    """Each stage's own result, on the cases that `cmfkit simulate` wrote. A fold is decoded as shipped weights are."""
    datalist, chain = read_datalist(folder), Chain(weights=weights, settings={"follow_definitions": True})
    coarse, *later = chain.runners
    expansions = [
        load_runner(name, weights.get(name), offset_mm=1.2) for name in ("deep_label_expansion", "circle_expansion")
    ]
    for entry in datalist.all():
        case = Case(Job(entry.image, scratch, (entry.tracing,) if entry.tracing else ()))
        for runner in (coarse, *later, *(expansions if entry.tracing else [])):
            runner.process(case)
            if runner.name == "tooth_landmarks":
                yield from score_landmarks(entry, case.results, datalist.landmarks, list(GROUPS))
                yield from _front_walls(case, entry)
                continue
            scores = (score_bones if runner in (coarse, later[0]) else score_canals)(entry, case.results)
            if runner.name == "ian_segmentation":
                yield from _undoubted_stretches(case, entry)
            for row in scores:
                yield row | {
                    "structure": f"{runner.name}, {row['structure'].removeprefix('left ').removeprefix('right ')}"
                }


def _undoubted_stretches(case: Case, entry: Entry) -> Iterator[Row]:
    """Of the line that measurements are given for, the share within 2 mm of the true canal's."""
    assert entry.canal
    true = read_volume(entry.canal)
    for side, canal in canals_of(case.results).items():
        if not canal.doubted.all():
            true_mm = true.mask(side).points_mm()
            gaps_mm = KDTree(centreline_of(true_mm, "") if len(true_mm) else true_mm).query(canal.line_mm)[0]
            yield {"structure": "stretches not in doubt", "status": "", "ppv": np.mean(gaps_mm[~canal.doubted] < 2)}


def _front_walls(case: Case, entry: Entry) -> Iterator[Row]:
    """Seen from the front, the share of the wall under each infraorbital foramen that has no hole."""
    assert entry.bones and entry.landmarks
    found, true = case.results.volume("bones.nii.gz"), read_volume(entry.bones)
    for foramen_mm in positions(read_landmarks(entry.landmarks))[rows(paired("ION"))]:
        if found and np.isfinite(foramen_mm[0]):
            window = true.grid.window(Box(foramen_mm - [7, 8, 16], foramen_mm + np.array([7, 14, -2])))
            covered, wall = ((labels.voxels[window] == 1).any(axis=1) for labels in (found, true))
            if wall.any():
                yield {"structure": "front wall of the sinus", "status": "", "sensitivity": covered[wall].mean()}


def score_pddca(folder: Path, scratch: Path, weights: Mapping[str, Path]) -> Iterator[Row]:
    """The annotators' chin and condyles, carried into 15 simulated faces made from the five test mandibles."""
    coarse, people = load_runner("skull_coarse_jsd", weights.get("skull_coarse_jsd")), Population("test", {"head": 1.0})
    for example in (people[seed] for seed in range(15)):
        jaw, name = example.person.mandible, example.person.mandible.entry.removeprefix("mandibles/")
        mask = read_volume(folder / f"{name}.nii.gz")
        frame, marked = (
            upright_frame(Volume(mask.voxels > 0, mask.grid)),
            dict(read_named_points(folder / f"{name}.fcsv")),
        )
        chin_mm, *condyles_mm = jaw.placed(apply_affine(frame, [marked[key] for key in ("chin", "mand_r", "mand_l")]))
        write_nifti(volumes_of(example, Grid.covering(example.field, 1.5))["scan"], scratch / "scan.nii")
        coarse.process(case := Case(Job(scratch / "scan.nii", scratch)))
        right_mm, left_mm = sorted(condyles_mm, key=lambda point: point[0])
        for ours, true_mm in (("Pg", chin_mm), ("Gn", chin_mm), ("Me", chin_mm), ("Co-R", right_mm), ("Co-L", left_mm)):
            point = (case.results.landmarks() or {})[ours]
            error_mm = math.dist(point.position_mm or [math.inf] * 3, true_mm)
            yield {"landmark": ours, "group": ours[:2], "status": point.status, "error_mm": error_mm}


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
    scorers = {"simulated": score_simulated, "openkbp": score_openkbp, "pddca": score_pddca}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=scorers)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weights", action="append", default=[], type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        lines = list(scorers[arguments.kind](arguments.folder, Path(scratch), weights_by_bundle(arguments.weights)))
    print(as_text(summarise(*([row for row in lines if key in row] for key in ("structure", "landmark")))))


if __name__ == "__main__":
    main()

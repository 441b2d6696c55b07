"""The figures of the model cards: `python -m cmfkit.scores simulated DIR`, or `... openkbp DIR`."""

from __future__ import annotations

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from cmf_common.cases import Case, Job
from cmf_common.chances import BONES
from cmf_common.landmark_files import read_landmarks
from cmf_common.landmarks import GROUPS, Status
from cmf_common.scans import read_volume
from cmf_common.sides import Side
from cmf_common.volume import Volume
from cmfkit import openkbp
from cmfkit.chain import Chain, load_runner

Scores = Iterator[tuple[str, float]]


def dice(a: np.ndarray, b: np.ndarray) -> float:
    return 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))


def score_simulated(folder: Path, scratch: Path) -> Scores:
    """On the cases that `cmfkit simulate` wrote. A canal that was missed scores 0."""
    coarse, *later = Chain().runners
    expansions = [load_runner("deep_label_expansion"), load_runner("circle_expansion", offset_mm=1.2)]
    for truth in sorted(path.parent for path in folder.glob("*/scan.nii.gz")):
        case = Case(Job(truth / "scan.nii.gz", scratch, (truth / "tracing.mrk.json",)))
        bones, canal = read_volume(truth / "bones.nii.gz"), read_volume(truth / "canal.nii.gz")
        coarse.process(case)
        yield from _bone_scores("coarse", case, bones)
        for runner in later:
            runner.process(case)
        yield from _bone_scores("refined", case, bones)
        yield from _landmark_scores(case, truth / "landmarks.csv")
        yield from _canal_scores("ian_segmentation", case, canal)
        for runner in expansions:
            runner.process(case)
            yield from _canal_scores(runner.name, case, canal)


def score_openkbp(folder: Path, scratch: Path) -> Scores:
    chain = Chain()
    for scan, contour_file in openkbp.case_files(folder):
        case, contour = Case(Job(scan, scratch)), read_volume(contour_file)
        chain.process(case)
        found, drawn = _result(case, "bones.nii.gz").voxels == 2, contour.voxels > 0
        yield "mandible Dice, as drawn", dice(found, drawn)
        yield "mandible Dice, crowns ignored", dice(found & ~openkbp.crowns(contour), drawn)


def _result(case: Case, name: str) -> Volume:
    volume = case.results.volume(name)
    assert volume is not None
    return volume


def _bone_scores(stage: str, case: Case, truth: Volume) -> Scores:
    found = _result(case, "bones.nii.gz").voxels
    for label, name in BONES.items():
        yield f"{name} Dice, {stage}", dice(found == label, truth.voxels == label)


def _canal_scores(bundle: str, case: Case, truth: Volume) -> Scores:
    for side in Side:
        found, true = _result(case, "canal.nii.gz").mask(side), truth.mask(side)
        yield f"{bundle}: Dice", dice(found.voxels, true.voxels)
        sure = case.results.summary["canal"][side.name.lower()]["status"] == Status.FOUND
        yield f"{bundle}: share found", sure
        if sure:
            stray_mm = KDTree(true.points_mm()).query(found.points_mm())[0].max()
            yield f"{bundle}: share of found that strays over 2 mm outside the true canal", stray_mm > 2


def _landmark_scores(case: Case, truth_file: Path) -> Scores:
    placed, truth = case.results.landmarks() or {}, read_landmarks(truth_file)
    for group, names in GROUPS.items():
        for point, true in ((placed[name], truth[name]) for name in names if name in truth):
            if true.position_mm is None:
                yield f"{group} landmarks: share of absent ones that are found", point.status is Status.FOUND
                continue
            yield f"{group} landmarks: share placed", point.position_mm is not None
            if point.position_mm:
                error_mm = float(np.linalg.norm(np.subtract(point.position_mm, true.position_mm)))
                yield f"{group} landmarks: error of those placed, mm", error_mm
                if point.status is Status.FOUND:
                    yield f"{group} landmarks: share of found that is over 4 mm off", error_mm > 4


def main() -> None:
    scorers = {"simulated": score_simulated, "openkbp": score_openkbp}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=scorers)
    parser.add_argument("folder", type=Path)
    arguments, values = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for name, value in scorers[arguments.kind](arguments.folder, Path(scratch)):
            values[name].append(float(value))
    for name, sample in sorted(values.items()):
        print(f"{name}: mean {np.mean(sample):.3f}, from {min(sample):.2f} to {max(sample):.2f}, n = {len(sample)}")


if __name__ == "__main__":
    main()

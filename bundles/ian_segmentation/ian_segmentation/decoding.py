"""From probabilities to one canal a side, and how far each can be trusted."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from cmf_common.canal_path import CanalPath, Doubts, PathFinder, store_canals
from cmf_common.field import FieldOfView
from cmf_common.landmarks import INDEX, positions
from cmf_common.runner import Data
from cmf_common.second_look import FirstLook, LookAlong
from cmf_common.sides import Side, side_by_course
from cmf_common.volume import Volume
from ian_segmentation.trust import CanalChecks


@dataclass
class DecodeCanals:
    """A path that is short, or that runs as the other side's canal does, is dropped; a doubtful one is `uncertain`.

    Where the field's edge cuts it off, `shortest_cut_mm` with a mean probability of `cut_above` are enough.
    """

    finder: PathFinder
    look: LookAlong
    shortest_mm: float
    runs_on_mm: float
    checks: CanalChecks
    shortest_cut_mm: float = 5.0
    cut_above: float = 0.9

    def __call__(self, data: Data) -> Data:
        paths = {}
        doubts: dict[Side, Doubts] = {side: {data.get("skipped", "no canal was seen"): True} for side in Side}
        bones = None if data["pred"] is None else data["case"].results.volume("bones.nii.gz")
        for side, chance in zip(Side, [] if data["pred"] is None else data["pred"], strict=False):
            first = FirstLook(side, data["image"][0][None], Volume(chance, data["grid"]), data["allowed"])
            path, disputed = self.look(data["network"], first, partial(self._path, data, bones, side))
            if path is None or self._too_short(path, data["case"].field):
                continue
            if side_by_course(path.line_mm) not in (side, None):
                doubts[side] = {"what was seen does not run as this side's canal does; check the orientation": True}
                continue
            paths[side], doubts[side] = path, self.checks(data["case"], bones, path, side) | disputed
        store_canals(data["case"], paths, doubts)
        return data

    def _too_short(self, path: CanalPath, field: FieldOfView) -> bool:
        plain = path.cut_by(field).any() and path.evidence.mean() >= self.cut_above
        return path.length_mm < (self.shortest_cut_mm if plain else self.shortest_mm)

    def _path(self, data: Data, bones: Volume | None, side: Side, chance: Volume) -> CanalPath | None:
        """The mental foramen's landmark anchors a path that stops short of it, strays, or runs on toward the chin."""
        path, case = self.finder(chance, data["allowed"], None, bones), data["case"]
        foramen_mm = positions(case.results.landmarks() or {})[INDEX[f"MF-{side.name[0]}"]]
        if not path or not bones or np.isnan(foramen_mm[0]) or self.checks.reaches(case, bones, path, side, 0):
            return path
        anchored = self.finder(chance, data["allowed"], foramen_mm, bones) or path
        runs_on = np.linalg.norm(path.line_mm[0] - foramen_mm) > self.runs_on_mm
        # A canal that turns back to its foramen is longest at the turn.
        turns = anchored.evidence.min() >= path.evidence.min() / 2 and self.checks.reaches(
            case, bones, anchored, side, 0
        )
        strays = path.bridged_mm and not anchored.bridged_mm
        return anchored if runs_on or turns or strays or anchored.length_mm > path.length_mm else path

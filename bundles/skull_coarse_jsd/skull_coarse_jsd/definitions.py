"""Landmarks that the bone's shape or another landmark defines. On a new person the networks stray from that."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from cmf_common.field import FieldOfView
from cmf_common.landmarks import Landmarks, paired
from cmf_common.runner import Data
from cmf_common.volume import Volume
from skull_coarse_jsd.levelling import LookUpright

# The skin's points that lie over the bone's of the same name. On a real chin, `Pog'` often lies higher than `Pg`.
_UNDER = {skin: skin.replace("'", "") for skin in paired("Or'", "Zy'", "A'", "B'", "Me'", "Go'")}
_RAY_MM = np.arange(6, -6.1, -0.5)  # inward through the arch
_LEVEL_MM = 0.5  # places on the arch that are this much less lateral than the most still count


@dataclass
class FollowDefinitions:
    """Moves `Zy` to the arch's most lateral place, weighed by a Gaussian of `arch_mm` (along, up) around where it was.

    Voxels over `coarsest_mm` leave gaps in the arch, so there it stays.
    Then a point of the skin goes `share` of the way to the line from its bone point, unless that is over `farthest_mm`
    away. The line runs as in the mean shape. Nothing moves if the bone landmarks do not show the head's axes.
    """

    upright: LookUpright
    arch_mm: list[float]
    coarsest_mm: float
    share: float
    farthest_mm: float

    def __call__(self, data: Data) -> Data:
        if (axes := self.upright.axes_of(data["landmarks"], data["bone_names"])) is None:
            return data
        case, landmarks = data["case"], data["landmarks"]
        if case.grid.spacing_mm.max() <= self.coarsest_mm:
            midface = Volume(data["pred"].bones[0].float().cpu().numpy(), data["grid"])
            landmarks = self.on_arches(landmarks, axes, midface, case.field)
        return data | {"landmarks": self.over_bones(landmarks, axes)}

    def on_arches(self, landmarks: Landmarks, axes: np.ndarray, midface: Volume, field: FieldOfView) -> Landmarks:
        """`midface` holds probabilities. Near the field's edge, the cut would pass for the arch's surface."""
        moved, across = dict(landmarks), np.mgrid[-2:2:25j, -2:2:9j].reshape(2, -1).T
        for name, outward in zip(paired("Zy"), (-axes[:, 0], axes[:, 0]), strict=True):
            if not (start_mm := landmarks[name].position_mm) or field.depth_mm(start_mm) < self.arch_mm[0]:
                continue
            feet_mm = start_mm + (across * self.arch_mm) @ axes[:, 1:].T
            heights_mm = _surface_heights_mm(midface, feet_mm, outward)
            if (hit := np.isfinite(heights_mm)).mean() > 0.1:
                weights = softmax(heights_mm[hit] / _LEVEL_MM - np.square(across[hit]).sum(axis=1) / 2)
                moved[name] = landmarks[name].moved(weights @ (feet_mm[hit] + np.outer(heights_mm[hit], outward)))
        return moved

    def over_bones(self, landmarks: Landmarks, axes: np.ndarray) -> Landmarks:
        moved, mean_mm = dict(landmarks), dict(zip(self.upright.shape.names, self.upright.shape.mean_mm, strict=True))
        for skin, bone in _UNDER.items():
            if (skin_mm := landmarks[skin].position_mm) and (bone_mm := landmarks[bone].position_mm):
                way, step_mm = axes @ (mean_mm[skin] - mean_mm[bone]), np.subtract(skin_mm, bone_mm)
                aside_mm = step_mm - way * (step_mm @ way) / (way @ way)
                if np.linalg.norm(aside_mm) <= self.farthest_mm:
                    moved[skin] = landmarks[skin].moved(skin_mm - self.share * aside_mm)
        return moved


def _surface_heights_mm(chance: Volume, feet_mm: np.ndarray, outward: np.ndarray) -> np.ndarray:
    """How far out from each foot a ray from outside enters the bone; NaN if it starts in bone, or meets none."""
    along = chance.at((feet_mm[:, None] + np.outer(_RAY_MM, outward)).reshape(-1, 3)).reshape(len(feet_mm), -1)
    heights_mm = np.full(len(feet_mm), np.nan)
    for ray, inside in enumerate((along > 0.5).argmax(axis=1)):
        if inside:
            heights_mm[ray] = np.interp(0.5, along[ray, inside - 1 : inside + 1], _RAY_MM[inside - 1 : inside + 1])
    return heights_mm

"""From the joint prediction to landmarks and coarse bones."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import ndimage

from cmf_common.chances import BONES, HALF, as_bytes, coarse_file, labels_on, pieces, volume_ml
from cmf_common.grid import Box, Grid
from cmf_common.heatmaps import Decoder
from cmf_common.landmarks import GROUPS, ON_MANDIBLE, ON_SKULL, Landmark, Landmarks, positions, rows
from cmf_common.runner import Data
from cmf_common.volume import Volume
from skull_coarse_jsd.inferer import JointInferer
from skull_coarse_jsd.levelling import LookUpright, View


@dataclass
class DecodeLandmarks:
    """The `upright` view stands if the bone landmarks are more confident in it. The face is seen in that one only."""

    inferer: JointInferer
    decoder: Decoder
    upright: LookUpright | None = None

    def __call__(self, data: Data) -> Data:
        pred, case = data["pred"], data["case"]
        if pred.misoriented and pred.misoriented.clear:
            raise pred.misoriented.refusal(case.job.image)
        view = View(data["image"][pred.window], data["grid"].cropped(pred.window))
        bone = self._decode(pred.heatmaps, view.grid, case.grid)
        pred.heatmaps.clear()  # the next passes need their room
        if self.upright and (level := self.upright(data, bone)):
            again = self._look(data, level, "bone")
            if sum(again[name].confidence - bone[name].confidence for name in bone) > 0:
                view, bone = level, again
        view.pose.store_in(case.results)
        landmarks = dict.fromkeys(GROUPS["bone"] + GROUPS["face"], Landmark()) | bone | self._look(data, view, "face")
        return data | {"landmarks": landmarks, "bone_names": self.inferer.landmarks.names("bone")}

    def _look(self, data: Data, view: View, group: str) -> Landmarks:
        return self._decode(self.inferer.heatmaps(view.image, data["network"], group), view.grid, data["case"].grid)

    def _decode(self, heatmaps: dict[str, torch.Tensor], grid: Grid, field: Grid) -> Landmarks:
        landmarks: Landmarks = {}
        for group, logits in heatmaps.items():
            landmarks |= self.decoder(logits, self.inferer.landmarks.names(group), grid, field)
        return landmarks


@dataclass
class DecodeBones:
    """Drops pieces under `smallest_share` of a bone's largest, and a bone whose largest is under `smallest_ml`.

    If most of a bone's landmarks were placed, so is every piece that is over `reach_mm` from their box.
    So is a piece in the open air, such as a head holder, unless the largest is too, as a dry skull is.
    """

    smallest_share: list[float]
    smallest_ml: float
    reach_mm: list[float]

    def __call__(self, data: Data) -> Data:
        grid, bones = data["grid"], {}
        air = (data["image"] < data["case"].scan.levels.lowest / 2).cpu().numpy()
        for number, chance in enumerate(as_bytes(data["pred"].bones)):
            numbers, sizes = pieces(chance > HALF)
            own_mm = positions(data["landmarks"])[rows([ON_SKULL, ON_MANDIBLE][number])]
            if (placed := np.isfinite(own_mm[:, 0])).mean() > 0.5:
                around = numbers[grid.window(Box.around(own_mm[placed]).grown(self.reach_mm[number]))]
                sizes = sizes * np.isin(np.arange(len(sizes)), around)
            large = sizes >= max(self.smallest_share[number] * sizes.max(), 1)
            large &= sizes.max() * grid.voxel_mm3 >= 1000 * self.smallest_ml
            if large.sum() > 1:
                in_air = _share_beside(numbers, air)
                large &= in_air < in_air[sizes.argmax()] + 0.55
            near = ndimage.maximum_filter(large[numbers], 5) & (large[numbers] | (numbers == 0))
            bones[number + 1] = Volume(chance * near, grid)
        return data | {"bones": bones}


def _share_beside(numbers: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """For each piece, the share of the voxels around it that are in `mask`."""
    beside = ndimage.maximum_filter(numbers, 5)[numbers == 0]
    hits, counts = (np.bincount(some, minlength=numbers.max() + 1) for some in (beside[mask[numbers == 0]], beside))
    return hits / counts.clip(1)


@dataclass
class StoreCoarse:
    """A bone whose mean probability is under `sure_above` is uncertain.

    It takes `fewest_landmarks` bone landmarks with a confidence of `counted_above` to confirm a head. Without them
    bones and landmarks are kept, as uncertain, only if there are `unconfirmed_ml` of mandible with a mean probability
    of `unconfirmed_above`, which a vertebra seldom reaches. Any bone may pass for midface, so that proves nothing.
    """

    fewest_landmarks: int
    counted_above: float
    sure_above: float
    unconfirmed_above: float
    unconfirmed_ml: float

    def __call__(self, data: Data) -> Data:
        case, bones, landmarks = data["case"], dict(data["bones"]), data["landmarks"]
        count = sum(
            landmarks[name].confidence >= self.counted_above and bool(landmarks[name].position_mm)
            for name in data["bone_names"]
        )
        confirmed = count >= min(self.fewest_landmarks, len(data["bone_names"]) // 2)
        has_jaw = _mean_chance(bones[2]) >= self.unconfirmed_above and volume_ml(bones[2]) >= self.unconfirmed_ml
        for label, chance in bones.items():
            sure = _mean_chance(chance) >= self.sure_above
            doubts = [] if confirmed else [f"only {count} bone landmarks were seen to confirm a head"]
            if absent := not _mean_chance(chance) or not (confirmed or (has_jaw and sure)):
                why = "too little of a head is in view to tell" if _mean_chance(chance) else "none was seen in the scan"
                bones[label], doubts = Volume.empty(chance.grid), [why]
            elif not sure:
                doubts.append("the network is unsure of much of it")
            case.results.report("bones", BONES[label], doubts, absent, volume_ml=volume_ml(bones[label]))
            case.results.put_volume(coarse_file(label), bones[label])
        case.results.put_volume("bones.nii.gz", partial(labels_on, case.grid, bones, case.device))
        kept = any(chance.voxels.any() for chance in bones.values())
        if kept and (wrong := data["pred"].misoriented):
            raise wrong.refusal(case.job.image)
        if not confirmed:
            landmarks = {name: one.doubted() if kept else Landmark() for name, one in landmarks.items()}
        case.results.put_landmarks(landmarks)
        return data


def _mean_chance(chance: Volume) -> float:
    inside = chance.voxels[chance.voxels > HALF]
    return float(inside.mean()) / 255 if inside.size else 0.0

"""From the joint prediction to landmarks and coarse bones."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from cmf_common.chances import BONES, HALF, as_bytes, coarse_file, labels_on, pieces, volume_ml
from cmf_common.errors import InputError
from cmf_common.heatmaps import Decoder
from cmf_common.landmark_list import LandmarkList
from cmf_common.landmarks import GROUPS, Landmark, Landmarks, Status
from cmf_common.runner import Data
from cmf_common.volume import Volume


@dataclass
class DecodeLandmarks:
    landmarks: LandmarkList
    decoder: Decoder

    def __call__(self, data: Data) -> Data:
        if how := data["pred"].misoriented:
            raise InputError(f"{data['case'].job.image}: the head is {how} against the header; correct its orientation")
        grid = data["grid"].cropped(data["pred"].window)
        landmarks: Landmarks = dict.fromkeys(GROUPS["bone"] + GROUPS["face"], Landmark())
        for group, logits in data["pred"].heatmaps.items():
            landmarks |= self.decoder(logits, self.landmarks.names(group), grid, data["case"].grid)
        return data | {"landmarks": landmarks, "bone_names": self.landmarks.names("bone")}


@dataclass
class DecodeBones:
    """Drops pieces under `smallest_share` of a bone's largest, and a bone whose largest is under `smallest_ml`."""

    smallest_share: list[float]
    smallest_ml: float

    def __call__(self, data: Data) -> Data:
        grid, bones = data["grid"], {}
        for label, chance, share in zip(BONES, as_bytes(data["pred"].bones), self.smallest_share, strict=True):
            numbers, sizes = pieces(chance > HALF)
            large = (sizes >= share * sizes.max()) & (sizes.max() * grid.voxel_mm3 >= 1000 * self.smallest_ml)
            near = ndimage.maximum_filter(large[numbers], 5) & (large[numbers] | (numbers == 0))
            bones[label] = Volume(chance * near, grid)
        return data | {"bones": bones}


@dataclass
class StoreCoarse:
    """With fewer than `fewest_landmarks` bone landmarks found, nothing confirms that the scan is a head.

    Its bones are then uncertain, and it gets no landmarks.
    """

    fewest_landmarks: int
    sure_above: float

    def __call__(self, data: Data) -> Data:
        case, bones, landmarks = data["case"], data["bones"], data["landmarks"]
        found = sum(landmarks[name].status is Status.FOUND for name in data["bone_names"])
        confirmed = found >= min(self.fewest_landmarks, len(data["bone_names"]) // 2)
        for label, chance in bones.items():
            inside = chance.voxels[chance.voxels > HALF] / 255
            doubts = self._doubts(inside, found, confirmed) if inside.size else ["none was seen in the scan"]
            case.results.report("bones", BONES[label], doubts, absent=not inside.size, volume_ml=volume_ml(chance))
            case.results.put_volume(coarse_file(label), chance)
        case.results.put_volume("bones.nii.gz", partial(labels_on, case.grid, bones))
        if not confirmed:
            landmarks = dict.fromkeys(landmarks, Landmark())
        case.results.put_landmarks(landmarks)
        return data

    def _doubts(self, inside: np.ndarray, found: int, confirmed: bool) -> list[str]:
        checks = {
            f"only {found} bone landmarks were found to confirm a head": not confirmed,
            "the network is unsure of much of it": inside.mean() < self.sure_above,
        }
        return [doubt for doubt, applies in checks.items() if applies]

"""Inference: the crop, the network's pass and the decoding."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from cmf_common.cases import Case
from cmf_common.chances import HALF, read_coarse
from cmf_common.errors import InputError
from cmf_common.grid import Box, Grid
from cmf_common.heatmaps import Decoder, predict_heatmaps
from cmf_common.inferer import Inferer
from cmf_common.landmark_list import LandmarkList
from cmf_common.landmarks import GROUPS, Landmark, Status, paired, positions, rows
from cmf_common.pose import Pose
from cmf_common.runner import Data
from cmf_common.volume import Volume


@dataclass
class CropToTeeth:
    """A crop around those `anchors` that were placed, from `least_size_mm` to `most_size_mm` large.

    With no anchor it lies around the coarse mandible, if there is one.
    """

    anchors: list[str]
    margin_mm: float
    least_size_mm: list[float]
    most_size_mm: list[float]
    spacing_mm: float
    multiple: int
    anchored: bool

    def __call__(self, data: Data) -> Data:
        case = data["case"]
        if (landmarks := case.results.landmarks()) is None:
            raise InputError(
                f"{case.job.folder}: no bone landmarks; run skull_coarse_jsd first, with the same --output_dir"
            )
        anchors_mm = positions(landmarks)[rows(paired(*self.anchors))]
        anchors_mm = anchors_mm[np.isfinite(anchors_mm[:, 0])]
        if not len(anchors_mm):
            if (box := _mandible(case)) is None:
                return data
            anchors_mm = box.corners_mm
        grid = Pose.stored_in(case.results).grid_around(anchors_mm, self._cover)
        return data | {"image": case.scan.sample(grid), "grid": grid}

    def _cover(self, box: Box) -> Grid:
        half_mm = np.clip(box.grown(self.margin_mm).size_mm, self.least_size_mm, self.most_size_mm) / 2
        cover = Grid.anchored if self.anchored else Grid.covering
        return cover(Box(box.centre_mm - half_mm, box.centre_mm + half_mm), self.spacing_mm, self.multiple)


def _mandible(case: Case) -> Box | None:
    coarse = read_coarse(case)
    return Volume(coarse[2].voxels > HALF, coarse[2].grid).box() if coarse else None


@dataclass
class ToothInferer(Inferer):
    landmarks: LandmarkList
    mirror: bool

    def predict(self, image: torch.Tensor, network: nn.Module) -> torch.Tensor:
        return predict_heatmaps(image, network, self.landmarks.mirror_order("tooth") if self.mirror else None)


@dataclass
class DecodeTeeth:
    """A point with nothing as dense as `tooth_above` within `tooth_within_mm` is on no tooth, and is dropped.

    All are uncertain if the voxels are over `sharp_below_mm`, or no bone was found: few teeth are hard to number.
    """

    landmarks: LandmarkList
    decoder: Decoder
    tooth_above: float
    tooth_within_mm: float
    sharp_below_mm: float

    def __call__(self, data: Data) -> Data:
        case, names = data["case"], self.landmarks.names("tooth")
        landmarks = dict.fromkeys(GROUPS["tooth"] + names, Landmark())
        if data["pred"] is not None:
            doubtful = case.grid.spacing_mm.max() > self.sharp_below_mm or _unconfirmed(case)
            for name, point in self.decoder(data["pred"], names, data["grid"], case.grid).items():
                if point.position_mm and self._on_tooth(data, np.array(point.position_mm)):
                    landmarks[name] = point.doubted() if doubtful else point
        return data | {"landmarks": landmarks}

    def _on_tooth(self, data: Data, point_mm: np.ndarray) -> bool:
        window = data["grid"].window(Box(point_mm, point_mm).grown(self.tooth_within_mm))
        dense = Volume((data["image"][window] > self.tooth_above).cpu().numpy(), data["grid"].cropped(window))
        return bool((np.linalg.norm(dense.points_mm() - point_mm, axis=1) <= self.tooth_within_mm).any())


def _unconfirmed(case: Case) -> bool:
    bones = case.results.summary.get("bones", {})
    return bool(bones) and all(bone["status"] != Status.FOUND for bone in bones.values())


class StoreTeeth:
    def __call__(self, data: Data) -> Data:
        data["case"].results.put_landmarks(data["landmarks"])
        return data

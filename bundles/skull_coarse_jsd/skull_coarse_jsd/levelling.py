"""A second pass over a head that is tilted or turned, which the networks know less well than an upright one."""

from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from cmf_common.alignment import fit_similarity
from cmf_common.grid import Grid
from cmf_common.landmarks import Landmarks
from cmf_common.pose import Pose
from cmf_common.runner import Data
from cmf_common.shape_model import ShapeModel
from cmf_common.volume import Volume
from skull_coarse_jsd.inferer import Downsample, JointInferer


@dataclass(frozen=True)
class View:
    """What the landmark networks are shown."""

    image: torch.Tensor
    grid: Grid
    pose: Pose = field(default_factory=Pose)


@dataclass
class LookUpright:
    """Fits the mean shape to the bone landmarks with a confidence of `counted_above`, and gives a view along its axes.

    That takes `fewest` of them, `spread_mm` (root mean square) off any line, and a turn within `turns_deg`.
    """

    downsample: Downsample
    inferer: JointInferer
    shape_model: str = field(repr=False)
    counted_above: float
    fewest: int
    spread_mm: float
    turns_deg: list[float]

    def __post_init__(self) -> None:
        self.shape = ShapeModel.read(self.shape_model)

    def __call__(self, data: Data, first: Landmarks) -> View | None:
        bone = data["pred"].bones.sum(dim=0) > 0.5
        if not bone.any() or not (pose := self.pose_of(first, self.inferer.landmarks.names("bone"))):
            return None
        bone_mm = Volume(bone.cpu().numpy(), data["grid"]).points_mm()
        spacing_mm, multiple = self.downsample.spacing_mm, self.inferer.multiple
        margin_mm = self.inferer.margin * spacing_mm
        grid = pose.grid_around(bone_mm, lambda box: Grid.anchored(box.grown(margin_mm), spacing_mm, multiple))
        return View(self.downsample.on(grid, data["case"].scan), grid, pose)

    def pose_of(self, landmarks: Landmarks, names: list[str]) -> Pose | None:
        if (axes := self.axes_of(landmarks, names)) is None:
            return None
        turn_deg, (least, most) = Rotation.from_matrix(axes).as_rotvec(degrees=True).round(), self.turns_deg
        return Pose(tuple(turn_deg.tolist())) if least <= np.linalg.norm(turn_deg) <= most else None

    def axes_of(self, landmarks: Landmarks, names: list[str]) -> np.ndarray | None:
        """Its columns are the head's left, back and up, if enough of those landmarks show them."""
        sure = [
            name
            for name in self.shape.names
            if name in names and landmarks[name].position_mm and landmarks[name].confidence >= self.counted_above
        ]
        if len(sure) < self.fewest:
            return None
        mean_mm = self.shape.mean_mm[[self.shape.names.index(name) for name in sure]]
        if np.linalg.eigvalsh(np.cov(mean_mm.T))[1] < self.spread_mm**2:
            return None
        return fit_similarity(mean_mm, np.array([landmarks[name].position_mm for name in sure]), scale=False)[:3, :3]

"""Face landmarks that are defined as the skin over a bone's, and so are placed only once both are in one person."""

import numpy as np
from scipy import ndimage

from cmf_common.landmarks import INDEX, paired
from cmfkit.simulator import anatomy
from cmfkit.simulator.spline import PointMap

# The bone's point, and the direction from it on the left of an upright head.
_OVER: dict[str, tuple[str, list[float]]] = {
    "Or'": ("Or", [0, -1, 0]),
    "A'": ("A", [0, -1, -0.25]),
    "B'": ("B", [0, -1, 0]),
    "Me'": ("Me", [0, 0, -1]),
    "Go'": ("Go", [1, -0.2, -0.1]),
}
_STEPS_MM = np.arange(2, 60, 0.4)


def place_over_bones(landmarks_mm: np.ndarray, pose: np.ndarray, face: str, to_face: PointMap) -> None:
    """`pose` (3, 3) turns an upright head's directions into the scan's. What a real face lacks stays missing."""
    modelled = face.startswith("faces/")
    for skin, (bone, toward) in _OVER.items():
        for name, under in zip(paired(skin), paired(bone), strict=True):
            if modelled or name in anatomy.points()[face]:
                way = pose @ (np.array([-1 if name.endswith("-R") else 1, 1, 1]) * toward)
                ray_mm = landmarks_mm[INDEX[under]] + np.outer(_STEPS_MM, way / np.linalg.norm(way))
                in_air = anatomy.air_share(face).at(to_face(ray_mm)) > 0.5
                outside = ndimage.binary_opening(in_air, np.ones(10))  # not a bubble in the mouth
                landmarks_mm[INDEX[name]] = ray_mm[outside.argmax()] if outside.any() and not outside[0] else np.nan

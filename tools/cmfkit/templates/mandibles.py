"""The 26 mandibular landmarks by rule, and the course of a labelled canal."""

import numpy as np
from nibabel.affines import apply_affine

from cmf_common.alignment import fit_similarity
from cmf_common.volume import Volume
from cmfkit.templates.surface_rules import SIDES, Points, deepest, farthest, outline, snap, surface_mm

# Condylion and gonion (left, then right) and gnathion of an average jaw with the teeth together.
_UPRIGHT_MM = np.array([[48, 76, -31], [44, 62, -87], [-48, 76, -31], [-44, 62, -87], [0, -4, -113]], float)


def upright_frame(mask: Volume) -> np.ndarray:
    """The rigid 4x4 map that closes the jaw and levels it, whatever the head's pose."""
    cloud = surface_mm(mask)
    frame = np.eye(4)
    frame[:3, 3] = [0, 35, -80] - cloud.mean(axis=0)
    for _ in range(3):
        moved = apply_affine(frame, cloud)
        halves = [moved[moved[:, 0] * flip[0] > 20] for flip in SIDES.values()]
        corners = [farthest(half, direction, 2) for half in halves for direction in ([0, 1, 1], [0, 1, -1])]
        chin = farthest(moved, [0, -1, -0.8], 3)
        frame = fit_similarity(np.array([*corners, chin]), _UPRIGHT_MM, scale=False) @ frame
    return frame


def place_mandible_points(mask: Volume) -> Points:
    frame = upright_frame(mask)
    cloud = apply_affine(frame, surface_mm(mask))
    placed = _chin(cloud[np.abs(cloud[:, 0]) < 1.5])
    for side, flip in SIDES.items():
        half = cloud * flip
        placed |= {f"{name}-{side}": point * flip for name, point in _left_half(half[half[:, 0] > 12], placed).items()}
    return {name: apply_affine(np.linalg.inv(frame), point) for name, point in placed.items()}


def _chin(midline: np.ndarray) -> Points:
    menton = farthest(midline, [0, 0, -1])
    pogonion = farthest(midline[midline[:, 2] < menton[2] + 12], [0, -1, 0])
    crest = farthest(midline, [0, -0.3, 1])
    hollow = deepest(outline(midline, pogonion, crest, [0, -1, 0]), [0, -1, 0], 0.6)
    return {"Me": menton, "Pg": pogonion, "Gn": farthest(midline, [0, -1, -1]), "B": hollow}


def _left_half(half: np.ndarray, chin: Points) -> Points:
    condylion, gonion = farthest(half, [0.15, 0.6, 1], 1.0), farthest(half, [0, 1, -1], 1.0)
    coronoid = farthest(half[(half[:, 1] < condylion[1] - 22) & (half[:, 0] > 28)], [0, -0.25, 1])
    ramus = half[half[:, 0] > 27]
    back = outline(ramus, gonion, condylion, [0, 1, 0])
    below = outline(half, gonion, chin["Me"], [0, 0, -1])
    front = outline(ramus, coronoid, coronoid + np.array([0, 0, -36]), [0, -1, 0])
    above = outline(half, gonion + np.array([0, 0, 18]), chin["B"], [0, 0, 1])
    height_mm = min(13.5, 0.6 * (above[16, 2] - below[16, 2]))
    return {
        "Co": condylion,
        "COR": half[np.linalg.norm((half - condylion) * [0.6, 1, 1], axis=1) < 9].mean(axis=0),
        "Cr": coronoid,
        "SIG": deepest(outline(ramus, coronoid, condylion, [0, 0, 1]), [0, 0, 1], 0.5),
        "RMA": deepest(front, [0, -1, 0], 0.78),
        "RP": deepest(back, [0, 1, -0.2], 0.45),
        "Gos": back[5],
        "Go": gonion,
        "Goi": below[3],
        "Ag": deepest(below[3:12], np.cross([1, 0, 0], below[11] - below[3]), 0.28),
        "MF": snap(half, below[16] + np.array([4, -3, height_mm]), [0.5, -0.3, 0]),
    }


def canal_course(canal: Volume, count: int = 14) -> np.ndarray:
    """(count, 3) centres of one canal's label from front to back, without its turn to the mental foramen."""
    cloud = canal.points_mm()
    along_mm = cloud @ [0, 0.8, 0.6]
    steps = np.linspace(along_mm.min() + 5, along_mm.max() - 2, count)
    return np.array([cloud[np.abs(along_mm - step) < 1.5].mean(axis=0) for step in steps])

"""Dental arches with one label a tooth, and their 34 landmarks each by rule."""

import json
import re
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.segmentation import watershed

from cmf_common.chances import pieces
from cmf_common.grid import Box, Grid
from cmf_common.scans import read_volume
from cmf_common.volume import Volume
from cmfkit.simulator.anatomy import tooth_id
from cmfkit.templates.heads import smooth_mask
from cmfkit.templates.surface_rules import SIDES, Points, farthest

# Each cusp's name, and which way it lies from the crown's middle: (toward the cheek, toward the midline).
_PREMOLAR = {"BC": (1, 0), "LC": (-1, 0)}
_MOLAR = {"MBC": (1, 1), "MLC": (-1, 1), "DBC": (1, -1), "DLC": (-1, -1)}


def read_arch(path: Path, jaw: str) -> Volume:
    """One jaw ("U" or "L") labelled by `tooth_id`, levelled, with its front teeth's edges at the origin.

    Sides are taken from position: one source numbers its teeth as in a mirror.
    """
    source = read_volume(path)
    names = json.loads(path.with_name(path.name.replace(".nii.gz", ".labels.json")).read_text("utf-8"))
    teeth: dict[tuple[str, int], np.ndarray] = {}
    for label, name in names.get("labels", names).items():
        match = re.search(r"fdi ?1?([1-4])([1-8])$", name.lower())
        if match and (match[1] in "12") == (jaw == "U"):
            key = (match[1], int(match[2]))
            teeth[key] = teeth.get(key, False) | (source.voxels == int(label))
    centres = {key: Volume(mask, source.grid).points_mm().mean(axis=0) for key, mask in teeth.items()}
    left = max(centres, key=lambda key: centres[key][0])[0]
    ids = np.zeros(source.grid.shape, np.uint8)
    for (quadrant, number), mask in teeth.items():
        numbers, sizes = pieces(mask)  # the sources have stray voxels on other teeth
        if number < 6 or sizes.max() * source.grid.voxel_mm3 > 400:  # a molar's stump has no cusps
            ids[numbers == sizes.argmax()] = tooth_id("L" if quadrant == left else "R", number)
    return _levelled(Volume(ids, source.grid), jaw)


def split_arch(teeth: Volume, jaw: str, seeds_mm: list[list[float]]) -> Volume:
    """The same from one mask of all a jaw's teeth, which is cut where it is narrowest between the mirrored seeds."""
    box = teeth.box()
    assert box is not None
    grid = Grid.covering(box.grown(2), 0.4)
    mask, markers = smooth_mask(teeth, [1], grid), np.zeros(grid.shape, np.uint8)
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1)
    for side, flip in SIDES.items():
        for number, seed_mm in enumerate(flip * seeds_mm, 1):
            around = grid.window(Box(seed_mm, seed_mm).grown(1.2))
            markers[around][depth[around] == depth[around].max()] = tooth_id(side, number)
    return _levelled(Volume(watershed(-depth, markers, mask=mask).astype(np.uint8), grid), jaw)


def _levelled(arch: Volume, jaw: str) -> Volume:
    level = arch.moved(_level_frame(place_tooth_points(arch, jaw), jaw))
    for side in "LR":
        level = _with_second_molar(level, side)
    for side, other in ("LR", "RL"):
        level = _with_first_molar(level, side, other)
    return _joined(level)


def _with_second_molar(arch: Volume, side: str) -> Volume:
    """A donor who lacks it gets a copy of the first molar, one tooth farther back."""
    if arch.mask(tooth_id(side, 7)).voxels.any():
        return arch
    back = (_centre_mm(arch, side, 6) - _centre_mm(arch, side, 4)) * [0.8, 1, 0]
    molar = Volume(arch.mask(tooth_id(side, 6)).voxels * np.uint8(tooth_id(side, 7)), arch.grid)
    return _joined(arch, molar.moved(from_matvec(np.eye(3), 11 * back / np.linalg.norm(back))))


def _with_first_molar(arch: Volume, side: str, other: str) -> Volume:
    """Where it is lost the others have drifted forward, and would teach wrong names. The other side's replace them."""
    if arch.mask(tooth_id(side, 6)).voxels.any():
        return arch
    own, others = ([tooth_id(which, number) for number in (6, 7, 8)] for which in (side, other))
    renamed, mirror = np.zeros(17, np.uint8), np.diag([-1.0, 1, 1])
    renamed[others] = own
    move = from_matvec(mirror, _centre_mm(arch, side, 5) - mirror @ _centre_mm(arch, other, 5))
    rest = Volume(arch.voxels * ~np.isin(arch.voxels, own), arch.grid)
    return _joined(rest, Volume(renamed[arch.voxels], arch.grid).moved(move))


def _centre_mm(arch: Volume, side: str, number: int) -> np.ndarray:
    return arch.mask(tooth_id(side, number)).points_mm().mean(axis=0)


def _joined(*parts: Volume) -> Volume:
    """On one upright grid, each part over those before it."""
    whole = Volume.empty(Grid.covering(Box.around(np.vstack([part.points_mm() for part in parts])).grown(4), 0.4))
    for part in parts:
        ids = part.resampled(whole.grid, nearest=True).voxels
        np.copyto(whole.voxels, ids, where=ids > 0)
    return whole


def _level_frame(points: Points, jaw: str) -> np.ndarray:
    front, left, right = points[f"{jaw}0"], points[f"{jaw}5BC-L"], points[f"{jaw}5BC-R"]
    back = (left + right) / 2
    crowns_mm = np.array([at for name, at in points.items() if name[2:3] != "R"])
    back[2] = np.polyval(np.polyfit(crowns_mm[:, 1], crowns_mm[:, 2], 1), back[1])
    turn = Rotation.align_vectors([[0, 1, 0], [1, 0, 0]], [back - front, left - right], [np.inf, 1])[0]
    frame = np.eye(4)
    frame[:3, :3] = turn.as_matrix()
    frame[:3, 3] = -apply_affine(frame, front)
    return frame


def place_tooth_points(arch: Volume, jaw: str) -> Points:
    bite = np.array([0.0, 0.0, -1.0 if jaw == "U" else 1.0])
    placed = {}
    for side, sign in (("L", 1), ("R", -1)):
        clouds = {n: cloud for n in range(1, 8) if len(cloud := arch.mask(tooth_id(side, n)).points_mm()) > 300}
        mesial = (clouds[4].mean(axis=0) - clouds[max(clouds)].mean(axis=0)) * [1, 1, 0]
        mesial /= np.linalg.norm(mesial)
        buccal = sign * np.cross([0, 0, 1], mesial)
        for number, cloud in clouds.items():
            for kind, point in _tooth_points(number, cloud, bite, np.array([buccal, mesial])).items():
                placed[f"{jaw}{number}{kind}-{side}"] = point
    placed[f"{jaw}0"] = (placed[f"{jaw}1E-L"] + placed[f"{jaw}1E-R"]) / 2
    placed[f"{jaw}0R"] = (placed[f"{jaw}1R-L"] + placed[f"{jaw}1R-R"]) / 2
    return placed


def _tooth_points(number: int, cloud: np.ndarray, bite: np.ndarray, axes: np.ndarray) -> Points:
    if number <= 3:
        axis = np.linalg.svd(cloud - cloud.mean(axis=0), full_matrices=False)[2][0]
        axis *= np.sign(axis @ bite)
        middle = np.linalg.norm(np.cross(cloud - farthest(cloud, axis, 3.0), axis), axis=1) < 1.5  # not a corner
        tip = {"T": farthest(cloud, axis, 0.8)} if number == 3 else {"E": farthest(cloud[middle], axis, 0.8)}
        return tip | ({"R": farthest(cloud, -axis, 0.8)} if number == 1 else {})
    crown = cloud[cloud @ bite > (cloud @ bite).max() - 5]
    across = (crown - crown.mean(axis=0)) @ axes.T
    cusps = _PREMOLAR if number <= 5 else _MOLAR
    parts = {name: crown[(across * way >= np.abs(way)).all(axis=1)] for name, way in cusps.items()}
    return {name: farthest(parts[name], bite + 0.2 * (way @ axes), 0.5) for name, way in cusps.items()}

"""Modelled faces, fitted over the reference head's bones. Both real CTs are stout, and cut off at the nose and chin."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import block_reduce

from cmf_common.grid import Box, Grid
from cmf_common.landmarks import paired
from cmf_common.volume import Volume
from cmfkit.simulator.anatomy import FULL_SKIN
from cmfkit.simulator.spline import Spline
from cmfkit.templates.makehuman import MakeHuman
from cmfkit.templates.surface_rules import SIDES, Points, flip_for, snap, snap_table, surface_mm

COUNT, SPACING_MM = 20, 1.2
FIELD = Box(np.array([-102.0, -46.0, -175.0]), np.array([102.0, 205.0, 120.0]))
# A point of the skin, the bone's point under it, and the usual step between them on the left.
_DEPTHS_MM = [
    ("Gb'", "Gb", [0, -5.5, 2]),
    ("N'", "N", [0, -6.5, -3]),
    ("En'", "OrM", [6, -6, -6]),
    ("Ex'", "Fz", [-2, -11, -9]),
    ("Or'", "Or", [0, -8, 0]),
    ("Zy'", "Zy", [8, 0, 0]),
    ("Sn'", "ANS", [0, -12.5, -3]),
    ("Sl'", "B", [0, -12, 0]),
    ("Pog'", "Pg", [0, -11, 0]),
    ("Me'", "Me", [0, 0, -7.5]),
    ("Go'", "Go", [14, -3, -1]),
]
# Points of the base mesh's nasal bridge, left ear canal, vault and neck, and where they lie around the reference head.
_HELD_MM = np.array(
    [
        [[0, -6, -14], [0, -9, -10]],
        [[73, 94, -24], [72, 90, -30]],
        [[72, 100, 35], [78, 100, 33]],
        [[0, 90, 115], [0, 85, 108]],
        [[0, 10, 70], [0, 10, 65]],
        [[0, 195, 20], [0, 192, 12]],
        [[0, 180, -110], [0, 172, -100]],
        [[50, 125, -115], [55, 110, -120]],
    ]
)


def modelled_faces(folder: Path, bones: Points) -> Iterator[tuple[Volume, Points]]:
    """Each voxel's share of flesh, from 0 to `FULL_SKIN`, and the landmarks that follow the mesh."""
    mesh, rng = MakeHuman(folder), np.random.default_rng(0)
    base_mm = _sampled(mesh.base_mm[mesh.quads], 4)
    seeds, tree = snap_table("face_points.csv", "mesh", base_mm), KDTree(base_mm)
    held_mm = np.vstack([_HELD_MM, _HELD_MM[_HELD_MM[:, 0, 0] > 0] * SIDES["R"]])
    for _ in range(COUNT):
        corners_mm = mesh.draw_mm(rng)[mesh.quads]
        moved_mm = _sampled(corners_mm, 4)
        own = {name: moved_mm[tree.query(seed_mm)[1]] for name, seed_mm in seeds.items()}
        goals = _draw_goals(bones, rng)
        fit = Spline(
            np.vstack([*(own[name] for name in goals), moved_mm[tree.query(held_mm[:, 0])[1]]]),
            np.vstack([*goals.values(), held_mm[:, 1]]),
            stiffness=6,
        )
        flesh = _filled(fit(corners_mm.reshape(-1, 3)).reshape(-1, 4, 3))
        skin_mm = surface_mm(flesh)
        placed = {name: snap(skin_mm, fit(point_mm[None])[0]) for name, point_mm in own.items()}
        shares = block_reduce(flesh.voxels * np.uint8(FULL_SKIN), 2, np.mean).round().astype(np.uint8)
        yield Volume(shares, flesh.grid.binned(2)), placed


def _draw_goals(bones: Points, rng: np.random.Generator) -> Points:
    goals, stoutness = {}, rng.uniform(0.8, 1.45)
    for skin, bone, step_mm in _DEPTHS_MM:
        scale = stoutness ** (2.2 if bone in ("Go", "Zy") else 1) * rng.uniform(0.88, 1.12)
        for name, under in zip(paired(skin), paired(bone), strict=True):
            goals[name] = bones[under] + scale * flip_for(name) * step_mm
    goals["StmU'"] = (bones["A"] + bones["B"]) / 2 + rng.normal([0, -13, 1], [0, 1.5, 1.5])
    goals["C'"] = goals["Me'"] + rng.uniform([0, 25, -13], [0, 48, 0])
    return goals


def _sampled(corners_mm: np.ndarray, count: int) -> np.ndarray:
    """`count` by `count` points on each of the (n, 4, 3) quadrilaterals."""
    u, v = np.indices((count, count)).reshape(2, -1) / (count - 1)
    return (np.column_stack([(1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v]) @ corners_mm).reshape(-1, 3)


def _filled(corners_mm: np.ndarray) -> Volume:
    """The inside of the mesh, at half the library's spacing. Closed lips and eyelids seal the hollows behind them."""
    grid = Grid.covering(FIELD, SPACING_MM / 2, 2)
    shell, sides_mm = np.zeros(grid.shape, bool), np.linalg.norm(corners_mm - np.roll(corners_mm, 1, 1), axis=2)
    counts = (sides_mm.max(axis=1) / (0.25 * SPACING_MM)).astype(int) + 2
    for count in np.unique(counts):
        points_mm = _sampled(corners_mm[counts == count], count)
        shell[tuple(grid.to_index(points_mm[grid.contains(points_mm)]).round().astype(int).T)] = True
    numbers = ndimage.label(~ndimage.maximum_filter(shell, 3))[0]
    flesh = ndimage.gaussian_filter((numbers != numbers[0, 0, -1]) * np.uint8(255), 1.5) > 212
    return Volume(flesh, grid)

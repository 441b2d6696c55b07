"""Geometric rules that pick a point from a cloud of surface points, (n, 3) in mm."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from cmf_common.landmarks import paired
from cmf_common.volume import Volume

type Direction = np.ndarray | Sequence[float]
type Points = dict[str, np.ndarray]
SIDES = {"L": np.array([1.0, 1.0, 1.0]), "R": np.array([-1.0, 1.0, 1.0])}


def flip_for(name: str) -> np.ndarray:
    """What carries a position or direction on the left to that landmark's side."""
    return SIDES["R" if name.endswith("-R") else "L"]


def surface_mm(mask: Volume) -> np.ndarray:
    return Volume(mask.voxels & ~ndimage.binary_erosion(mask.voxels, border_value=1), mask.grid).points_mm()


def farthest(points_mm: np.ndarray, direction: Direction, cap_mm: float = 0.6) -> np.ndarray:
    """The middle of the cap that lies farthest along `direction`."""
    height = points_mm @ direction / np.linalg.norm(direction)
    return points_mm[height > height.max() - cap_mm].mean(axis=0)


def snap(points_mm: np.ndarray, seed_mm: np.ndarray, toward: Direction = (0, 0, 0)) -> np.ndarray:
    """The surface point nearest the seed or, with a direction, the farthest that way within a few mm of it."""
    offset = points_mm - seed_mm
    return points_mm[np.argsort((offset**2).sum(axis=1) / 12 - offset @ toward)[:4]].mean(axis=0)


def outline(points_mm: np.ndarray, start_mm: np.ndarray, end_mm: np.ndarray, outward: Direction) -> np.ndarray:
    """21 points of the bone's outline between two of its points, seen from the side."""
    chord = (end_mm - start_mm) * [0, 1, 1]
    normal = np.cross([1, 0, 0], chord)
    normal *= np.sign(normal @ outward) / np.linalg.norm(normal)
    along_mm = (points_mm - start_mm) @ chord / np.linalg.norm(chord)
    near = np.abs((points_mm - start_mm) @ normal) < 22
    strips = (near & (np.abs(along_mm - step) < 0.9) for step in np.linspace(0, np.linalg.norm(chord), 21))
    return np.array([farthest(points_mm[strip], normal) if strip.any() else start_mm for strip in strips])


def deepest(outline_mm: np.ndarray, outward: Direction, usual: float) -> np.ndarray:
    """The bottom of an outline's hollow. Of a flat one it is the middle, drawn toward `usual` of the way along."""
    height = ndimage.gaussian_filter1d(outline_mm @ outward / np.linalg.norm(outward), 1.5, mode="nearest")
    return softmax(-(height + 30 * (np.linspace(0, 1, len(height)) - usual) ** 2) / 0.3) @ outline_mm


def snap_table(table: str, person: str, points_mm: np.ndarray) -> Points:
    """Landmarks from a table of left-side seeds, which were read off rendered views, and each one's direction."""
    placed = {}
    for row in csv.DictReader(Path(__file__).with_name(table).read_text("utf-8").splitlines()):
        for name in paired(row["name"]) if row.get(person) else []:
            flip = flip_for(name)
            seed_mm = np.array(row[person].split(), float) * flip
            cloud = points_mm if seed_mm[0] else points_mm[np.abs(points_mm[:, 0]) < 1.5]
            stay = row["toward"] == "stay"
            placed[name] = seed_mm if stay else snap(cloud, seed_mm, np.array(row["toward"].split(), float) * flip)
    return placed

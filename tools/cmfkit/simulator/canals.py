"""A random inferior alveolar canal inside a donor's mandible."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicSpline

from cmf_common.landmarks import INDEX
from cmf_common.tubes import arc_lengths_mm, evenly
from cmf_common.volume import Volume
from cmfkit.simulator import anatomy
from cmfkit.simulator.person import JAW, REFERENCE, Person
from cmfkit.simulator.spline import Spline

STEP_MM = 0.6


@dataclass(frozen=True)
class Canal:
    """A course from outside the mental foramen to outside the mandibular foramen, with values at each point."""

    label: int
    centre_mm: np.ndarray
    radius_mm: np.ndarray
    wall: np.ndarray  # 0 where the wall is invisible, 1 where it is as dense as cortex
    in_bone: np.ndarray
    tallness: float = 1.0  # of its cross-section, against the width
    lookalikes: tuple[Canal, ...] = ()  # not labelled: the incisive canal, side branches and marrow pockets
    darker_hu: float = 0.0  # than the nerve and its vessels, as fat is


def draw_canal(person: Person, side: str, rng: np.random.Generator) -> Canal:
    """`side` ("L" or "R") is the donor's; a mirrored person has it on the other side."""
    entry = person.mandible.entry
    bone, donor_mm = anatomy.distance_mm(entry), anatomy.landmarks_mm(entry)
    outward = np.array([1.0 if side == "L" else -1.0, 1, 1])
    carry = Spline(anatomy.landmarks_mm(REFERENCE)[JAW], donor_mm[JAW], stiffness=40)
    course = carry(np.array(anatomy.points()[REFERENCE][f"canal-{side}"]))
    below_notch_mm = np.linalg.norm(course - donor_mm[INDEX[f"SIG-{side}"]], axis=1)
    course = course[below_notch_mm > rng.uniform(19, 26)]  # the mandibular foramen lies about 20 mm under the notch
    middle = np.sin(np.linspace(0.3, np.pi - 0.3, len(course)))[:, None]
    course += (
        _wander(rng, course.shape, 2.5) * [1.2, 0.8, 1.3]
        + middle * rng.normal([-1.0, 0.3, 0.2], [1.7, 1.4, 2.6]) * outward
    )
    radius_mm = rng.uniform(1.0, 2.0)
    foramen_mm = person.jaw_landmarks_mm[INDEX[f"MF-{side}"]]
    course[0] = foramen_mm + outward * rng.normal([-4.5, 1, -2], [0.7, 2, 1.2])
    course[1] = (course[1] + (course[0] + course[2]) / 2) / 2
    course = _sink(course, bone, radius_mm + rng.uniform(0.7, 2.2))
    entrance = course[-1] + outward * np.array([[-1.8, 2, 3.5], [-5, 3.5, 8]])
    knots = np.vstack([foramen_mm + outward * [2.5, 0, 1], foramen_mm, course, entrance])
    arc_mm = arc_lengths_mm(knots) + 1e-3 * np.arange(len(knots))
    line = CubicSpline(arc_mm, person.mandible.placed(knots), bc_type="natural")(np.linspace(0, arc_mm[-1], 90))
    centre_mm = evenly(line, STEP_MM)
    count = len(centre_mm)
    radii = radius_mm * (np.linspace(0.9, 1.12, count) + 0.09 * _wander(rng, (count,), 10))
    wall = ((0.07 + 0.5 * rng.random() ** 1.6) * (1 + 0.5 * _wander(rng, (count,), 9))).clip(0, 0.9)
    wall *= (2 * (_wander(rng, (count,), 7) + rng.uniform(0.4, 2.2))).clip(0, 1)  # stretches with no wall at all
    in_bone = bone.at(person.mandible.to_entry(centre_mm)) < 0
    lookalikes = [_draw_pocket(centre_mm, radius_mm, wall.mean(), rng) for _ in range(rng.poisson(1.6))]
    lookalikes += [_draw_branch(person, course[0], outward, rng)] if rng.random() < 0.75 else []
    fat_rng = rng.spawn(1)[0]
    lookalikes += [_draw_basal_marrow(person, course, outward, fat_rng)] if fat_rng.random() < 0.5 else []
    label = 1 if (side == "L") != person.mirrored else 2
    return Canal(label, centre_mm, radii, wall, in_bone, rng.uniform(0.9, 1.3), tuple(lookalikes))


def _draw_pocket(canal_mm: np.ndarray, radius_mm: float, wall: float, rng: np.random.Generator) -> Canal:
    """A short, blind tube of marrow beside the canal, or a thin branch that leaves it."""
    start = rng.integers(10, len(canal_mm) - 20)
    beside_mm = canal_mm[start : start + rng.integers(10, 26)]
    along = np.linspace(0, 1, len(beside_mm))
    away = np.cross(beside_mm[-1] - beside_mm[0], rng.normal(0, [1, 0.3, 0.4]))
    away /= np.linalg.norm(away)
    if rng.random() < 0.3:
        centre_mm, radii = beside_mm + np.outer(9 * along, away), np.full(len(along), rng.uniform(0.35, 0.8))
    else:
        radii = rng.uniform(1, 2.6) * np.sin(np.pi * (0.08 + 0.84 * along)) ** 0.5
        centre_mm = beside_mm + away * (radius_mm + radii.max() + rng.uniform(0.4, 2.5))
    return Canal(0, centre_mm, radii, np.full(len(along), wall * rng.uniform(0.3, 1.2)), along < 2)


def _draw_branch(person: Person, start_mm: np.ndarray, outward: np.ndarray, rng: np.random.Generator) -> Canal:
    entry = person.mandible.entry
    chin_mm = anatomy.landmarks_mm(entry)[INDEX["Pg"]] + outward * rng.normal([6, 7, 5], [3, 1, 2.5])
    course = _sink(np.linspace(start_mm, chin_mm, 6), anatomy.distance_mm(entry), 3.5)
    centre_mm = evenly(person.mandible.placed(course), STEP_MM)
    taper = np.linspace(1, 0.55, len(centre_mm))
    return Canal(0, centre_mm, rng.uniform(0.6, 1.4) * taper, rng.uniform(0, 0.45) * taper, taper > 0)


def _draw_basal_marrow(person: Person, course_mm: np.ndarray, outward: np.ndarray, rng: np.random.Generator) -> Canal:
    """Fatty marrow on the lower cortex, from the chin back under the canal. It is often plainer than the canal is."""
    entry, radius_mm = person.mandible.entry, rng.uniform(1.5, 3.0)
    chin_mm = anatomy.landmarks_mm(entry)[INDEX["Me"]] + outward * [rng.uniform(3, 14), 3, 5]
    under_mm = course_mm[: rng.integers(len(course_mm) // 2, len(course_mm) - 1)] + rng.uniform(6, 11) * np.array(
        [0, 0.35, -1]
    )
    line_mm = _sink(np.vstack([chin_mm, under_mm]), anatomy.distance_mm(entry), radius_mm + rng.uniform(1, 2.5))
    centre_mm = evenly(person.mandible.placed(line_mm), STEP_MM)
    radii = radius_mm * (1 + 0.2 * _wander(rng, (len(centre_mm),), 8))
    wall = np.full(len(radii), 0.3 * rng.random() ** 3)
    return Canal(0, centre_mm, radii, wall, radii > 0, rng.uniform(1, 1.6), darker_hu=rng.uniform(0, 180))


def trace_roof(canal: Canal, rng: np.random.Generator) -> np.ndarray:
    """A radiologist's line: points every few mm along the roof, a little off, and short of either end."""
    roof_mm = (canal.centre_mm + canal.radius_mm[:, None] * [0, 0, rng.uniform(0.5, 1.1)])[canal.in_bone]
    roof_mm = roof_mm[rng.integers(4) : len(roof_mm) - rng.integers(4)]
    if len(roof_mm) < 2:
        return roof_mm
    points_mm = evenly(roof_mm, rng.uniform(2, 6))
    return points_mm + _wander(rng, points_mm.shape, 1.5) * np.array([0.6, 0.3, 0.35]) * rng.uniform(0.3, 1.3)


def _wander(rng: np.random.Generator, shape: tuple[int, ...], sigma: float) -> np.ndarray:
    """Noise of about unit size that is smooth along the first axis."""
    return ndimage.gaussian_filter1d(rng.normal(size=shape), sigma, axis=0) * (3.5 * sigma) ** 0.5


def _sink(course_mm: np.ndarray, bone: Volume, depth_mm: float) -> np.ndarray:
    """Push the course `depth_mm` under the bone's surface, or as deep as the bone allows, keeping it smooth."""
    probes = np.vstack([np.eye(3), -np.eye(3)])
    for _ in range(14):
        course_mm[1:-1] += 0.12 * (course_mm[:-2] + course_mm[2:] - 2 * course_mm[1:-1])
        around = bone.at((course_mm[:, None] + probes).reshape(-1, 3)).reshape(-1, 2, 3)
        excess_mm = (around.mean(axis=(1, 2)) + depth_mm).clip(0, 2)
        course_mm -= 0.35 * excess_mm[:, None] * (around[:, 0] - around[:, 1])
    return course_mm

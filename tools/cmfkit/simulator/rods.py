"""Rounded rods that add what the donors lack: a nose tip, open airways, and things that are no part of the body."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cmf_common.landmarks import paired, rows
from cmfkit.simulator.person import Person


@dataclass(frozen=True)
class Rod:
    ends_mm: np.ndarray
    radius_mm: float
    hu: float


def draw_rods(person: Person, landmarks_mm: np.ndarray, rng: np.random.Generator) -> list[Rod]:
    ans, pns, a, b, basion, menton = landmarks_mm[rows(paired("ANS", "PNS", "A", "B", "Ba", "Me"))]
    rods = []
    if person.nose_tip_mm is not None:  # the donor's was cut off by the field of view
        rods.append(Rod(person.flesh.placed(np.array([[0, -11, -22], person.nose_tip_mm])), 7.5, 40))
    if rng.random() < 0.7:  # the donors are cadavers, with blocked noses and throats
        for offset in rng.normal([[-5, 6, 8], [5, 6, 8], [-4, 8, 20], [4, 8, 20]], 1.5):
            rods.append(Rod(np.array([ans, pns]) + offset, rng.uniform(1.5, 4), -1000))
        throat = 0.45 * pns + 0.55 * basion
        rods.append(Rod(throat + np.array([[0, 0, -6], [0, rng.normal(3, 5), -80]]), rng.uniform(4, 10), -1000))
    if rng.random() < (0.8 if person.opening_deg > 3 else 0.3):
        mouth = np.array([(a + b) / 2 + [0, 4, 0], pns + np.array([0, -10, -16])])
        rods.append(Rod(mouth, rng.uniform(3, 6 + 0.6 * person.opening_deg), -1000))
    for _ in range(rng.poisson(1.0)):  # chin rests, head holders, tubes
        centre = (
            (menton + np.array([0, 0, -22])) if rng.random() < 0.4 else basion + rng.choice([-1, 1], 3) * [88, 50, 30]
        )
        arm = rng.normal(0, [25, 12, 3])
        rods.append(Rod(np.array([centre - arm, centre + arm]), rng.uniform(2, 8), rng.uniform(-100, 900)))
    for point in rng.choice(landmarks_mm[np.isfinite(landmarks_mm[:, 0])], rng.poisson(1.5)):  # wires, pins, stones
        rods.append(
            Rod(point + rng.normal(0, 8, (2, 3)) + rng.normal(0, 8, 3), rng.uniform(0.6, 2.2), rng.uniform(400, 3000))
        )
    return rods

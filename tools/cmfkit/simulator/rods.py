"""Rounded rods that add what the donors lack: a nose tip, airways, buried teeth, and things outside the body."""

from dataclasses import dataclass

import numpy as np

from cmf_common.landmarks import INDEX, paired, rows
from cmfkit.simulator import anatomy
from cmfkit.simulator.person import Build, Person


@dataclass(frozen=True)
class Rod:
    ends_mm: np.ndarray
    radius_mm: float
    hu: float
    only_in_air: bool = False


def draw_rods(person: Person, landmarks_mm: np.ndarray, rng: np.random.Generator) -> list[Rod]:
    ans, pns, a, b, basion, menton = landmarks_mm[rows(paired("ANS", "PNS", "A", "B", "Ba", "Me"))]
    if person.build is Build.DRY:
        return []
    rods = []
    if rng.random() < 0.75 and not person.modelled_face:  # the donors' scans end at the neck
        neck_mm = person.flesh.placed(np.array([[0, 98, -115], [0, 102, -140.0]]))
        rods.append(Rod(neck_mm + np.outer([0, 6], neck_mm[1] - neck_mm[0]), rng.uniform(48, 62), 20, only_in_air=True))
    if person.nose_tip_mm is not None:  # the donor's was cut off by the field of view
        rods.append(Rod(person.flesh.placed(np.array([[0, -11, -22], person.nose_tip_mm])), 7.5, 40))
    if rng.random() < 0.7:  # the donors are cadavers, with blocked noses and throats
        for offset in rng.normal([[-5, 6, 8], [5, 6, 8], [-4, 8, 20], [4, 8, 20]], 1.5):
            rods.append(Rod(np.array([ans, pns]) + offset, rng.uniform(1.5, 4), -1000))
        if person.modelled_face:  # a modelled face's nostrils are blind
            nostrils = (landmarks_mm[rows(paired("Nt'"))] + landmarks_mm[rows(paired("Nb'"))]) / 2 + [0, 1, 3]
            rods += [Rod(np.array([at, ans + (at - ans) * [0.6, 0, 0] + [0, 6, 10]]), 2.8, -1000) for at in nostrils]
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


def part_lips(person: Person, landmarks_mm: np.ndarray, rng: np.random.Generator) -> list[Rod]:
    """A gap between the lips, if the jaw is open. It moves `StmU'` and `StmL'` in `landmarks_mm` onto its edges."""
    upper, lower = landmarks_mm[rows(["StmU'", "StmL'"])]
    if not np.isfinite(upper[0]) or rng.random() > (0.8 if person.opening_deg > 3 else 0.2):
        return []
    middle_mm, gap_mm = (upper + lower) / 2, rng.uniform(0.8, 1.5 + 0.3 * abs(person.opening_deg))
    landmarks_mm[rows(["StmU'", "StmL'"])] = middle_mm + gap_mm * np.array([[0, 0.4, 1], [0, 0.4, -1]])
    corners_mm = (middle_mm + 3 * landmarks_mm[rows(paired("Ch'"))]) / 4
    steps_mm = np.outer([0, 1, 2], [0, 1.2 * gap_mm + 1, 0])
    return [Rod(np.array([middle_mm, corner]) + step, gap_mm, -1000) for corner in corners_mm for step in steps_mm]


def draw_resorption(person: Person, rng: np.random.Generator) -> list[Rod]:
    """Hollows that lower the mandible's crest where a side has no back teeth. They stay clear of the mental foramen."""
    hollows = []
    for side in "LR" if "L" in person.arches else "":
        if not person.teeth["L"][[anatomy.tooth_id(side, number) for number in (5, 6, 7)]].any():
            arch, jaw = person.arches["L"], person.mandible
            ends_mm = arch.placed(anatomy.landmarks_mm(arch.entry)[rows([f"L5BC-{side}", f"L6DBC-{side}"])])
            foramen_mm = jaw.placed(anatomy.landmarks_mm(jaw.entry)[[INDEX[f"MF-{side}"]]])
            radius_mm = min(rng.uniform(11, 17), float(np.linalg.norm(ends_mm - foramen_mm, axis=1).min()) - 5)
            hollows += [Rod(ends_mm, radius_mm, 40)] if np.isfinite(ends_mm).all() else []
    return hollows


def draw_buried_tooth(canal_mm: np.ndarray, rng: np.random.Generator) -> list[Rod]:
    """A third molar that lies tilted on the canal: its follicle, crown, roots and pulp. `hu` is relative to cortex."""
    apex_mm = canal_mm[int(len(canal_mm) * rng.uniform(0.52, 0.68))] + rng.normal([0, 0, 2], [1.3, 1, 1])
    tilt = rng.uniform(0, 1.25)
    axis = np.array([-0.25 * np.sign(canal_mm[-1, 0] - canal_mm[0, 0]), -np.sin(tilt), np.cos(tilt) + 0.15])
    crown_mm, radius_mm = apex_mm + np.outer([11, 14], axis), rng.uniform(4, 5.3)
    roots = [Rod(np.array([crown_mm[0], apex_mm + rng.normal(0, 1.3, 3)]), rng.uniform(1.6, 2.8), 0.95) for _ in "ab"]
    crown = [Rod(crown_mm, radius_mm + change, hu) for change, hu in ((0.9, 0.05), (0, 1.5), (-1.2, 0.95))]
    return [*crown, *roots, Rod(apex_mm + np.outer([5, 12], axis), 0.9, 0.15)]

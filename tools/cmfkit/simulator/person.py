"""A simulated person: parts of several real people, fitted together, deformed and posed."""

from dataclasses import dataclass
from enum import Enum
from functools import partial

import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from cmf_common.alignment import fit_similarity
from cmf_common.landmarks import GROUPS, INDEX, MIRROR, NAMES, ON_MANDIBLE, ON_SKULL, paired, rows
from cmf_common.volume import Volume
from cmfkit.simulator import anatomy
from cmfkit.simulator.deformations import bumps, draw_pose, ripples, sink_upper_lip
from cmfkit.simulator.donors import Donors
from cmfkit.simulator.skin import place_over_bones
from cmfkit.simulator.spline import PointMap, Spline, invert

REFERENCE = "heads/head"
SKULL, JAW, FACE = rows(ON_SKULL), rows(ON_MANDIBLE), rows(GROUPS["face"])
# Where an arch's incisal point, root point and second premolars (right, left) lie in the reference head.
_BITE_MM = {
    "U": np.array([[0, 0.5, -69], [0, 10, -48], [-23, 23, -66.5], [23, 23, -66.5]]),
    "L": np.array([[0, 3, -68], [0, 10, -87], [-21, 21, -67.5], [21, 21, -67.5]]),
}
# The lips, the chin's pad and the flesh under the jaw, in the reference head: centre, reach, and typical displacement.
_FLESH_MM = np.array(
    [
        [0, -10, -59, 9, 0, 3.5, 1.5],
        [0, -9, -76, 9, 0, 3.5, 1.5],
        [0, -10, -102, 10, 0, 2, 2],
        [0, 38, -122, 21, 0, 2, 5],
    ]
)
# Points of the vault and the neck, which hold the soft tissue where there are no landmarks.
_VAULT_MM = np.array([[0, 80, 100], [-70, 100, 30], [70, 100, 30], [0, 180, 10]], float)
_NECK_MM = np.array([[0, 95, -90], [-45, 115, -135], [45, 115, -135], [0, 160, -110]], float)
# Points of the skin that shape a face, and the bone under each.
_SKIN = rows(paired("Gb'", "Zy'", "Go'", "Or'", "Prn'", "Al'", "Sn'", "Ls'", "Li'", "Pog'", "Me'", "C'"))
_UNDER_SKIN = rows([*paired("Gb", "Zy", "Go", "Or"), *["ANS"] * 4, "A", "B", "Pg", "Me", "Me"])


@dataclass(frozen=True)
class Piece:
    """An entry of the library, and the map from the scan's positions to that entry's own."""

    entry: str
    to_entry: PointMap

    def placed(self, points_mm: np.ndarray) -> np.ndarray:
        """Where points of the entry lie in the scan."""
        return invert(self.to_entry, points_mm)


class Build(Enum):
    """How much of a person is one real CT, with its own grey values."""

    PAINTED = "nothing"
    GRAFTED = "all but the mandible and its teeth"
    INTACT = "everything: it has no canal or tooth labels"
    DRY = "nothing, and there is no flesh or neck: a skull in air or water"


class Person:
    """Parts are fitted in the frame of the skull's donor; `to_skull` then deforms and poses the whole.

    An `excess` of 1 about doubles the local deformations, so that a network cannot learn the few donors by heart.
    """

    def __init__(self, rng: np.random.Generator, donors: Donors, build: Build, excess: float = 0.0) -> None:
        self.build, self.excess, self.mirrored = build, excess, rng.random() < 0.5
        self.intact, self.real_skull = build is Build.INTACT, build in (Build.INTACT, Build.GRAFTED)
        self.to_skull = draw_pose(rng, self.mirrored, excess)
        self.flesh_donor = flesh = str(rng.choice(donors.flesh))
        skull = f"heads/{flesh if self.real_skull else rng.choice(donors.skulls)}"
        self._own_mm = anatomy.landmarks_mm(skull).copy()
        self.skull = Piece(skull, self.to_skull)
        self._from_reference = self._fit_reference()
        self.opening_deg = rng.uniform(2, 6 if self.intact else 16) if rng.random() < 0.4 else rng.uniform(-0.5, 1.5)
        self._jaw_motion = self._open_jaw(rng)
        self.arches: dict[str, Piece] = {}
        if self.intact:
            self._own_mm[JAW] = apply_affine(self._jaw_motion, self._own_mm[JAW])
        else:
            self.mandible = self._fit_mandible(f"mandibles/{rng.choice(donors.mandibles)}", rng)
            jaws = "L" if self.real_skull else "UL"
            self.arches = {jaw: self._fit_arch(f"arches/{rng.choice(donors.dentitions)}_{jaw}", rng) for jaw in jaws}
            self.spine = self._fit_around(f"heads/{rng.choice(donors.necks)}", SKULL, rng)
        fit = self._fit_around(f"heads/{flesh}", SKULL + JAW, rng, anatomy.landmarks_mm(f"tissue/{flesh}"))
        wrinkle = ripples(rng, (20, 0.0 if self.real_skull else 1.2 + 1.5 * excess))
        self.flesh = self.face = Piece(f"tissue/{flesh}", lambda points_mm: wrinkle(fit.to_entry(points_mm)))
        self.modelled_face = build is Build.PAINTED and bool(donors.faces) and rng.random() < 0.65
        if self.modelled_face:
            self.face = self._fit_face(donors.faces, rng)
        self.skull = fit if self.real_skull else self.skull
        self.mandible = fit if self.intact else self.mandible
        self.teeth = {jaw: _draw_teeth(jaw, rng) for jaw in self.arches}
        if self.modelled_face and not self.teeth["U"][_teeth_under("U0")].all():
            nose_mm, edge_mm = anatomy.landmarks_mm(self.face.entry)[rows(["Sn'", "StmU'"])]
            sunken = sink_upper_lip(self.face.to_entry, nose_mm, edge_mm, rng.uniform(2, 13))
            self.face = Piece(self.face.entry, sunken)
        self.nose_tip_mm = None
        if self.face.entry == "tissue/female":
            self.nose_tip_mm = np.array([0, -20 - rng.uniform(0, 10), rng.uniform(-42, -37)])
        self.jaw_landmarks_mm = anatomy.landmarks_mm(self.mandible.entry).copy()  # in the donor's frame
        if excess and not self.intact:
            self._move_foramina(rng.spawn(1)[0])

    def landmarks(self) -> tuple[np.ndarray, np.ndarray]:
        """(175, 3) positions in the scan, NaN if absent or unknown, and (175,) which are known."""
        placed, known = np.full((len(NAMES), 3), np.nan), np.ones(len(NAMES), bool)
        face_mm = anatomy.landmarks_mm(self.face.entry).copy()
        if self.nose_tip_mm is not None:
            face_mm[INDEX["Prn'"]] = self.nose_tip_mm + np.array([0, -7.5, 0])
        placed[FACE] = self.face.placed(face_mm[FACE])
        placed[SKULL] = self.skull.placed(anatomy.landmarks_mm(self.skull.entry)[SKULL])
        placed[JAW] = self.mandible.placed(self.jaw_landmarks_mm[JAW])
        place_over_bones(placed, self._pose(), self.face.entry, self.face.to_entry)
        known[:] = np.isfinite(placed[:, 0])
        if self.build is Build.DRY:
            placed[FACE], known[FACE] = np.nan, True
        if self.real_skull and self.flesh_donor == "female":  # who has no upper teeth
            known[rows([name for name in GROUPS["tooth"] if name[0] == "U"])] = True
        for jaw, arch in self.arches.items():
            names = [name for name in GROUPS["tooth"] if name[0] == jaw]
            standing = rows([name for name in names if self.teeth[jaw][_teeth_under(name)].all()])
            placed[standing] = arch.placed(anatomy.landmarks_mm(arch.entry)[standing])
            known[rows(names)] = True
        return (placed[MIRROR], known[MIRROR]) if self.mirrored else (placed, known)

    def _pose(self) -> np.ndarray:
        """(3, 3) what the axes of an upright head become in the scan."""
        middle_mm, arms_mm = self._own_mm[INDEX["PNS"]], 30 * np.eye(3)
        return (self.skull.placed(middle_mm + arms_mm) - self.skull.placed(middle_mm - arms_mm)).T / 60

    def _move_foramina(self, rng: np.random.Generator) -> None:
        """So that a mental foramen must be seen, and cannot be told from the jaw's shape alone."""
        for row, outward in zip(rows(paired("MF")), (-1, 1), strict=True):
            move_mm = self.excess * rng.normal(size=2).clip(-2, 2) @ [[2.5 * outward, 4, 0], [0, 0, 3]]
            bone = anatomy.distance_mm(self.mandible.entry)
            self.jaw_landmarks_mm[row] = _along_surface(self.jaw_landmarks_mm[row], move_mm, bone)

    def _fit_reference(self) -> PointMap:
        """Carries the reference head's bite under this skull's palate."""
        reference_mm, palate = anatomy.landmarks_mm(REFERENCE), rows(paired("ANS", "A", "IC", "PNS", "GPF"))
        matrix = fit_similarity(reference_mm[SKULL], self._own_mm[SKULL])
        matrix[:3, 3] += (self._own_mm[palate] - apply_affine(matrix, reference_mm[palate])).mean(axis=0)
        return partial(apply_affine, matrix)

    def _open_jaw(self, rng: np.random.Generator) -> np.ndarray:
        """The 4x4 motion of the lower jaw: a hinge at the condyles, which slide forward as it opens."""
        hinge_mm = self._own_mm[rows(paired("COR"))].mean(axis=0)
        motion = np.eye(4)
        motion[:3, :3] = Rotation.from_euler("xz", [self.opening_deg, rng.normal(0, 0.8)], degrees=True).as_matrix()
        motion[:3, 3] = hinge_mm - motion[:3, :3] @ hinge_mm + self.opening_deg * np.array([0, -0.3, -0.15])
        return motion

    def _fit_mandible(self, entry: str, rng: np.random.Generator) -> Piece:
        """Seat the condyles in the fossae and the body under the teeth; the rest keeps the donor's shape."""
        anchors, donor_mm = rows(paired("COR", "MF", "B")), anatomy.landmarks_mm(entry)
        goal_mm = self._from_reference(anatomy.landmarks_mm(REFERENCE)[anchors])
        goal_mm[:2] = self._own_mm[anchors[:2]]
        self._bite_shift_mm = rng.normal(0, [0.6, 2.2, 0]) * (2.5 if rng.random() < 0.25 else 1)  # class II and III
        goal_mm[2:] += self._bite_shift_mm + np.array([0, 0, -rng.uniform(0, 6)])
        rough_mm = apply_affine(fit_similarity(donor_mm[anchors], goal_mm), donor_mm)
        pull = 1 / (cdist(rough_mm[JAW], rough_mm[anchors]) ** 2 + 25)
        seated_mm = rough_mm[JAW] + pull @ (goal_mm - rough_mm[anchors]) / pull.sum(axis=1, keepdims=True)
        self._own_mm[JAW] = apply_affine(self._jaw_motion, seated_mm)
        return self._piece(entry, Spline(self._own_mm[JAW], donor_mm[JAW], stiffness=20))

    def _fit_arch(self, entry: str, rng: np.random.Generator) -> Piece:
        jaw = entry[-1]
        donor_mm = anatomy.landmarks_mm(entry)[rows(paired(f"{jaw}0", f"{jaw}0R", f"{jaw}5BC"))]
        goal_mm = self._from_reference(_BITE_MM[jaw])
        if jaw == "L":
            goal_mm = apply_affine(self._jaw_motion, goal_mm + self._bite_shift_mm)
        level_mm = donor_mm * [1, 1, 0]
        level_mm[1] = [0, 10, 20 if jaw == "U" else -19]  # each donor keeps the lean of its own incisors
        matrix = np.diag([*rng.uniform([0.92, 0.92, 0.85], [1.12, 1.12, 1.15]), 1]) @ fit_similarity(
            goal_mm, level_mm, scale=False
        )
        crowding = ripples(rng, (7, rng.uniform(0.1, 0.7) + 0.35 * self.excess))
        form = ripples(rng.spawn(1)[0], (25, 1.6 * self.excess), (3, 0.2 * self.excess))  # of the arch, and each crown
        cusps_mm = rng.choice(anatomy.surface_mm(entry), 6) * [1, 1, 0]
        centres_mm = np.vstack([cusps_mm[:3], cusps_mm[3:] + np.array([0, 0, 17 if jaw == "U" else -17])])
        tilts = bumps(rng, centres_mm, np.repeat([5, 7], 3), np.repeat([[1, 1, 0.8], [1.5, 2.5, 0.5]], 3, axis=0))
        lean = rng.normal(0, 0.16)

        def to_entry(points_mm: np.ndarray) -> np.ndarray:
            points_mm = apply_affine(matrix, points_mm)
            points_mm[:, 1] += lean * points_mm[:, 2].clip(-25, 25) * np.exp(-np.square(points_mm[:, 1] / 20))
            return tilts(crowding(form(points_mm)))

        return self._piece(entry, to_entry)

    def _fit_face(self, entries: list[str], rng: np.random.Generator) -> Piece:
        """A modelled face, which lies over the reference head. A lip may pout or sink, and the neck be full."""
        over = self._fit_around(REFERENCE, SKULL + JAW, rng).to_entry
        wrinkle, usual_mm = ripples(rng, (20, 0.6 + self.excess)), np.outer([0, 0, 0, 1], [0, 1, 6])
        flesh = bumps(rng, _FLESH_MM[:, :3], _FLESH_MM[:, 3], _FLESH_MM[:, 4:], usual_mm)
        return Piece(str(rng.choice(entries)), lambda points_mm: flesh(wrinkle(over(points_mm))))

    def _fit_around(
        self, entry: str, anchors: list[int], rng: np.random.Generator, face_mm: np.ndarray | None = None
    ) -> Piece:
        """Fit a donor's neck, or soft tissue with the landmarks `face_mm`, to this person's bones."""
        donor_mm = anatomy.landmarks_mm(entry)
        to_own = partial(apply_affine, fit_similarity(donor_mm[SKULL], self._own_mm[SKULL]))
        neck_mm = to_own(_NECK_MM) + np.outer(_NECK_MM[:, 2] + 50, rng.normal(0, [0.05, 0.15, 0.04]))
        own_mm = np.vstack([self._own_mm[anchors], to_own(_VAULT_MM), neck_mm])
        held_mm = np.vstack([donor_mm[anchors], _VAULT_MM, _NECK_MM])
        if face_mm is not None:
            skin_mm = Spline(held_mm, own_mm, stiffness=15)(face_mm[_SKIN] + _vary_face(face_mm, donor_mm, rng))
            own_mm, held_mm = np.vstack([own_mm, skin_mm]), np.vstack([held_mm, face_mm[_SKIN]])
        return self._piece(entry, Spline(own_mm, held_mm, stiffness=10))

    def _piece(self, entry: str, from_skull: PointMap) -> Piece:
        return Piece(entry, lambda points_mm: from_skull(self.to_skull(points_mm)))


def _vary_face(face_mm: np.ndarray, bones_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Moves of the `_SKIN` points. Both donors are stout, so most people are slimmer."""
    moves_mm = np.zeros_like(face_mm)
    moves_mm[_SKIN] = (bones_mm[_UNDER_SKIN] - face_mm[_SKIN]) * rng.uniform(-0.1, 0.5)
    moves_mm[rows(paired("Prn'", "Al'", "Sn'"))] *= 0.2
    moves_mm[INDEX["Prn'"]] += rng.normal([0, -1, 0], [1, 2.5, 2.5])
    moves_mm[rows(paired("Al'")), 0] += np.array([1, -1]) * rng.uniform(0, 8)
    moves_mm[rows(["Ls'", "Li'"])] += rng.normal([0, -1, 0], [0, 2, 1.5]) + rng.normal(0, [0, 1.2, 1], (2, 3))
    moves_mm[INDEX["C'"]] = np.array([0, 22, 2]) * rng.random()
    return moves_mm[_SKIN]


def _draw_teeth(jaw: str, rng: np.random.Generator) -> np.ndarray:
    """(17,) which teeth stand, by `tooth_id`: all, most, only the front ones, or none."""
    number = np.array([0, *range(1, 9), *range(1, 9)])
    patterns = [number > 0, rng.random(17) > 0.2, number <= rng.integers(2, 6), number < 0]
    standing = patterns[rng.choice(4, p=[0.42, 0.3, 0.14, 0.14] if jaw == "L" else [0.44, 0.3, 0.08, 0.18])]
    return standing & (number > 0) & ((number < 8) | (rng.random() < 0.5))


def _teeth_under(landmark: str) -> list[int]:
    if landmark[1] == "0":
        return [anatomy.tooth_id(side, 1) for side in "LR"]
    return [anatomy.tooth_id(landmark[-1], int(landmark[1]))]


def _along_surface(point_mm: np.ndarray, move_mm: np.ndarray, bone: Volume) -> np.ndarray:
    """Move a point, keeping its distance from the bone's surface."""
    level_mm, point_mm = bone.at(point_mm[None])[0], point_mm + move_mm
    for _ in range(4):
        here, *around = bone.at(point_mm + np.vstack([np.zeros(3), np.eye(3)]))
        point_mm = point_mm - (here - level_mm) * (np.array(around) - here)
    return point_mm

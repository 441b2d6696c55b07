"""Fits the two bundles' shape models to simulated people."""

from pathlib import Path

import numpy as np

from cmf_common.landmarks import GROUPS, rows
from cmf_common.shape_model import ShapeModel
from cmfkit.simulator.donors import donors_of
from cmfkit.simulator.person import Build, Person
from cmfkit.simulator.rods import part_lips

PEOPLE, MODES = 900, 90
_NAMES = {"skull_coarse_jsd": GROUPS["bone"] + GROUPS["face"], "tooth_landmarks": GROUPS["tooth"]}


def build_shape_models(folder: Path, fold: bool) -> None:
    """Writes `<bundle>/shape.npz` under `folder`, which is beside the weights if that is a training run."""
    rng, people = np.random.default_rng(0), []
    for _ in range(PEOPLE):
        person = Person(rng, donors_of("train", fold), Build.PAINTED)
        person.teeth = {jaw: np.ones(17, bool) for jaw in person.teeth}
        people.append(person.landmarks()[0])
        part_lips(person, people[-1], rng)
    for bundle, names in _NAMES.items():
        people_mm = np.array(people)[:, rows(names)]
        (path := folder / bundle / "shape.npz").parent.mkdir(parents=True, exist_ok=True)
        ShapeModel.fit(names, _completed(people_mm), MODES).write(path)


def _completed(people_mm: np.ndarray) -> np.ndarray:
    """Points that a donor lacks are filled in by regression on those that every donor has."""
    flat = people_mm.reshape(len(people_mm), -1).copy()
    given = np.column_stack([flat[:, np.isfinite(flat).all(axis=0)], np.full(len(flat), 100)])
    for column in flat.T:
        if not (known := np.isfinite(column)).all():
            ridge = given[known].T @ given[known] + 300 * np.eye(given.shape[1])
            column[~known] = given[~known] @ np.linalg.solve(ridge, given[known].T @ column[known])
    return flat.reshape(people_mm.shape)

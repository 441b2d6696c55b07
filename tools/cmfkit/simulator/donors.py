"""Whose anatomy a simulated person may be made of."""

from dataclasses import dataclass

from cmfkit.simulator import anatomy

SPLITS = ("train", "validation", "test")
FOLD_HEAD, FOLD_DENTITION = "male", "teeth"


@dataclass(frozen=True)
class Donors:
    """Names of people in the library. Those with `flesh` are the two real CTs; `faces` are modelled entries."""

    skulls: list[str]
    necks: list[str]
    flesh: list[str]
    faces: list[str]
    dentitions: list[str]
    mandibles: list[str]


def donors_of(split: str, fold: bool = False) -> Donors:
    """The ten PDDCA mandibles are never trained on: five validate and five test.

    With `fold`, one head and one dentition are kept out of training too, and the other splits have only those.
    """

    def among(people: list[str], left_out: str) -> list[str]:
        return [person for person in people if not fold or (person == left_out) != (split == "train")]

    mandibles = [entry.removeprefix("mandibles/") for entry in anatomy.entries("mandibles")]
    pddca = [name for name in mandibles if name.startswith("pddca")]
    rest = among([name for name in mandibles if name not in pddca], FOLD_HEAD)
    return Donors(
        skulls=among(["head", "atlas", "male", "female"], FOLD_HEAD),
        necks=among(["atlas", "male", "female"], FOLD_HEAD),
        flesh=among(["female", "female", "male"], FOLD_HEAD),
        faces=anatomy.entries("faces") if split == "train" else [],
        dentitions=among(["jaws", "teeth", "head"], FOLD_DENTITION),
        mandibles={"train": rest, "validation": pddca[::2], "test": pddca[1::2]}[split],
    )

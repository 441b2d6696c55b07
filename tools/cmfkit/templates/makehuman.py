"""Random adult heads from MakeHuman's base mesh and morph targets, as the MPFB2 add-on lays them out."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np

# From its decimetres, with y up and z forward, to LPS mm with the origin near nasion.
_TO_LPS_MM = 100 * np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
_NASION_MM = np.array([0, -147, 735])
_SURFACES = ("body", "helper-l-eye", "helper-r-eye")
_FEATURES = ("nose", "mouth", "chin", "cheek", "forehead", "eyebrows", "eyes", "head", "neck")


class MakeHuman:
    """`base_mm` holds every vertex, and `quads` the faces of the skin and eyes from the shoulders up."""

    def __init__(self, folder: Path) -> None:
        self.targets, vertices, quads, group = folder / "targets", [], [], ""
        for kind, *values in filter(None, map(str.split, (folder / "3dobjs/base.obj").read_text("utf-8").splitlines())):
            if kind == "g":
                group = values[0]
            elif kind == "v":
                vertices.append(values)
            elif kind == "f" and group in _SURFACES:
                quads.append([int(corner.split("/")[0]) - 1 for corner in values])
        self.base_mm = np.array(vertices, float) @ _TO_LPS_MM - _NASION_MM
        self.quads = np.array(quads)[self.base_mm[quads, 2].max(axis=1) > -260]

    def draw_mm(self, rng: np.random.Generator) -> np.ndarray:
        """The vertices of one person."""
        vertices_mm = self.base_mm.copy()
        for path, weight in (*self._build(rng), *self._features(rng)):
            if lines := gzip.decompress(path.read_bytes()).decode().split():
                moves = np.array(lines, float).reshape(-1, 4)
                vertices_mm[moves[:, 0].astype(int)] += weight * moves[:, 1:] @ _TO_LPS_MM
        return vertices_mm

    def _build(self, rng: np.random.Generator) -> Iterator[tuple[Path, float]]:
        sex, old, weight = rng.choice(["female", "male"]), 0.8 * rng.random() ** 2, rng.choice(["min", "max", "max"])
        for ancestry, share in zip(("african", "asian", "caucasian"), rng.dirichlet([0.3, 0.4, 0.7]), strict=True):
            yield self.targets / f"macrodetails/{ancestry}-{sex}-young.target.gz", share * (1 - old)
            yield self.targets / f"macrodetails/{ancestry}-{sex}-old.target.gz", share * old
        yield self.targets / f"macrodetails/universal-{sex}-young-averagemuscle-{weight}weight.target.gz", rng.random()
        closed = float(rng.random() < 0.7)
        for side in ("left", "right"):
            yield self.targets / f"expression/units/caucasian/eye-{side}-closure.target.gz", closed

    def _features(self, rng: np.random.Generator) -> Iterator[tuple[Path, float]]:
        """Some of each feature's targets, alike on both sides."""
        for feature in _FEATURES:
            for path in sorted((self.targets / feature).glob("*.target.gz")):
                if not path.name.startswith("l-") and "-trans-" not in path.name and rng.random() < 0.3:
                    weight = rng.uniform(0, 0.6)
                    yield path, weight
                    if path.name.startswith("r-"):
                        yield path.with_name(f"l-{path.name[2:]}"), weight

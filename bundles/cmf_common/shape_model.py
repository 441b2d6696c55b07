"""Where each landmark should be, given the others: a Gaussian over the landmarks of simulated people."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from cmf_common.alignment import fit_similarity


@dataclass(frozen=True)
class ShapeModel:
    names: list[str]
    mean_mm: np.ndarray  # (n, 3)
    modes_mm: np.ndarray  # (n, 3, modes), each scaled by its standard deviation

    @classmethod
    def fit(cls, names: list[str], people_mm: np.ndarray, modes: int) -> ShapeModel:
        """From (people, n, 3) complete sets. Their poses and sizes stay in, so that a rough alignment will do."""
        mean_mm = people_mm.mean(axis=0)
        _, sizes, directions = np.linalg.svd((people_mm - mean_mm).reshape(len(people_mm), -1), full_matrices=False)
        return cls(names, mean_mm, (directions[:modes].T * sizes[:modes] / len(people_mm) ** 0.5).reshape(-1, 3, modes))

    @classmethod
    def read(cls, path: str) -> ShapeModel:
        with np.load(path) as saved:
            return cls(saved["names"].tolist(), saved["mean_mm"].astype(float), saved["modes_mm"].astype(float))

    def write(self, path: Path) -> None:
        np.savez_compressed(path, names=self.names, mean_mm=self.mean_mm, modes_mm=self.modes_mm.astype(np.float16))

    def misfits_mm(self, placed_mm: dict[str, np.ndarray], noise_mm: float, gross_mm: float) -> dict[str, float]:
        """Each landmark's distance from where the others put it. Those over `gross_mm` go first, and judge no other.

        Names that the model lacks get no answer, and neither do the rest once fewer than four remain.
        """
        kept, misfits = [name for name in self.names if name in placed_mm], dict[str, float]()
        while len(kept) >= 4:
            distances_mm, surprises = self._leave_each_out(kept, np.array([placed_mm[name] for name in kept]), noise_mm)
            if distances_mm.max() <= gross_mm:
                return misfits | dict(zip(kept, distances_mm.tolist(), strict=True))
            worst = int((surprises * (distances_mm > gross_mm)).argmax())
            misfits[kept.pop(worst)] = float(distances_mm[worst])
        return misfits

    def _leave_each_out(
        self, names: list[str], points_mm: np.ndarray, noise_mm: float
    ) -> tuple[np.ndarray, np.ndarray]:
        chosen, count = [self.names.index(name) for name in names], len(names)
        mean_mm, modes_mm = self.mean_mm[chosen], self.modes_mm[chosen].reshape(3 * count, -1)
        offsets_mm = apply_affine(fit_similarity(points_mm, mean_mm, scale=False), points_mm) - mean_mm
        precision = np.linalg.inv(modes_mm @ modes_mm.T + noise_mm**2 * np.eye(3 * count))
        pulls = (precision @ offsets_mm.ravel()).reshape(count, 3)
        blocks = precision.reshape(count, 3, count, 3)[np.arange(count), :, np.arange(count)]
        residuals_mm = np.linalg.solve(blocks, pulls[..., None])[..., 0]
        return np.linalg.norm(residuals_mm, axis=1), (residuals_mm * pulls).sum(axis=1)

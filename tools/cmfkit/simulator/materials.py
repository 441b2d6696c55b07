"""How one person's tissues look."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Materials:
    """Densities are in HU."""

    cortex: float
    marrow: float
    trabeculae: float
    trabecula_mm: float
    trabecula_threshold: float
    plates: float  # the density of thin plates in the marrow, which mimic a canal's wall
    cortex_mm: float
    lumen: float
    fat_contrast: float
    thickening_mm: float
    gas_threshold: float
    bath: float  # what surrounds a dry skull
    fillings: np.ndarray  # (17,) by tooth id: the density of a restoration, or 0

    @classmethod
    def draw(cls, rng: np.random.Generator, dry: bool = False) -> Materials:
        cortex, marrow = rng.uniform(1000, 2000), -100 + 600 * rng.random() ** 1.5
        solid = dry and rng.random() < 0.5  # a cast or printed skull
        trabeculae = cortex * (0.03 + 0.5 * rng.random() ** 2.2) * (not solid)
        return cls(
            cortex=cortex,
            marrow=0.85 * cortex if solid else marrow,
            trabeculae=trabeculae,
            trabecula_mm=rng.uniform(0.2, 0.7),
            trabecula_threshold=rng.uniform(-0.2, 1.6),
            plates=max(trabeculae, cortex * 0.45 * rng.random() ** 2) * (not solid),
            cortex_mm=1.1 + 3.3 * rng.random() ** 1.9,
            lumen=min(marrow, rng.uniform(80, 300)) + rng.choice([rng.uniform(-150, 90), rng.normal(0, 20)]),
            fat_contrast=rng.uniform(0.2, 1.3),
            thickening_mm=rng.uniform(-0.45, 0.35),
            gas_threshold=rng.uniform(2.0, 4.5),
            bath=rng.choice([-1000.0, 0.0]),
            fillings=(rng.random(17) < rng.choice([0, 0.15, 0.5])) * rng.uniform(2500, 17000) * (not solid),
        )

"""Paints a person onto a grid, layer by layer, as ideal Hounsfield values and true labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from cmf_common.grid import Box, Window
from cmfkit.simulator import anatomy
from cmfkit.simulator.anatomy import Part
from cmfkit.simulator.canals import Canal
from cmfkit.simulator.canvas import Canvas
from cmfkit.simulator.person import Person, Piece
from cmfkit.simulator.rods import Rod


@dataclass(frozen=True)
class Materials:
    """How one person's tissues look. Densities are in HU."""

    cortex: float
    marrow: float
    trabeculae: float
    trabecula_mm: float
    trabecula_threshold: float
    cortex_mm: float
    lumen: float
    fat_contrast: float
    thickening_mm: float
    gas_threshold: float
    fillings: np.ndarray  # (17,) by tooth id: the density of a restoration, or 0

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Materials:
        cortex, marrow = rng.uniform(1000, 1900), rng.uniform(-80, 400)
        return cls(
            cortex=cortex,
            marrow=marrow,
            trabeculae=cortex * (0.03 + 0.5 * rng.random() ** 2.2),
            trabecula_mm=rng.uniform(0.2, 0.6),
            trabecula_threshold=rng.uniform(-0.2, 1.3),
            cortex_mm=rng.uniform(1.1, 3.3),
            lumen=min(marrow, rng.uniform(80, 260)) + rng.uniform(-100, 70),
            fat_contrast=rng.uniform(0.2, 1.3),
            thickening_mm=rng.uniform(-0.45, 0.25),
            gas_threshold=rng.uniform(2.0, 4.5),
            fillings=(rng.random(17) < rng.choice([0, 0.15, 0.5])) * rng.uniform(2500, 9000),
        )


class Painting:
    """`hu`, `bones` and `canal` of one person on one canvas."""

    def __init__(
        self, canvas: Canvas, person: Person, materials: Materials, canals: list[Canal], rods: list[Rod]
    ) -> None:
        self.canvas, self.look = canvas, materials
        self.bones = torch.zeros(canvas.grid.shape, dtype=torch.uint8, device=canvas.device)
        self.canal = torch.zeros_like(self.bones)
        self._paint_flesh(person)
        for rod in rods:
            self._paint_rod(rod)
        if person.intact:
            return
        self._paint_bone(person.spine, Part.OTHER_BONE, label=0, cortex_share=0.4)
        self._paint_bone(person.skull, Part.SKULL, label=1, cortex_share=0.75)
        self._paint_bone(person.mandible, None, label=2, cortex_share=1.0)
        for jaw, label in (("U", 1), ("L", 2)):
            self._paint_teeth(person.arches[jaw], person.teeth[jaw], label)
        for canal in canals:
            self._paint_canal(canal)
            if canal.branch:
                self._paint_canal(canal.branch)

    def _blend(self, window: Window, value: torch.Tensor | float, share: torch.Tensor) -> None:
        self.hu[window].lerp_(self.canvas.tensor(value), share)

    def _paint_flesh(self, person: Person) -> None:
        canvas, tissue = self.canvas, anatomy.tissue_hu(person.flesh.entry, person.intact)
        located = canvas.locate(person.flesh.to_entry, tissue, surface=False)
        assert located is not None
        hu = canvas.read(tissue, located[1])
        self.hu = hu + (self.look.fat_contrast - 1) * (hu.clamp(-90, 45) - 45) * (hu > -300)
        if not person.intact:
            self._blend(canvas.whole, -1000.0, (4 * (canvas.noise(3.0) - self.look.gas_threshold)).clamp_(0, 1))
            return
        jaws = anatomy.jaw_labels(person.skull.entry)
        located = canvas.locate(person.skull.to_entry, jaws, surface=False)
        assert located is not None
        self.bones = canvas.read(jaws, located[1], nearest=True, padding="zeros").to(torch.uint8)

    def _paint_rod(self, rod: Rod) -> None:
        window = self.canvas.grid.window(Box.around(rod.ends_mm).grown(rod.radius_mm + 1))
        if self.hu[window].numel():
            x, y, z = (
                axis - float(start) for axis, start in zip(self.canvas.axes_mm(window), rod.ends_mm[0], strict=True)
            )
            a, b, c = (rod.ends_mm[1] - rod.ends_mm[0]).tolist()
            along = ((x * a + y * b + z * c) / (a * a + b * b + c * c)).clamp_(0, 1)
            distance_mm = ((x - along * a) ** 2 + (y - along * b) ** 2 + (z - along * c) ** 2).sqrt_()
            self._blend(window, rod.hu, self.canvas.cover(distance_mm - rod.radius_mm) * (self.bones[window] == 0))

    def _spongy(self, window: Window) -> torch.Tensor:
        """Marrow crossed by trabeculae, with pockets that have none and thin plates that mimic a canal's wall."""
        canvas, look = self.canvas, self.look
        pockets = canvas.noise(2.2, window)
        if canvas.spacing_mm > 1.2:
            return look.marrow + look.trabeculae * (0.35 - 0.2 * pockets)
        struts = (canvas.noise(look.trabecula_mm, window) - 0.6 * pockets - look.trabecula_threshold + 0.5).clamp_(0, 1)
        plates = (1 - 5 * (pockets - 0.9).abs()).clamp_(0, 1) * canvas.noise(3.0, window).clamp(0, 1)
        return look.marrow + look.trabeculae * torch.maximum(struts, plates)

    def _paint_bone(self, piece: Piece, part: Part | None, label: int, cortex_share: float) -> None:
        canvas, look, field = self.canvas, self.look, anatomy.distance_mm(piece.entry, part)
        if (located := canvas.locate(piece.to_entry, field)) is None:
            return
        window, positions = located
        swell = canvas.noise(5.0, window)
        distance_mm = canvas.read(field, positions) - (look.thickening_mm + 0.12 * swell)
        cortex_mm = cortex_share * look.cortex_mm * (1 + 0.28 * canvas.noise(5.0, window)).clamp_(min=0.3)
        if part is None:  # the mandible's cortex thins toward the ramus and condyle, which lie at the donor's back
            cortex_mm *= (0.85 - 0.55 * positions[..., 1]).clamp_(0.3, 1)
        cortex = look.cortex * (0.5 + 0.5 * cortex_share + 0.07 * swell)
        core = ((-distance_mm - cortex_mm) / max(0.8, canvas.spacing_mm) + 0.5).clamp_(0, 1)
        share = canvas.cover(distance_mm)
        if (
            part is Part.SKULL
        ):  # in patches the outer layer fades, so that thin walls all but vanish yet keep their label
            share *= 1 - (0.5 * canvas.noise(5.0, window)).clamp_(0, 0.85) * (2.0 + 1.5 * distance_mm).clamp_(0, 1)
        self._blend(window, torch.lerp(cortex, self._spongy(window), core), share)
        self.bones[window].masked_fill_(distance_mm < 0.12 * canvas.spacing_mm, label)

    def _paint_teeth(self, arch: Piece, standing: np.ndarray, label: int) -> None:
        canvas, look, field = self.canvas, self.look, anatomy.distance_mm(arch.entry)
        if not standing.any() or (located := canvas.locate(arch.to_entry, field)) is None:
            return
        window, positions = located
        ids = canvas.read(anatomy.nearest_tooth(arch.entry), positions, nearest=True).long()
        distance_mm = canvas.read(field, positions) + canvas.tensor(9.0 * ~standing)[ids]
        box = field.grid.box
        from_bite_mm = (positions[..., 2] * box.size_mm[2] / 2 + box.centre_mm[2]).abs_()
        socket_mm = torch.maximum(distance_mm - 1.5, 9.5 - from_bite_mm)
        self._blend(window, 0.6 * look.cortex, canvas.cover(socket_mm) * (self.bones[window] == 0))
        self._blend(window, look.marrow, 0.5 * canvas.cover(distance_mm - 0.3) * (from_bite_mm > 9))
        crown = (7.5 - from_bite_mm).clamp_(0, 1)
        tooth = look.cortex * (0.95 + 0.65 * crown * canvas.cover(-1.2 - distance_mm))
        tooth -= 0.8 * look.cortex * canvas.cover(distance_mm + 2.2 + crown)
        tooth += canvas.tensor(look.fillings)[ids] * (from_bite_mm < 4.5)
        self._blend(window, tooth, canvas.cover(distance_mm))
        self.bones[window].masked_fill_(torch.minimum(distance_mm, socket_mm) < 0.12 * canvas.spacing_mm, label)

    def _paint_canal(self, canal: Canal) -> None:
        canvas, look = self.canvas, self.look
        for start in range(0, len(canal.centre_mm), 24):
            part = slice(max(start - 7, 0), start + 31)
            window = canvas.grid.window(Box.around(canal.centre_mm[start : start + 24]).grown(3.6))
            if not self.hu[window].numel():
                continue
            voxels_mm = torch.stack(torch.broadcast_tensors(*canvas.axes_mm(window)), dim=-1)
            centre_mm = canvas.tensor(canal.centre_mm[part])
            axis_mm, nearest = torch.cdist(voxels_mm.flatten(0, 2) - centre_mm[0], centre_mm - centre_mm[0]).min(dim=1)
            nearest = nearest.view(voxels_mm.shape[:3]) + part.start
            distance_mm = axis_mm.view_as(nearest) - canvas.tensor(canal.radius_mm)[nearest]
            distance_mm += 0.12 * canvas.noise(1.5, window)
            mine = (self.bones[window] == 2) & (self.canal[window] == 0) & (nearest >= start) & (nearest < start + 24)
            strength = canvas.tensor(canal.wall)[nearest] * (1 + 0.55 * canvas.noise(1.5, window)).clamp_(0, 1.5)
            wall = torch.maximum(self.hu[window], look.marrow + strength * (look.cortex - look.marrow))
            self._blend(window, wall, canvas.cover(distance_mm - 0.55) * mine)
            self._blend(window, look.lumen, canvas.cover(distance_mm) * mine)
            self.canal[window].masked_fill_((distance_mm < 0) & mine, canal.label)

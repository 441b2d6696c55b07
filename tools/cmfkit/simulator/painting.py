"""Paints a person onto a grid, layer by layer, as ideal Hounsfield values and true labels."""

from dataclasses import dataclass

import numpy as np
import torch

from cmf_common.grid import Box, Window
from cmfkit.simulator import anatomy
from cmfkit.simulator.anatomy import Part
from cmfkit.simulator.canals import Canal
from cmfkit.simulator.canvas import Canvas
from cmfkit.simulator.materials import Materials
from cmfkit.simulator.person import Build, Person, Piece
from cmfkit.simulator.rods import Rod


@dataclass(frozen=True)
class Details:
    """What is added to a person's parts."""

    rods: list[Rod]
    hollows: list[Rod]
    buried_teeth: list[Rod]
    canals: list[Canal]


class Painting:
    """`hu`, `bones` and `canal` of one person on one canvas."""

    def __init__(self, canvas: Canvas, person: Person, materials: Materials, details: Details) -> None:
        self.canvas, self.look, self.hollows = canvas, materials, details.hollows
        self.bones = torch.zeros(canvas.grid.shape, dtype=torch.uint8, device=canvas.device)
        self.canal = torch.zeros_like(self.bones)
        self._paint_flesh(person)
        for rod in details.rods:
            self._paint_rod(rod)
        if person.intact:
            return
        if person.build is Build.PAINTED:
            self._paint_bone(person.spine, Part.OTHER_BONE, label=0, cortex_share=0.4)
        if not person.real_skull:
            self._paint_bone(person.skull, Part.SKULL, label=1, cortex_share=0.75)
        self._paint_bone(person.mandible, None, label=2, cortex_share=1.0)
        for jaw, arch in person.arches.items():
            self._paint_teeth(arch, person.teeth[jaw], label=1 if jaw == "U" else 2)
        for rod in details.buried_teeth:
            self._paint_buried(rod)
        for canal in details.canals:
            for tube in sorted((canal, *canal.lookalikes), key=lambda tube: -tube.darker_hu):  # fat spares the wall
                self._paint_canal(tube)

    def _blend(self, window: Window, value: torch.Tensor | float, share: torch.Tensor) -> None:
        self.hu[window].lerp_(self.canvas.tensor(value), share)

    def _paint_flesh(self, person: Person) -> None:
        canvas = self.canvas
        if person.build is Build.DRY:
            self.hu = torch.full(canvas.grid.shape, float(self.look.bath), device=canvas.device)
            return
        if person.modelled_face:
            tissue = anatomy.inner_tissue_hu(person.flesh_donor)
        else:
            tissue = anatomy.tissue_hu(person.flesh_donor, person.real_skull, person.intact)
        hu = canvas.warp(tissue, person.flesh.to_entry)
        self.hu = hu + (self.look.fat_contrast - 1) * (hu.clamp(-90, 45) - 45) * (hu > -300)
        if person.modelled_face:
            self._blend(canvas.whole, -1000.0, canvas.warp(anatomy.air_share(person.face.entry), person.face.to_entry))
        if not person.real_skull:
            self._blend(canvas.whole, -1000.0, (4 * (canvas.noise(3.0) - self.look.gas_threshold)).clamp_(0, 1))
            return
        jaws = anatomy.jaw_labels(person.skull.entry)
        self.bones = canvas.warp(jaws, person.skull.to_entry, nearest=True, padding="zeros").to(torch.uint8)
        if not person.intact:
            self.bones.masked_fill_(self.bones == 2, 0)

    def _rod_cover(self, rod: Rod) -> tuple[Window, torch.Tensor]:
        window = self.canvas.grid.window(Box.around(rod.ends_mm).grown(rod.radius_mm + 1))
        return window, self.canvas.cover(self.canvas.distance_to_segment(rod.ends_mm, window) - rod.radius_mm)

    def _paint_rod(self, rod: Rod) -> None:
        window, share = self._rod_cover(rod)
        self._blend(window, rod.hu, share * (self.hu[window] < -150 if rod.only_in_air else self.bones[window] == 0))

    def _paint_buried(self, rod: Rod) -> None:
        window, share = self._rod_cover(rod)
        self._blend(window, rod.hu * self.look.cortex, share)
        if rod.hu > 0.5:
            self.bones[window].masked_fill_(share > 0.5, 2)

    def _spongy(self, window: Window) -> torch.Tensor:
        """Marrow crossed by trabeculae, with pockets that have none and thin plates that mimic a canal's wall."""
        canvas, look = self.canvas, self.look
        pockets = canvas.noise(2.2, window)
        if canvas.spacing_mm > 1.2:
            return look.marrow + look.trabeculae * (0.35 - 0.2 * pockets)
        struts = (canvas.noise(look.trabecula_mm, window) - 0.6 * pockets - look.trabecula_threshold + 0.5).clamp_(0, 1)
        plates = (1 - 5 * (pockets - 0.9).abs()).clamp_(0, 1) * canvas.noise(3.0, window).clamp(0, 1)
        return look.marrow + torch.maximum(look.trabeculae * struts, look.plates * plates)

    def _paint_bone(self, piece: Piece, part: Part | None, label: int, cortex_share: float) -> None:
        canvas, look, field = self.canvas, self.look, anatomy.distance_mm(piece.entry, part)
        if (located := canvas.locate(piece.to_entry, field)) is None:
            return
        window, positions = located
        swell = canvas.noise(5.0, window)
        donor_mm = canvas.read(field, positions)
        distance_mm = donor_mm - (look.thickening_mm + 0.12 * swell)
        cortex_mm = cortex_share * look.cortex_mm * (1 + 0.28 * canvas.noise(5.0, window)).clamp_(min=0.3)
        if part is None:  # the mandible's cortex thins toward the ramus and condyle, which lie at the donor's back
            cortex_mm *= (0.85 - 0.55 * positions[..., 1]).clamp_(0.3, 1)
            for hollow in self.hollows:
                inside_mm = hollow.radius_mm - canvas.distance_to_segment(hollow.ends_mm, window)
                distance_mm = torch.maximum(distance_mm, inside_mm)
        else:
            cortex_mm.clamp_(max=2.5)
        cortex = look.cortex * (0.5 + 0.5 * cortex_share + 0.07 * swell)
        core = ((-distance_mm - cortex_mm) / max(0.8, canvas.spacing_mm) + 0.5).clamp_(0, 1)
        share = canvas.cover(distance_mm)
        inside = distance_mm < 0.12 * canvas.spacing_mm
        if part is Part.SKULL:  # in patches the outer layer fades, so that thin walls vanish yet keep their label
            share *= 1 - (0.5 * canvas.noise(5.0, window)).clamp_(0, 0.85) * (2.0 + 1.5 * distance_mm).clamp_(0, 1)
            inside |= (donor_mm < 0.1) & (_least_around(donor_mm, round(1 / canvas.spacing_mm)) > -0.6)
        self._blend(window, torch.lerp(cortex, self._spongy(window), core), share)
        self.bones[window].masked_fill_(inside, label)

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
            window = canvas.grid.window(Box.around(canal.centre_mm[start : start + 24]).grown(4))
            if not self.hu[window].numel():
                continue
            voxels_mm = torch.stack(torch.broadcast_tensors(*canvas.axes_mm(window)), dim=-1)
            centre_mm = canvas.tensor(canal.centre_mm[part])
            squash = canvas.tensor([1, 1, 1 / canal.tallness]) * canal.tallness**0.5
            arms_mm = ((points - centre_mm[0]) * squash for points in (voxels_mm.flatten(0, 2), centre_mm))
            axis_mm, nearest = torch.cdist(*arms_mm).min(dim=1)
            nearest = nearest.view(voxels_mm.shape[:3]) + part.start
            distance_mm = axis_mm.view_as(nearest) - canvas.tensor(canal.radius_mm)[nearest]
            distance_mm += 0.12 * canvas.noise(1.5, window)
            mine = (self.bones[window] == 2) & (self.canal[window] == 0) & (nearest >= start) & (nearest < start + 24)
            if not canal.label:  # a look-alike eats no cortex or tooth
                mine &= self.hu[window] < 0.75 * look.cortex
            strength = canvas.tensor(canal.wall)[nearest] * (1 + 0.7 * canvas.noise(1.5, window)).clamp_(0, 1.6)
            wall = torch.maximum(self.hu[window], look.marrow + strength * (look.cortex - look.marrow))
            self._blend(window, wall, canvas.cover(distance_mm - 0.55) * mine)
            lumen = look.lumen - canal.darker_hu + 30 * canvas.noise(1.0, window)
            self._blend(window, lumen, canvas.cover(distance_mm) * mine)
            self.canal[window].masked_fill_((distance_mm < 0) & mine, canal.label)


def _least_around(values: torch.Tensor, reach: int) -> torch.Tensor:
    least = values.clone()
    for axis in [0, 1, 2] * reach:
        line = least.movedim(axis, 0)
        pairs = torch.minimum(line[1:], line[:-1])
        line[1:] = pairs
        line[:-1].clamp_(max=pairs)
    return least

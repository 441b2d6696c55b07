"""A picture to scale, with an overlay that can be switched off."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from scipy import ndimage

from cmf_common.intensity import Scan
from cmf_common.landmarks import Landmarks
from cmf_common.structures import STRUCTURES

UNCERTAIN = len(STRUCTURES) + 1  # the label of a doubted stretch of canal
COLOURS = np.array([(0, 0, 0), *(one.colour for one in STRUCTURES), (255, 170, 0)], np.uint8)


@dataclass(frozen=True)
class Mark:
    name: str
    x_mm: float
    y_mm: float
    status: str
    named: bool


@dataclass(frozen=True)
class Picture:
    """The arrays run (right, up) as seen. `sides` are the words at its left and right edge."""

    caption: str
    sides: tuple[str, str]
    pixel_mm: float
    pixels: np.ndarray  # bytes, grey or RGB
    labels: np.ndarray | None = None  # rows of `COLOURS`
    marks: list[Mark] = field(default_factory=list)

    @property
    def size_mm(self) -> tuple[float, float]:
        return round(self.pixels.shape[0] * self.pixel_mm, 2), round(self.pixels.shape[1] * self.pixel_mm, 2)

    @property
    def image_url(self) -> str:
        return _data_url(Image.fromarray(_as_rows(self.pixels)), "jpeg", quality=88)

    @property
    def overlay_url(self) -> str | None:
        """Outlines only, so that what they enclose stays visible."""
        if self.labels is None:
            return None
        cross = ndimage.generate_binary_structure(2, 1)
        edge = ndimage.minimum_filter(self.labels, footprint=cross) != self.labels
        image = Image.fromarray(_as_rows((self.labels * edge).astype(np.uint8)))
        image.putpalette(COLOURS.tobytes())
        return _data_url(image, "png", transparency=0)


def _as_rows(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array.swapaxes(0, 1)[::-1])


def _data_url(image: Image.Image, kind: str, **options: int) -> str:
    image.save(buffer := io.BytesIO(), kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def as_grey(values: np.ndarray, low: float = -0.35, high: float = 1.25) -> np.ndarray:
    return (255 * ((values - low) / max(high - low, 1e-6)).clip(0, 1)).astype(np.uint8)


def densities(scan: Scan, points_mm: np.ndarray) -> np.ndarray:
    """At (..., 3) points: soft tissue is 0, dense bone 1, and outside the scan is air."""
    flat_mm, levels = points_mm.reshape(-1, 3), scan.levels
    values = ((scan.volume.at(flat_mm) - levels.soft) / (levels.bone - levels.soft)).clip(-0.4, 2)
    return np.where(scan.grid.contains(flat_mm), values, -0.4).reshape(points_mm.shape[:-1])


def marks_of(
    landmarks: Landmarks, names: Iterable[str], corner_mm: np.ndarray, axes: np.ndarray, named: bool = False
) -> list[Mark]:
    """On a picture whose top left is `corner_mm` and whose (2, 3) `axes` run right and up."""
    marks = []
    for name in names:
        if (one := landmarks.get(name)) and one.position_mm:
            right_mm, up_mm = (axes @ (one.position_mm - corner_mm)).round(1).tolist()
            marks.append(Mark(name, right_mm, -up_mm, one.status, named and not name.endswith("-L")))
    return marks

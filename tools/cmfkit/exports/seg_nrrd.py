"""3D Slicer's segmentation format."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cmf_common.grid import Grid
from cmf_common.landmarks import Status
from cmf_common.structures import STRUCTURES, combined
from cmf_common.volume import Volume

_FLAGS = {Status.FOUND: "inprogress", Status.UNCERTAIN: "flagged"}  # only a person may call a segment completed


def write_seg_nrrd(bones: Volume, canal: Volume, summary: dict[str, Any], path: Path) -> None:
    """Slice by slice, since ITK and pynrrd would each hold two more copies of the labels."""
    columns, rows, slices = bones.grid.shape
    path.write_text("\n".join([*_geometry(bones.grid), *_segments(bones.grid, summary), "", ""]), "ascii", newline="\n")
    with path.open("ab") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
        for k in range(slices):
            window = slice(0, columns), slice(0, rows), slice(k, k + 1)
            stream.write(combined(bones.cropped(window), canal.cropped(window)).voxels.tobytes("F"))


def _geometry(grid: Grid) -> list[str]:
    *steps, origin = ("({},{},{})".format(*column) for column in grid.affine[:3].T.tolist())
    return [
        "NRRD0004",
        "type: unsigned char",
        "dimension: 3",
        "space: left-posterior-superior",
        "sizes: {} {} {}".format(*grid.shape),
        f"space directions: {' '.join(steps)}",
        "kinds: domain domain domain",
        "encoding: gzip",
        f"space origin: {origin}",
    ]


def _segments(grid: Grid, summary: dict[str, Any]) -> Iterator[str]:
    yield "Segmentation_MasterRepresentation:=Binary labelmap"
    yield "Segmentation_ContainedRepresentationNames:=Binary labelmap|"
    yield "Segmentation_ReferenceImageExtentOffset:=0 0 0"
    for number, one in enumerate(STRUCTURES):
        fields = {
            "ID": one.stem,
            "Name": one.name,
            "Color": " ".join(f"{part / 255:.4f}" for part in one.colour),
            "Layer": 0,
            "LabelValue": number + 1,
            "Extent": " ".join(f"0 {size - 1}" for size in grid.shape),
            "Tags": f"Segmentation.Status:{_FLAGS.get(one.entry(summary)['status'], 'notstarted')}|",
        }
        yield from (f"Segment{number}_{key}:={value}" for key, value in fields.items())

"""Writes the anatomy library: label maps, and `points.json` with the model-labelled landmarks of each."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import yaml
from scipy import ndimage

from cmf_common.grid import Box, Grid
from cmf_common.scans import read_volume
from cmf_common.volume import Volume
from cmfkit.simulator.anatomy import SKIN_HU, TISSUE_HU, Part
from cmfkit.simulator.person import REFERENCE
from cmfkit.templates import heads
from cmfkit.templates.faces import modelled_faces
from cmfkit.templates.mandibles import canal_course, place_mandible_points, upright_frame
from cmfkit.templates.surface_rules import Points, snap_table, surface_mm
from cmfkit.templates.teeth import place_tooth_points, read_arch, split_arch

type Entry = tuple[str, Volume, Points]


def build_library(data_dir: Path, library_dir: Path, makehuman_dir: Path | None = None) -> None:
    points, entries = {}, [*_heads(data_dir), *_mandibles(data_dir), *_arches(data_dir)]
    if makehuman_dir:
        faces = modelled_faces(makehuman_dir, next(placed for name, _, placed in entries if name == REFERENCE))
        entries += [(f"faces/{number:02}", *face) for number, face in enumerate(faces)]
    for name, labels, placed in entries:
        path = library_dir / f"{name}.nii.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(labels.to_itk(), path, useCompression=True, compressionLevel=9)
        points[name] = {key: np.round(value, 1).tolist() for key, value in placed.items()}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(placed)}" for name, placed in points.items())
    (library_dir / "points.json").write_text(f"{{\n{lines}\n}}\n", "utf-8")


def _heads(data_dir: Path) -> Iterator[Entry]:
    for person, recipe in yaml.safe_load(Path(__file__).with_name("recipes.yaml").read_text("utf-8")).items():
        source = heads.read_in_frame(data_dir, recipe)
        parts = (heads.parts_from_labels if "labels" in recipe else heads.parts_from_ct)(source, recipe)
        jaw = parts.mask(Part.MANDIBLE)
        placed = snap_table("skull_points.csv", person, surface_mm(parts.mask(Part.SKULL))) | place_mandible_points(jaw)
        for name in recipe.get("holes_under", []):
            heads.close_front_wall(parts, placed[name].round(1))
        if "labels" in recipe:
            heads.close_marrow(parts)
        if "canal_label" in recipe:
            placed |= _canal_courses(source.mask(recipe["canal_label"]))
        yield f"heads/{person}", parts, placed
        yield _upright_mandible(person, jaw)
        for name, (label, seeds_mm) in recipe.get("teeth", {}).items():
            arch = split_arch(source.mask(label), name, seeds_mm)
            yield f"arches/{person}_{name}", arch, place_tooth_points(arch, name)
        if "labels" not in recipe:
            tissue = heads.tissue_classes(source)
            skin_mm = surface_mm(Volume(TISSUE_HU[tissue.voxels] > SKIN_HU, tissue.grid))
            yield f"tissue/{person}", tissue, snap_table("face_points.csv", person, skin_mm)


def _canal_courses(canals: Volume) -> Points:
    pieces = Volume(ndimage.label(canals.voxels)[0], canals.grid)
    right, left = sorted((canal_course(pieces.mask(label)) for label in (1, 2)), key=lambda course: course[0, 0])
    return {"canal-L": left, "canal-R": right}


def _mandibles(data_dir: Path) -> Iterator[Entry]:
    for path in sorted((data_dir / "anatomy/mandibles").glob("*_*.nii.gz")):
        if "A6JY" not in path.name:  # a resected jaw, to which the rules do not apply
            yield _upright_mandible(path.name.removesuffix(".nii.gz"), read_volume(path))


def _upright_mandible(name: str, source: Volume) -> Entry:
    mask = Volume(source.voxels > 0, source.grid)
    upright = mask.moved(upright_frame(mask))
    grid = Grid.covering(Box.around(upright.points_mm()).grown(8), heads.SPACING_MM)
    jaw = Volume(heads.filled(heads.smooth_mask(upright, [1], grid, level=0.45), 2.5), grid)
    return f"mandibles/{name}", jaw, place_mandible_points(jaw)


def _arches(data_dir: Path) -> Iterator[Entry]:
    for person in ("teeth", "jaws"):
        for jaw in "UL":
            arch = read_arch(data_dir / f"anatomy/{person}.nii.gz", jaw)
            yield f"arches/{person}_{jaw}", arch, place_tooth_points(arch, jaw)

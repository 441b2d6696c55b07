"""Small labelled cases, saved in the layouts that users have."""

import json
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from conftest import canal_line

from cmf_common.grid import Grid
from cmf_common.tubes import draw_lines, draw_tube
from cmf_common.volume import Volume


@dataclass
class Labelled:
    scan: Volume
    bones: Volume
    canal: Volume
    lines: list


def phantom(seed, spacing_mm=1.5):
    """Two bony bars with a canal in each, under a bar for the upper jaw."""
    grid = Grid.centred([0, 0, 5], np.array([102, 66, 57]) // spacing_mm, spacing_mm)
    bones, canal, lines = Volume.empty(grid), Volume.empty(grid), [canal_line(1), canal_line(-1)]
    draw_tube(bones, np.array([[-20, -15, 25], [20, -15, 25.0]]), 5, 1)
    for side, line in enumerate(lines, 1):
        draw_tube(bones, line, 5, 2)
        draw_tube(canal, line, 1.7, side)
    hu = np.random.default_rng(seed).normal(30, 20, grid.shape) + 1200 * ((bones.voxels > 0) & (canal.voxels == 0))
    hu[:, :3] -= 1000
    return Labelled(Volume(hu.astype(np.int16), grid), bones, canal, lines)


def save_maxillo(root, cases, splits, folders=("SPARSE", "DENSE")):
    """`cases` by name; those listed under `synthetic` get no dense label."""
    for name, case in cases.items():
        grid = Grid.covering(case.scan.grid.box, 0.3)
        arrays = {"data": case.scan.resampled(grid).voxels, "gt_sparse": draw_lines(grid, case.lines, 0.1).voxels}
        if name not in splits.get("synthetic", []):
            arrays["gt_alpha"] = (case.canal.resampled(grid, nearest=True).voxels > 0).astype(np.uint8)
        for stem, voxels in arrays.items():
            (folder := root / folders[stem == "gt_alpha"] / name).mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{stem}.npy", voxels.T[::-1])
    (root / "splits.json").write_text(json.dumps(splits))
    return root


def save_toothfairy(root, cases, edition=2, flips=()):
    """`flips` gives, for each case, the axes along which its voxels run against the header."""
    suffix = {2: ".mha", 3: ".nii.gz"}[edition]
    for number, case in enumerate(cases):
        labels = np.where(case.canal.voxels, case.canal.voxels + 2, np.array([0, 2, 1], np.uint8)[case.bones.voxels])
        for folder, end, voxels in (("imagesTr", "_0000", case.scan.voxels), ("labelsTr", "", labels)):
            volume = Volume(np.flip(voxels, flips[number] if flips else ()), case.scan.grid)
            save(volume, root / folder / f"ToothFairy{edition}F_{number:03d}{end}{suffix}")
    (root / "dataset.json").write_text("{}")
    return root


def save(volume, path, **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = volume.to_itk() if isinstance(volume, Volume) else volume
    for key, value in tags.items():
        image.SetMetaData(key, str(value))
    sitk.WriteImage(image, path)

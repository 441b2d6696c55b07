"""One case, read into cmfkit's own labels, and written as a case folder."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cmf_common.datalist import Entry
from cmf_common.errors import InputError
from cmf_common.intensity import Levels
from cmf_common.landmark_files import read_labelled_landmarks, write_landmarks
from cmf_common.landmark_list import LandmarkList
from cmf_common.landmarks import Landmarks
from cmf_common.markups import write_curves
from cmf_common.scans import read_scan, write_nifti
from cmf_common.sides import Side, label_sides
from cmf_common.tracings import lines_through, read_tracing
from cmf_common.training.example import NOT_MANDIBLE, NOT_MIDFACE, UNKNOWN
from cmf_common.volume import Volume
from cmfkit.datasets.alpha_shape import alpha_shape
from cmfkit.datasets.label_files import Given, Masks, read_array, read_masks
from cmfkit.datasets.sources import Problems, Source, Structure


@dataclass
class Converted:
    scan: Volume
    levels: Levels
    bones: Volume | None = None
    canal: Volume | None = None
    lines_mm: dict[Side, np.ndarray] = field(default_factory=dict)
    landmarks: Landmarks = field(default_factory=dict)

    def turned(self, matrix: np.ndarray) -> Converted:
        """For a case that has only label volumes."""
        bones, canal = (labels and labels.moved(matrix) for labels in (self.bones, self.canal))
        return Converted(self.scan.moved(matrix), self.levels, bones, canal)

    def write(self, folder: Path) -> Entry:
        """Uncompressed, so that training can read a patch without reading the volume."""
        folder.mkdir()
        files: dict[str, Path] = {}
        for key, name, volume in (
            ("image", "scan", self.scan),
            ("bones", "bones", self.bones),
            ("canal", "canal", self.canal),
        ):
            if volume:
                write_nifti(volume, files.setdefault(key, folder / f"{name}.nii"))
        if self.lines_mm:
            side = f"_{next(iter(self.lines_mm)).name.lower()}" if len(self.lines_mm) == 1 else ""
            lines_mm = [line[self.scan.grid.contains(line.round(2))] for line in self.lines_mm.values()]
            write_curves(lines_mm, files.setdefault("tracing", folder / f"tracing{side}.mrk.json"))
        if self.landmarks:
            write_landmarks(self.landmarks, files.setdefault("landmarks", folder / "landmarks.csv"))
        return Entry(folder.name, **files)


@dataclass
class Converter:
    given: Given
    listed: LandmarkList
    refine_canals: bool

    def __call__(self, source: Source, problems: Problems) -> Converted:
        """Each label file's problem is noted, and the others are still read."""
        case = _read_scan(source)
        masks: Masks = {}
        for path, meanings in source.labels.items():
            with problems.of(source.name):
                for structure, mask in read_masks(path, meanings, self.given, case.scan.grid).items():
                    masks[structure] = mask | masks.get(structure, False)
        case.canal = self._canal(masks, case.scan)
        case.bones = _bones(masks, case)
        with problems.of(source.name):
            case.lines_mm = _read_lines(source.tracings, case.scan) if source.tracings else {}
        for path in source.landmarks:
            with problems.of(source.name):
                more = read_labelled_landmarks(path, self.listed)
                if twice := more.keys() & case.landmarks.keys():
                    raise InputError(f"{path}: {min(twice)} is also in another landmark file of this case")
                case.landmarks |= more
        return case

    def _canal(self, masks: Masks, scan: Volume) -> Volume | None:
        labels = (
            label_sides(Volume(masks[Structure.CANAL], scan.grid))
            if Structure.CANAL in masks
            else Volume.empty(scan.grid)
        )
        for side in Side:
            mask = (labels.voxels == side) | masks.get(Structure[side.name], False)
            labels.voxels[alpha_shape(mask) if self.refine_canals else mask] = side
        return labels if labels.voxels.any() else None


def _read_scan(source: Source) -> Converted:
    assert source.scan
    scan = read_array(source.scan) if source.scan.suffix == ".npy" else read_scan(source.scan).volume
    narrow = scan.voxels.astype(np.int16)
    voxels = narrow if np.array_equal(narrow, scan.voxels) else scan.voxels.astype(np.float32)
    return Converted(Volume(voxels, scan.grid), Levels.of(voxels, str(source.scan)))


def _read_lines(paths: list[Path], scan: Volume) -> dict[Side, np.ndarray]:
    if paths[0].suffix != ".npy":
        return read_tracing(paths, scan.grid)
    points_mm = Volume(
        read_masks(paths[0], {1: Structure.CANAL}, {}, scan.grid)[Structure.CANAL], scan.grid
    ).points_mm()
    if not len(points_mm):
        raise InputError(f"{paths[0]}: the tracing is empty")
    return lines_through(points_mm, paths)


def _bones(masks: Masks, case: Converted) -> Volume | None:
    """Where one bone is not labelled, whatever is denser than soft tissue may be that bone."""
    parts = {Structure.MIDFACE: 1, Structure.UPPER_JAW: 1, Structure.MANDIBLE: 2}
    if not masks.keys() & parts:
        return None
    labels = Volume.empty(case.scan.grid)
    lacking = [
        value
        for bone, value in ((Structure.MIDFACE, NOT_MANDIBLE), (Structure.MANDIBLE, NOT_MIDFACE))
        if bone not in masks
    ]
    if lacking:
        dense = case.scan.voxels > case.levels.soft + 0.08 * (case.levels.bone - case.levels.soft)
        labels.voxels[dense] = lacking[0] if len(lacking) == 1 else UNKNOWN
    for structure, value in {Structure.BACKGROUND: 0, Structure.IGNORE: UNKNOWN, **parts}.items():
        if structure in masks:
            labels.voxels[masks[structure]] = value
    if case.canal and Structure.MANDIBLE in masks:
        labels.voxels[case.canal.voxels > 0] = 2
    return labels

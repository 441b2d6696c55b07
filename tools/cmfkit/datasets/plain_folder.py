"""A clinic's own folder. A word in a file's name, or its folder's name, says what the file is."""

import re
from collections.abc import Iterator
from pathlib import Path

from cmf_common.datalist import FILE_NAME
from cmf_common.readers.dicom_series import read_header
from cmf_common.scans import SCAN_SUFFIXES, case_name
from cmfkit.datasets.sources import SPLIT_WORDS, Meanings, Problems, Source, Structure

CASE_TABLE, LANDMARK_TABLE = "cases.csv", "landmark_list.csv"
_WORDS = {
    "scan": ["scan", "scans", "image", "images", "imagestr", "img", "volume", "volumes", "dicom", "0000"],
    "bones": ["bones", "bone"],
    "mandible": ["mandible", "mandibles"],
    "midface": ["midface"],
    "canal": ["canal", "canals", "ian", "nerve"],
    "labels": ["label", "labels", "labelstr", "seg", "segmentation", "segmentations", "mask", "masks"],
    "tracing": ["tracing", "tracings"],
    "landmarks": ["landmark", "landmarks"],
    "side": ["left", "right"],
    "modality": ["ct", "cbct"],
}
_ROLES = {word: role for role, words in _WORDS.items() for word in words}
_MEANINGS: dict[str, Meanings | None] = {
    "bones": {1: Structure.MIDFACE, 2: Structure.MANDIBLE},
    "canal": {1: Structure.LEFT, 2: Structure.RIGHT},
    "mandible": dict.fromkeys([1, 255], Structure.MANDIBLE),
    "midface": dict.fromkeys([1, 255], Structure.MIDFACE),
    "labels": None,
}


def plain_cases(root: Path, problems: Problems) -> list[Source]:
    sources: dict[str, Source] = {}
    for path in _files(root, root):
        name, words = _parse(path.relative_to(root))
        if not name:
            problems.add(str(path), f"{path}: its name and folder do not say which case it belongs to")
            continue
        source = sources.setdefault(name.casefold(), Source(name))
        _add(source, path, words, problems)
        for split in {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}:
            if source.split not in (None, split):
                problems.add(source.name, f"{path}: the case {name} is in two splits, {source.split} and {split}")
            source.split = split
    for source in sources.values():
        for path in [] if source.scan else [*source.labels, *source.tracings, *source.landmarks]:
            problems.add(source.name, f"{path}: no scan of the case {source.name} was found")
    return [source for source in sources.values() if source.scan]


def _files(folder: Path, root: Path) -> Iterator[Path]:
    """A folder of DICOM slices counts as one file."""
    paths = sorted(folder.glob("[!.]*"))
    if folder != root and any(path.is_file() and read_header(path) is not None for path in paths[:10]):
        yield folder
    for path in paths:
        if path.is_dir() and not (path / FILE_NAME).exists():
            yield from _files(path, root)
        elif path.name.lower().endswith((*SCAN_SUFFIXES, ".mrk.json", ".fcsv", ".csv")):
            yield from [] if folder == root and path.name.lower() in (CASE_TABLE, LANDMARK_TABLE) else [path]


def _parse(path: Path) -> tuple[str, list[str]]:
    """The case's name, and the telling words, the nearest to the file's extension first."""
    stem, words = case_name(path), list[str]()
    while (last := re.search(r"(?:^|[-_. ])([A-Za-z]+|0000)$", stem)) and last[1].lower() in _ROLES:
        if last[1] == "0000" and path.parent.name.lower() != "imagestr":  # nnU-Net's channel, or else a case's number
            break
        stem, words = stem[: last.start()], [*words, last[1].lower()]
    telling = [part.lower() for part in reversed(path.parent.parts) if part.lower() in _ROLES | SPLIT_WORDS]
    parts = [part for part in (*path.parent.parts, stem) if part and part.lower() not in telling]
    return "_".join(dict.fromkeys(parts)), words + telling


def _add(source: Source, path: Path, words: list[str], problems: Problems) -> None:
    roles, name = [_ROLES.get(word) for word in words], path.name.lower()
    role = next((role for role in _MEANINGS if role in roles), None)
    source.group = next((word.upper() for word in words if word in _WORDS["modality"]), source.group)
    if "tracing" in roles or (role == "canal" and name.endswith((".json", ".fcsv"))):
        source.tracings.append(path)
    elif name.endswith((".json", "csv")):
        source.landmarks.append(path)
    elif name.endswith(".seg.nrrd"):
        source.labels[path] = None
    elif role == "canal" and "side" in roles:
        source.labels[path] = dict.fromkeys([1, 2, 255], Structure.LEFT if "left" in words else Structure.RIGHT)
    elif role:
        source.labels[path] = _MEANINGS[role]
    elif source.scan:
        problems.add(source.name, f"{path}: a second scan of the case {source.name}, beside {source.scan}")
    else:
        source.scan = path

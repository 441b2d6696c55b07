"""The layouts of Maxillo and ToothFairy 1 to 3."""

from pathlib import Path

from cmf_common.scans import case_name
from cmfkit.datasets.sources import Meanings, Problems, Source, Structure

_UPPER_TEETH = [quadrant + tooth for quadrant in (10, 20, 110, 120) for tooth in range(1, 9)]
_LOWER_TEETH = [number + 20 for number in _UPPER_TEETH]
TOOTHFAIRY: Meanings = {
    **dict.fromkeys([1, 103, 104, 105, *_LOWER_TEETH], Structure.MANDIBLE),
    **dict.fromkeys([2, *_UPPER_TEETH], Structure.UPPER_JAW),
    3: Structure.LEFT,
    4: Structure.RIGHT,
    **dict.fromkeys([5, 6, 7], Structure.BACKGROUND),  # the sinuses and the pharynx
    **dict.fromkeys([8, 9, 10], Structure.IGNORE),  # dental work, in either jaw
}


def maxillo_cases(root: Path, problems: Problems) -> list[Source]:
    """Maxillo's `SPARSE/` and `DENSE/`, or ToothFairy 1's `Dataset/`. Empty for any other layout."""
    sources: dict[str, Source] = {}
    for path in sorted(root.glob("*/*/*.npy")):
        if path.parts[-3].lower() in ("sparse", "dense", "dataset") and not path.name.startswith("."):
            if path.stem not in ("data", "gt_sparse", "gt_alpha"):
                continue
            source = sources.setdefault(path.parent.name, Source(path.parent.name))
            if path.stem == "data":
                source.scan = path
            elif path.stem == "gt_sparse":
                source.tracings = [path]
            else:
                source.labels = {path: {1: Structure.CANAL}}
    for source in sources.values():
        if not source.scan:
            problems.add(source.name, f"{[*source.labels, *source.tracings][0].parent}: no data.npy for this case")
    return [source for source in sources.values() if source.scan]


def toothfairy_cases(root: Path, problems: Problems) -> list[Source]:
    """ToothFairy 2 or 3. Empty for any other layout."""
    labels = {case_name(path): path for path in root.glob("labelsTr/ToothFairy*")}
    sources = []
    for scan in sorted(root.glob("imagesTr/ToothFairy*")):
        name = case_name(scan).removesuffix("_0000")
        if label := labels.pop(name, None):
            sources.append(Source(name, scan, {label: TOOTHFAIRY}, group=name.split("_")[0]))
        else:
            problems.add(name, f"{scan}: no file for it in labelsTr")
    for name, path in labels.items():
        problems.add(name, f"{path}: no scan for it in imagesTr")
    return sources

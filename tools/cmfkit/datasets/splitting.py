"""Which cases train, validate and test: as the user's files say, or else stratified at random."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cmf_common.errors import InputError
from cmf_common.tables import read_rows
from cmfkit.datasets.plain_folder import CASE_TABLE
from cmfkit.datasets.sources import SPLIT_WORDS, Problems, Source, read_json

SHARES = {"training": 0.7, "validation": 0.1, "test": 0.2}


def apply_given_splits(root: Path, sources: list[Source], problems: Problems) -> None:
    by_name = {source.name.casefold(): source for source in sources}
    for where, name, word, group in _listed(root):
        if word and word.lower() not in SPLIT_WORDS:
            raise InputError(f"{where}: {word!r} is no split; expected training, validation, test or sparse")
        if (source := by_name.get(name.casefold())) is None:
            if name not in problems.by_case:
                problems.add(name, f"{where}: lists the case {name!r}, which is not in the folder")
            continue
        split = SPLIT_WORDS.get(word.lower())
        if split and source.split not in (None, split):
            problems.add(source.name, f"{where}: the case {name} is in two splits, {source.split} and {split}")
        source.split, source.group = split or source.split, group.upper() or source.group


def _listed(root: Path) -> Iterator[tuple[str, str, str, str]]:
    """Where each case is listed, its name, its split and its group."""
    if (path := root / "splits.json").exists():
        for word, names in read_json(path).items():
            if not isinstance(names, list):
                raise InputError(f"{path}: {word!r} is not a list of cases")
            yield from ((str(path), str(name), word, "") for name in names)
    for path in (path for path in root.iterdir() if path.name.lower() == CASE_TABLE):
        for where, row in read_rows(path, ["name"], {"case": "name", "modality": "group"}):
            if not row.keys() & {"split", "group"}:
                raise InputError(f"{path}: has neither a split nor a group column")
            yield where, row["name"], row.get("split", ""), row.get("group", "")


def stratified(strata: dict[str, str], seed: int) -> dict[str, str]:
    """Each case's split, 70/10/20 over all and within each stratum (SkullEngine, section 3.1)."""
    names = [str(name) for name in np.random.default_rng(seed).permutation(sorted(strata))]
    sizes = {
        split: max(round(SHARES[split] * len(names)), len(names) >= least)
        for split, least in (("validation", 2), ("test", 3))
    }
    sizes["training"] = len(names) - sum(sizes.values())
    # Each split's places are spread evenly along the cases, which are in the order of their strata.
    places = sorted(((number + 0.5) / size, split) for split, size in sizes.items() for number in range(size))
    return {name: split for name, (_, split) in zip(sorted(names, key=strata.__getitem__), places, strict=True)}

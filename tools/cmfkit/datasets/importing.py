"""Checks a whole data set and, if it is sound, writes its cases and their data list."""

import hashlib
import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cmf_common.datalist import FILE_NAME, SPLITS, DataList, Entry
from cmf_common.errors import InputError
from cmf_common.landmark_list import STANDARD, LandmarkList
from cmfkit.datasets.checks import MIRRORED, UPSIDE_DOWN, orientation_faults, problems_of
from cmfkit.datasets.conversion import Converted, Converter
from cmfkit.datasets.label_files import parse_given
from cmfkit.datasets.plain_folder import LANDMARK_TABLE, plain_cases
from cmfkit.datasets.public_sets import maxillo_cases, toothfairy_cases
from cmfkit.datasets.sources import Problems, Source
from cmfkit.datasets.splitting import apply_given_splits, stratified

logger = logging.getLogger("cmfkit")
_LAYOUTS: dict[str, Callable[[Path, Problems], list[Source]]] = {
    "Maxillo or ToothFairy 1": maxillo_cases,
    "ToothFairy 2 or 3": toothfairy_cases,
    "plain": plain_cases,
}
_HALF_TURN = np.diag([-1.0, 1.0, -1.0, 1.0])


@dataclass
class Import:
    root: Path
    labels: list[str] = field(default_factory=list)
    landmark_list: Path | None = None
    alpha_shape: bool = False
    skip_bad: bool = False
    seed: int = 0

    def write(self, output: Path) -> DataList:
        """`output` appears whole or not at all."""
        if not self.root.is_dir():
            raise InputError(f"{self.root}: no such folder")
        if output.exists() and (output.is_file() or any(output.iterdir())):
            raise InputError(f"{output}: exists and is not empty; choose another output folder")
        self.problems, self.remarks = Problems(), list[str]()
        layout, sources = self._find()
        own_list = self.landmark_list or next(filter(Path.exists, [self.root / LANDMARK_TABLE]), None)
        listed = LandmarkList.read(own_list) if own_list else STANDARD
        self.convert = Converter(parse_given(self.labels), listed, self.alpha_shape)
        self.turn = layout == "ToothFairy 2 or 3" and self._headers_are_turned(sources)
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=output.parent) as scratch:
            (draft := Path(scratch, "data")).mkdir()
            datalist = self._convert_all(sources, draft)
            datalist.write(draft, layout=layout, remarks=self.remarks, left_out=sorted(self.problems.by_case))
            if output.exists():
                output.rmdir()
            draft.rename(output)
        counts = ", ".join(f"{len(datalist.splits[split])} {split}" for split in SPLITS)
        logger.info("%s", "\n".join([*self.remarks, f"{output / FILE_NAME}: {layout} layout; {counts}"]))
        return datalist

    def _find(self) -> tuple[str, list[Source]]:
        for layout, find in _LAYOUTS.items():
            if sources := find(self.root, self.problems):
                apply_given_splits(self.root, sources, self.problems)
                if find is maxillo_cases:
                    self.remarks.append("These arrays do not say which side is left: labels name the array's sides.")
                return layout, sources
        raise InputError("\n".join([f"{self.root}: no scans found in it", *self.problems.lines()]))

    def _headers_are_turned(self, sources: list[Source]) -> bool:
        """Some copies say LPS while their voxels run right, back and down. The first cases' labels tell."""
        votes = []
        for source in sources[:5]:
            with Problems().of(source.name):
                votes.append(orientation_faults(self.convert(source, Problems())).keys() == {UPSIDE_DOWN, MIRRORED})
        if turned := 2 * sum(votes) > len(votes):
            self.remarks.append(
                "By their labels the voxels run right and down against the headers; this was corrected."
            )
        return turned

    def _convert_all(self, sources: list[Source], folder: Path) -> DataList:
        entries, strata, names, scans = dict[str, Entry](), dict[str, str](), set[str](), dict[bytes, Source]()
        for number, source in enumerate(sources, 1):
            logger.info("%d of %d: %s", number, len(sources), source.name)
            with self.problems.of(source.name):
                case = self._checked(source, scans)
                if source.name not in self.problems.by_case:
                    entry = entries[source.name] = case.write(folder / source.name)
                    names |= case.landmarks.keys()
                    if entry.bones or entry.canal or entry.landmarks:
                        strata[source.name] = _stratum(source, case, entry)
        splits = self._splits(sources, entries, strata)
        if lines := self.problems.lines():
            if not (self.skip_bad and splits):
                heading = (
                    f"{self.root}: {len(lines)} problems; nothing was written. Mend them, or import with --skip-bad"
                )
                raise InputError("\n".join([heading, *lines]))
            logger.warning("%s", "\n".join(["Left out:", *lines]))
        listed = {split: [entries[name] for name in entries if splits.get(name) == split] for split in SPLITS}
        return DataList(listed, self.convert.listed.over(STANDARD).only(names))

    def _checked(self, source: Source, scans: dict[bytes, Source]) -> Converted:
        case = self.convert(source, self.problems)
        case = case.turned(_HALF_TURN) if self.turn else case
        for message in problems_of(case, source):
            self.problems.add(source.name, message)
        first = scans.setdefault(hashlib.sha256(case.scan.voxels.ravel("F").data).digest(), source)
        if first is not source:
            raise InputError(f"{source.scan}: the same scan as {first.scan}, which could put it in two splits")
        if not (case.bones or case.canal or case.lines_mm or case.landmarks or source.name in self.problems.by_case):
            raise InputError(f"{source.scan}: no label, tracing or landmark was found for the case {source.name}")
        return case

    def _splits(self, sources: list[Source], entries: dict[str, Entry], strata: dict[str, str]) -> dict[str, str]:
        """`strata` has the cases with more than a tracing."""
        given = {source.name: source.split for source in sources if source.split}
        splits = {} if given else stratified(strata, self.seed)
        for source in (source for source in sources if source.name in entries):
            split = given.get(source.name) or splits.get(source.name) or ("" if source.name in strata else "sparse")
            if not split:
                self.problems.add(source.name, f"{source.scan}: the case is in no split, though others are")
            elif not (entries[source.name].tracing if split == "sparse" else source.name in strata):
                self.problems.add(source.name, f"{source.scan}: lacks the labels that a {split} case needs")
            else:
                splits[source.name] = split
        return splits


def _stratum(source: Source, case: Converted, entry: Entry) -> str:
    """Without a group, fine cubic voxels stand for CBCT."""
    spacing_mm = case.scan.grid.spacing_mm
    group = source.group or ("CBCT" if spacing_mm.max() < min(0.6, 1.05 * spacing_mm.min()) else "CT")
    return f"{group} {[bool(path) for path in (entry.bones, entry.canal, entry.landmarks)]}"

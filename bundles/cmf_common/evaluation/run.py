"""Runs a bundle or the chain on labelled cases, and writes the scores."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cmf_common import ranks
from cmf_common.cases import Case, Job
from cmf_common.datalist import SPLITS, DataList, Entry, read_datalist
from cmf_common.errors import InputError
from cmf_common.evaluation.measures import MEASURES
from cmf_common.evaluation.scoring import Row, score_bones, score_canals, score_landmarks
from cmf_common.evaluation.summary import COLUMNS, as_text, summarise
from cmf_common.landmarks import GROUPS
from cmf_common.results import Results
from cmf_common.tables import write_rows

logger = logging.getLogger("cmfkit")


@dataclass
class Evaluation:
    """`scored` names what is compared: bones, canal, and the landmark groups.

    It writes `<name>_cases.csv`, `<name>_landmarks.csv` and `<name>_summary.csv` into `output_dir`, and each case's
    results into `output_dir/<case>/`.
    """

    name: str
    scored: Sequence[str]
    dataset_dir: str | Path | None
    output_dir: str | Path | None
    split: str | None = None  # by default the test cases, or every case of plain case folders
    table5_split: int | None = None
    traced: bool = False
    device: str = "cpu"

    def run(self, process: Callable[[Case], None]) -> list[Row]:
        return self._score(partial(self._processed, process))

    def score_stored(self, results_dir: Path) -> list[Row]:
        """Score the results that an earlier run left in `results_dir/<case>/`."""

        def stored(entry: Entry) -> Results:
            if not (results_dir / entry.name / "summary.json").exists():
                raise InputError(f"{results_dir / entry.name}: no results for this case")
            return Case(Job(entry.image, results_dir / entry.name)).results

        return self._score(stored)

    def _processed(self, process: Callable[[Case], None], entry: Entry) -> Results:
        case = Case(Job(entry.image, Path(str(self.output_dir), entry.name), (entry.tracing,) if entry.tracing else ()))
        process(case)
        case.results.save()
        return case.results

    def _score(self, results_of: Callable[[Entry], Results]) -> list[Row]:
        """A case that fails counts as missed, and the failures are raised once the scores are written."""
        if not self.output_dir:
            raise InputError("no output folder: give --output_dir")
        ranks.join(self.device)
        datalist = read_datalist(self.dataset_dir, self.table5_split)
        entries, rows, failures = self._entries(datalist), [], []
        for entry in ranks.share(entries):
            try:
                results = results_of(entry)
            except InputError as error:
                results = None
                failures.append(str(error))
            rows += [{"case": entry.name} | row for row in self._rows(entry, results, datalist)]
            logger.info("%s: scored", entry.name)
        summary = self._write(sorted(ranks.gather(rows), key=lambda row: row["case"]))
        if failures := ranks.gather(failures):
            raise InputError(
                "\n".join([f"{len(failures)} of {len(entries)} cases failed, and count as missed", *failures])
            )
        return summary

    def _entries(self, datalist: DataList) -> list[Entry]:
        split = self.split or ("all" if datalist.unsplit else "test")
        if split not in (*SPLITS, "all"):
            raise InputError(f"split is {split!r}; expected {', '.join(SPLITS)} or all")
        listed = datalist.all() if split == "all" else datalist.splits[split]
        kinds = {"landmarks" if kind in GROUPS else kind for kind in self.scored}
        entries = [
            one for one in listed if any(getattr(one, kind) for kind in kinds) and (one.tracing or not self.traced)
        ]
        if not entries:
            wanted = " or ".join(sorted(kinds)) + " and a tracing" * self.traced
            raise InputError(f"{self.dataset_dir}: of its {len(listed)} cases in '{split}', none has {wanted}")
        return entries

    def _rows(self, entry: Entry, results: Results | None, datalist: DataList) -> list[Row]:
        return [
            *(score_bones(entry, results) if entry.bones and "bones" in self.scored else []),
            *(score_canals(entry, results) if entry.canal and "canal" in self.scored else []),
            *(score_landmarks(entry, results, datalist.landmarks, self.scored) if entry.landmarks else []),
        ]

    def _write(self, rows: list[Row]) -> list[Row]:
        structures, landmarks = ([row for row in rows if key in row] for key in ("structure", "landmark"))
        summary = summarise(structures, landmarks)
        tables = {
            "cases": (structures, ["case", "structure", "status", *MEASURES]),
            "landmarks": (landmarks, ["case", "landmark", "group", "status", "confidence", "error_mm"]),
            "summary": (summary, COLUMNS),
        }
        if not ranks.rank():
            for kind, (lines, columns) in tables.items():
                write_rows(lines, columns, Path(str(self.output_dir), f"{self.name}_{kind}.csv"))
            logger.info("%s", as_text(summary))
        return summary

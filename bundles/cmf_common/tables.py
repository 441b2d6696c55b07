"""Rows of a text table, as spreadsheets save it."""

import csv
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cmf_common.errors import InputError
from cmf_common.files import replacing


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot be read as UTF-8 text ({error})") from error


def split_row(line: str, separator: str) -> list[str]:
    cells = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(cells, [])]


def read_rows(
    path: Path, needed: Sequence[str], aliases: Mapping[str, str] = {}
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row under the header that has the `needed` columns, with its file and line. Column names are lower case."""
    lines = read_text(path).splitlines()
    start, separator, columns = _find_header(path, lines, needed, aliases)
    for number, line in enumerate(lines[start + 1 :], start + 2):
        where, cells = f"{path}, line {number}", split_row(line, separator)
        if any(cells[len(columns) :]):
            raise InputError(f"{where}: {len(cells)} values under {len(columns)} columns")
        if any(cells):
            yield where, dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))


def _find_header(
    path: Path, lines: list[str], needed: Sequence[str], aliases: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines):
        separator = max(",;\t|", key=lambda mark: len(split_row(line, mark)))
        columns = [aliases.get(column, column) for column in split_row(line.lower(), separator)]
        if set(needed) <= set(columns):
            if twice := [column for column in columns if column and columns.count(column) > 1]:
                raise InputError(f"{path}, line {number + 1}: two columns are named {twice[0]}")
            return number, separator, columns
    raise InputError(f"{path}: no header line with the columns {', '.join(needed)}")


def write_rows(rows: Iterable[Mapping[str, object]], columns: Sequence[str], path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe first. NaN is an empty cell."""

    def cell(value: object) -> object:
        if isinstance(value, float):
            return "" if math.isnan(value) else round(value, 4)
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerows([columns, *([cell(row.get(column)) for column in columns] for row in rows)])


def coordinates(cells: list[str], where: str) -> list[float]:
    """Three finite numbers, with a decimal point or comma."""
    try:
        values = [float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for cell in cells]
    except ValueError:
        values = []
    if len(values) != 3 or not all(map(math.isfinite, values)):
        raise InputError(f"{where}: expected three coordinates, found {cells}")
    return values

"""Rows of a text table, as spreadsheets save it."""

from __future__ import annotations

import csv
import math
from pathlib import Path

from cmf_common.errors import InputError


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot be read as UTF-8 text ({error})") from error


def split_row(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def coordinates(cells: list[str], where: str) -> list[float]:
    """Three finite numbers, with a decimal point or comma."""
    try:
        values = [float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for cell in cells]
    except ValueError:
        values = []
    if len(values) != 3 or not all(map(math.isfinite, values)):
        raise InputError(f"{where}: expected three coordinates, found {cells}")
    return values

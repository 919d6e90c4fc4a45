"""Results as CSV."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _as_text(value: object) -> object:
    """A leading apostrophe stops a spreadsheet from running a name as a formula."""
    is_risky = isinstance(value, str) and value.lstrip(" \n").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_risky else value


def write_csv(path: Path, columns: Mapping[str, Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        # Quoted text stays one cell where the spreadsheet splits at semicolons too.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        file.write(",".join(columns) + writer.dialect.lineterminator)
        writer.writerows(map(_as_text, row) for row in zip(*columns.values(), strict=True))

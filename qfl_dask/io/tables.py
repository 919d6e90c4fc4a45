"""Tables as spreadsheets save and open them: delimited text, and workbooks."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import IO, Any

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError, few
from qfl_dask.io.vector_files import distinct_texts, read_attributes, read_sheets
from qfl_dask.locations import Location, PathLike, existing, suffix_of

CLASS_COLUMNS = ("class", "label", "category", "classname", "classid")

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_GUARDED = re.compile(r"^'(?=\s*[=+\-@])")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_TITLE_LINES = 20
_ROWS_AT_A_TIME = 200_000


def is_table(path: PathLike) -> bool:
    return suffix_of(path) in (".csv", ".tsv", ".txt", *_WORKBOOKS)


def plain_name(column: object) -> str:
    """A column's name for matching: "File Name", "file_name" and "filename (full)" are one."""
    return re.sub(r"[\s_\-]|\(.*\)", "", str(column)).casefold()


def find_column(columns: Iterable[str], names: Iterable[str]) -> str | None:
    """The column with the first of these names that any has."""
    columns = list(columns)
    for name in names:
        found = [name] if name in columns else [x for x in columns if plain_name(x) == name]
        if found:
            return found[0]
    return None


def class_column(
    columns: Sequence[str] | Mapping[str, pd.Series], field: str | None, source: str
) -> str:
    """The column that holds the class: `field`, or one with a usual name, or the only one."""
    names = CLASS_COLUMNS if field is None else (field, plain_name(field))
    if found := find_column(columns, names):
        return found
    if field is None and len(columns) == 1:
        return next(iter(columns))
    if not columns:
        raise InputError(f"{source} has no column that could hold a class.")
    lines = [
        f"{source} has the columns {few(columns, 30)}{f', and no {field}' if field else ''}. "
        "Name the one that holds the class with `field`."
    ]
    if isinstance(columns, Mapping):
        lines += [f"  {x}: {few(distinct_texts(columns[x]), 6):.90}" for x in islice(columns, 30)]
    raise InputError("\n".join(lines))


def field_among(columns: Sequence[str], field: str | None) -> str | None:
    """For one of several files that add up: `field`, or None if it has a `class` column instead."""
    lacks_it = field is not None and not find_column(columns, (field, plain_name(field)))
    return None if lacks_it and find_column(columns, CLASS_COLUMNS) else field


def _layout(file: IO[str], known: Collection[str]) -> tuple[int, str, int] | None:
    """The line of the header, which names a known column; its separator; and its length."""
    spaced = None
    for number, line in enumerate(islice(file, _TITLE_LINES)):
        separator = max(",;\t|", key=re.sub('"[^"]*"', "", line).count)
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        if any(plain_name(cell) in known for cell in cells):
            return number, separator, len(cells)
        if len(cells) == 1 and any(plain_name(word) in known for word in line.split()):
            spaced = spaced or (number, " ", len(line.split()))  # unless it is a title
    return spaced


@contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    try:
        with existing(path).open("r", encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(f"{path} is not a table: {str(error).strip()}.") from None


def has_header(path: PathLike, known: Collection[str]) -> bool:
    """Whether a file is UTF-8 text with a header row that names a known column."""
    with suppress(InputError), _opened(path) as file:
        return _layout(file, known) is not None
    return False


def _cleaned(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that are not blank, with their cells stripped. Equal cells share one string."""
    columns = {}
    for name, cells in rows.items():
        codes, distinct = pd.factorize(cells)
        tidy = [_GUARDED.sub("", x.strip()) if "'" in x else x.strip() for x in distinct.tolist()]
        columns[name] = np.array([*tidy, ""], object)[codes]
    filled = np.any([cells != "" for cells in columns.values()], axis=0)
    return pd.DataFrame(columns, rows.index, dtype=object)[filled]


def _no_header(path: PathLike, known: Collection[str]) -> InputError:
    return InputError(f"{path} needs a header row, with a column such as {', '.join(known)}.")


def _read_text(path: PathLike, known: Collection[str]) -> pd.DataFrame:
    """The header and the rows below it, indexed by line."""
    with _opened(path) as file:
        if (layout := _layout(file, known)) is None:
            raise _no_header(path, known)
        n_titles, separator, n_columns = layout
        file.seek(0)
        for _ in range(n_titles):
            file.readline()
        options = {"dtype": object, "na_filter": False, "skip_blank_lines": False}
        parts = pd.read_csv(
            file,
            sep=separator,
            header=None,
            names=range(n_columns + 1),  # a row may end in a separator
            skipinitialspace=True,
            chunksize=_ROWS_AT_A_TIME,
            **options,
        )
        table = pd.concat(map(_cleaned, parts))
    table.index += n_titles + 1
    if len(long := table.index[table[n_columns] != ""]):
        raise InputError(f"{path} is not a table: line {long[0]} has too many cells.")
    return table


def _read_workbook(path: PathLike, known: Collection[str], sheet: str | None) -> pd.DataFrame:
    """The header and the rows below it, from the named sheet or the only one with a header."""
    found = {}
    for name, cells in read_sheets(str(path)).items():
        headers = cells[:_TITLE_LINES].map(plain_name).isin(list(known)).any(axis=1)
        if headers.any():
            found[name] = _cleaned(cells[headers.argmax() :])
    if not found:
        raise _no_header(path, known)
    if sheet not in found and len(found) > 1:
        raise InputError(
            f"{path} has tables in the sheets {few(found)}. Save one as a file of its own, or for "
            "the labels of a raster name it with `layer`."
        )
    table = found[sheet] if sheet in found else found.popitem()[1]
    return table.set_axis(table.index + 1)


def read_table(path: PathLike, known: Collection[str], sheet: str | None = None) -> pd.DataFrame:
    """The rows that are not blank, as text, indexed by line. The header has one of `known`."""
    if suffix_of(path) == ".gpkg":
        if not find_column(table := _cleaned(read_attributes(str(path))), known):
            raise _no_header(path, known)
        return table.set_axis(table.index + 1)
    is_workbook = suffix_of(path) in _WORKBOOKS
    table = _read_workbook(path, known, sheet) if is_workbook else _read_text(path, known)
    header = table.iloc[0]
    table = table.iloc[1:].set_axis(header.tolist(), axis=1).loc[:, header.to_numpy() != ""]
    if table.columns.has_duplicates:
        raise InputError(
            f"{path} has two columns named {table.columns[table.columns.duplicated()][0]}."
        )
    if not len(table):
        raise InputError(f"{path} has no rows below its header.")
    return table


def _as_text(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_risky = isinstance(value, str) and value.lstrip(" \n").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_risky else value


def write_csv(path: Location, parts: Iterable[Mapping[str, Iterable[object]]]) -> None:
    """Write a table from parts that each have some rows of every column. None is a blank."""
    with path.open("w", encoding="utf-8", newline="") as file:
        # Quoted text stays one cell where the spreadsheet splits at semicolons too.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for number, columns in enumerate(parts):
            if not number:
                is_plain = all(name.isidentifier() for name in columns)
                (csv.writer(file) if is_plain else writer).writerow(map(_as_text, columns))
            writer.writerows(map(_as_text, row) for row in zip(*columns.values(), strict=True))

"""The amounts of each feature, from the attributes that hold them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError, few
from qfl_dask.io.classes import NO_NUMBER
from qfl_dask.io.labels.class_fields import NEVER_CLASSES, Columns
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.tables import find_column, plain_name
from qfl_dask.kernels import Array

_USUAL_TITLES = "amount", "quantity", "value"
_NEVER_AMOUNTS = re.compile(r"(f|object|plot|point|ogcf)?id|shape(area|leng(th)?)|area|perimeter")
_IN_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}([.,][0-9]{3})+(\.[0-9]*)?"
_MOST_QUANTITIES = 64


class WantedAmount(NamedTuple):
    """Which of the labels' quantities to read."""

    number: int
    fractions: bool | None  # as for `open_amounts`


class HoldsClasses(InputError):
    """Labels that were read as amounts are classes. `grid` and `shape` are those of a raster."""

    def __init__(self, message: str, grid: Grid | None = None, shape: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.grid, self.shape = grid, shape


def marker_of(unlabelled: int | float | str | None) -> float:
    """The number that marks unknown amounts, or else NaN."""
    return float(pd.to_numeric(unlabelled, errors="coerce")) if unlabelled is not None else np.nan


def require_few(names: Sequence[str], source: str, what: str = "amounts", hint: str = "") -> None:
    """Refuse more quantities than one model maps."""
    if len(names) > _MOST_QUANTITIES:
        cause = f"{source} has {len(names):,} {what}; the limit is {_MOST_QUANTITIES}."
        raise InputError(f"{cause} {hint}".rstrip())


class _Parsed(NamedTuple):
    numbers: Array  # NaN where a cell holds none
    unread: pd.Series  # the cells that are neither a number nor blank


def _parsed(cells: pd.Series, unlabelled: int | float | str | None) -> _Parsed:
    texts = cells.astype(object).fillna("").astype(str).str.strip()
    is_blank = texts.str.upper().isin([*NO_NUMBER, str(unlabelled).upper()]).to_numpy()
    plain = texts.str.rstrip("% ") if texts[~is_blank].str.endswith("%").all() else texts
    # Commas are decimal if one cannot part thousands. A point that could is then left unread.
    has_comma = plain.str.contains(",")
    if not plain[has_comma].str.fullmatch(_IN_THOUSANDS).all():
        is_unclear = plain.str.fullmatch(_IN_THOUSANDS) & ~has_comma
        plain = plain.mask(is_unclear, "?").str.replace(",", ".")
    numbers = pd.to_numeric(plain, errors="coerce").to_numpy(float)
    is_known = ~is_blank & (numbers != marker_of(unlabelled))
    return _Parsed(np.where(is_known, numbers, np.nan), texts[is_known & ~np.isfinite(numbers)])


def _likely_titles(columns: Columns, source: str) -> list[str]:
    """The column with a usual name; or the only one of numbers; or those that sum to a whole."""
    if usual := find_column(columns, _USUAL_TITLES):
        return [usual]
    parsed = {title: _parsed(cells, None) for title, cells in columns.items()}
    numbers = {
        title: column.numbers
        for title, column in parsed.items()
        if plain_name(title) not in NEVER_CLASSES
        and not _NEVER_AMOUNTS.fullmatch(plain_name(title))
        and np.isfinite(column.numbers).sum() > len(column.unread)
    }
    if not numbers and any(len(column.unread) for column in parsed.values()):
        raise HoldsClasses(f"{source} has no column of numbers, only {few(columns, 30)}.")
    if not numbers:
        raise InputError(f"{source} has no column that could hold an amount. Name it with `field`.")
    table = np.column_stack(list(numbers.values()))
    table = table[np.isfinite(table).all(axis=1)]
    from qfl_dask.kernels.amounts import Bounds  # late, as it imports numba

    if len(numbers) == 1 or (len(table) and Bounds.of(table).whole):
        return list(numbers)
    raise InputError(
        f"{source} has numbers in {few(numbers, 30)}. Name the column that holds the amount "
        "with `field`, or several with commas between them."
    )


def _named_titles(columns: Columns, source: str, field: str | Sequence[str]) -> list[str]:
    if isinstance(field, str):
        field = [field] if field in columns else [name.strip() for name in field.split(",")]
    titles = {name: find_column(columns, (name, plain_name(name))) for name in field}
    if missing := [name for name, title in titles.items() if title is None]:
        raise InputError(
            f"{source} has the columns {few(columns, 30)}, and no {missing[0]}. Name the one that "
            "holds the amount with `field`."
        )
    return list(dict.fromkeys(map(str, titles.values())))


class FeatureAmounts(NamedTuple):
    amounts: Array  # NaN where a feature has none
    quantities: list[str]  # the names of all, and not only of this one


def feature_amounts(
    columns: Columns,
    source: str,
    field: str | Sequence[str] | None,
    unlabelled: int | float | str | None,
    wanted: WantedAmount,
) -> FeatureAmounts:
    """One quantity of each feature. A feature that lacks any of the quantities has none."""
    if wanted.fractions:
        raise HoldsClasses(f"{source} holds classes.")
    if field is None:
        titles = _likely_titles(columns, source)
    else:
        titles = _named_titles(columns, source, field)
    table = []
    for title in titles:
        numbers, unread = _parsed(columns[title], unlabelled)
        is_coded = re.search("class|code", plain_name(title)) and not np.any(numbers % 1 > 0)
        is_text = (~unread.str.match(r"[+-]?[.,]?[0-9]")).sum() > np.isfinite(numbers).sum()
        if len(titles) == 1 and (is_text or (is_coded and wanted.fractions is None)):
            raise HoldsClasses(f"'{title}' of {source} holds classes, not amounts.")
        if len(unread):
            raise InputError(
                f"{source} has {unread.iloc[0]!r} for {title}. Write plain numbers, with one "
                "decimal mark and no unit or thousands separator, or leave the cell empty."
            )
        table.append(numbers)
    require_few(titles, source)
    amounts = np.where(np.isfinite(table).all(axis=0), table[wanted.number % len(table)], np.nan)
    return FeatureAmounts(amounts, titles)

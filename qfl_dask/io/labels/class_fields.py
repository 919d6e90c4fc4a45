"""The class of each feature, from the attributes that hold its code, its name and its colour."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qfl_dask.errors import MAX_CLASSES, InputError
from qfl_dask.io.classes import NO_CLASS, NO_NUMBER, spelling_key, typed_classes
from qfl_dask.io.colours import COLOUR_COLUMNS, parse_colour
from qfl_dask.io.labels.layers import AMOUNTS_HINT, UNLABELLED, ClassList
from qfl_dask.io.tables import CLASS_COLUMNS, class_column, find_column, plain_name
from qfl_dask.kernels import Array

Columns = Mapping[str, pd.Series]

_ABOUT_CLASSES = re.compile("class|code|name|label|categ|type|cover|crop|legend")
NEVER_CLASSES = ("row", "col", "why", "note", "sample", "system:index", *COLOUR_COLUMNS)
_DECIMAL = r"^([+-]?[0-9]+)(?:[.,]([0-9]+))?$"
_FEW_DECIMAL_CODES, _LEAST_TO_PAIR = 20, 6
_FIRST_ROWS = 1000  # which rule out most columns as companions


class FeatureClasses(NamedTuple):
    numbers: Array  # int64, and UNLABELLED where a feature has no class
    listed: ClassList


def _is_text(classes: Array) -> bool:
    return any(isinstance(x, str) and x != NO_CLASS for x in pd.unique(classes))


def _plain(cells: pd.Series) -> Array:
    """Any column as classes, even one of lists."""
    return typed_classes(cells.astype(str).where(cells.notna()))


def _pairs(classes: Array, others: Array) -> dict[object, object] | None:
    """The other column's value for each class, if each class has one, and one of its own."""
    known = (classes != NO_CLASS) & (others != NO_CLASS)
    pairs = set(zip(classes[known], others[known], strict=True))
    n_classes = len(set(classes) - {NO_CLASS})
    is_paired = len(pairs) == len(dict(pairs)) == len({x for _, x in pairs}) == n_classes
    return dict(pairs) if is_paired and pairs else None


def _companions(columns: Columns, column: str, classes: Array) -> dict[str, dict[object, object]]:
    """The columns that could give names to these codes, or codes to these names; best first.

    One whose title says nothing of classes must pair with them in too many rows for chance.
    """
    counts = pd.Series(classes[classes != NO_CLASS]).value_counts()
    is_beyond_chance = len(counts) > 1 and counts.sum() >= max(2 * len(counts), _LEAST_TO_PAIR)
    titles = [x for x in columns if x != column and plain_name(x) not in NEVER_CLASSES]
    likely = [x for x in titles if _ABOUT_CLASSES.search(plain_name(x))]
    found = {}
    for title in dict.fromkeys(likely + titles if is_beyond_chance else likely):
        cells = columns[title]
        if cells.dtype.kind in "bM" or len(set(_plain(cells[:_FIRST_ROWS]))) > len(counts) + 1:
            continue
        others = _plain(cells)
        is_amount = cells.dtype.kind == "f" and _is_text(others)
        is_other_kind = _is_text(others) != _is_text(classes) and not is_amount
        if is_other_kind and (pairs := _pairs(classes, others)):
            found[title] = pairs
    return found


def _refuse_amounts(texts: pd.Series, source: str) -> None:
    """Refuse a column of decimals, unless they look like codes such as 1.1, 1.2 and 2.1."""
    texts = texts[~texts.str.upper().isin(NO_NUMBER)]
    parts = texts.drop_duplicates().str.extract(_DECIMAL)
    if parts[0].isna().any() or not (decimals := parts[1].fillna("").str.rstrip("0")).any():
        return
    is_many = len(parts) > max(_FEW_DECIMAL_CODES, len(texts) // 2)
    is_share = pd.to_numeric(texts.str.replace(",", ".")).max() <= 1
    # Codes count from 1 within each whole number, and measurements seldom repeat.
    firsts = pd.to_numeric(decimals[decimals != ""]).groupby(parts[0]).min()
    is_scattered = len(parts) > max(len(texts) // 2, 4) and firsts.median() > 2
    if is_many or is_share or is_scattered or decimals.str.len().max() > 4:
        raise InputError(
            f"'{texts.name}' of {source} holds amounts, not classes. {AMOUNTS_HINT} For classes, "
            "name another column with `field`."
        )


def _typed(cells: pd.Series, source: str) -> Array:
    """The classes in a column. Decimals are codes such as 1.2, unless they look like amounts."""
    if cells.dtype.kind != "f":
        _refuse_amounts(cells.dropna().astype(str), source)
    if cells.dtype.kind != "f" or not (known := cells.dropna()).mod(1).any():
        return typed_classes(cells)
    texts = known.astype(str)  # the shortest that tells a float32 too
    _refuse_amounts(texts, source)
    return typed_classes(texts.str.removesuffix(".0").reindex(cells.index))


def _class_column(columns: Columns, field: str | None, source: str, default: str | None) -> str:
    if field is None and not find_column(columns, CLASS_COLUMNS):
        if default in columns:
            return str(default)
        titles = [x for x in columns if plain_name(x) not in NEVER_CLASSES]
        titles = [x for x in titles if columns[x].notna().any()] or titles
        if len(titles) == 1:
            return titles[0]
        for title in titles if len(titles) == 2 else ():  # a code beside its name
            if _companions(columns, title, _plain(columns[title])):
                return title
    return class_column(columns, field, source)


def _require_legend_in(chosen: set[str], columns: Columns, keys: set[str], source: str) -> None:
    """Refuse to score a map by one field when another has the map's class names."""
    named = [
        title
        for title, cells in columns.items()
        if cells.dtype.kind == "O" and not keys.isdisjoint(map(spelling_key, set(map(str, cells))))
    ]
    if named and chosen.isdisjoint(named):
        raise InputError(
            f"{source} has the field {min(chosen)}, but the map's class names are in {named[0]}. "
            "Name the one that holds the true class with `field`."
        )


def _colours(columns: Columns, numbers: Array) -> dict[int, str]:
    """Each class's colour, if a column gives it one and not all classes the same."""
    if not (column := find_column(columns, COLOUR_COLUMNS)):
        return {}
    cells = pd.DataFrame({"class": numbers, "text": columns[column].to_numpy()}).dropna()
    commonest = cells[(cells["class"] != UNLABELLED) & (cells["text"] != "")].value_counts().index
    colours = {int(k): x for k, text in commonest[::-1] if (x := parse_colour(str(text)))}
    return colours if len(set(colours.values())) > 1 else {}


def _codes(names: list[str], companion: Mapping[object, Any]) -> list[int] | None:
    """The user's own numbers for these names: from another column, or as in 0101."""
    if companion:
        return [companion[name] for name in names]
    if all(re.fullmatch("[0-9]{1,9}", name) for name in names):
        return list(map(int, names)) if len(set(map(int, names))) == len(names) else None
    return None


def feature_classes(
    columns: Columns,
    source: str,
    field: str | None,
    unlabelled: int | str | None,
    legend: Collection[str],
    default: str | None = None,
) -> FeatureClasses:
    """Each feature's class number, with any names and colours. Text alone is numbered from 1.

    `legend` has the class names of any map that is being scored. `default` is the column to take
    where none is named, and none has a usual name.
    """
    column = _class_column(columns, field, source, default)
    classes, keys = _typed(columns[column], source), set(map(spelling_key, legend))
    indices, distinct = pd.factorize(classes)
    blanks = {NO_CLASS} if unlabelled is None else {NO_CLASS, spelling_key(str(unlabelled))}
    present = sorted(x for x in distinct if spelling_key(str(x)) not in blanks)
    if len(present) > MAX_CLASSES:
        raise InputError(f"{source} has {len(present):,} classes; the limit is {MAX_CLASSES:,}.")
    companions, is_text = _companions(columns, column, classes), _is_text(classes)
    if keys and not is_text:  # names that the map lacks would hide that its numbers are these
        companions = {
            title: pairs
            for title, pairs in companions.items()
            if not keys.isdisjoint(spelling_key(str(x)) for x in pairs.values())
        }
    if keys and field is None:
        _require_legend_in({column, *list(companions)[:1]}, columns, keys, source)
    companion = next(iter(companions.values()), {})
    codes = _codes(present, companion) if is_text and present else None
    given = codes or (list(range(1, len(present) + 1)) if is_text else present)
    number_of = dict(zip(present, given, strict=True))
    numbers = np.array([number_of.get(x, UNLABELLED) for x in distinct], np.int64)[indices]
    if is_text:
        names = {number: name for name, number in number_of.items()}
    else:
        names = {code: str(companion[code]) for code in present if companion}
    listed = ClassList(names, _colours(columns, numbers), is_text or not present, bool(codes))
    return FeatureClasses(numbers, listed)

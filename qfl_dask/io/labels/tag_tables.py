"""Several tags an image, as tables give them: in yes-or-no columns, lists or repeated rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError, few
from qfl_dask.io.classes import NO_CLASS, NO_NUMBER, as_typed
from qfl_dask.jobs.notices import notify
from qfl_dask.kernels import Array

SEPARATOR = ";"
TAG_COLUMNS = ("tags", "tag", "labels", "classes")

_YES, _NO, _BLANK, _NEITHER = 1, 0, -1, -2
_ANSWERS = (
    dict.fromkeys(["yes", "y", "true", "t", "x", "✓", "✔"], _YES)
    | dict.fromkeys(map(str.casefold, NO_NUMBER), _BLANK)
    | dict.fromkeys(["no", "n", "false", "f", "-"], _NO)
)


@dataclass(frozen=True, slots=True)
class ImageTags:
    """The label of an image that may have several tags, or none."""

    own: tuple[Any, ...]
    among: tuple[Any, ...]  # all the tags that the labels ask about, in their order

    def __str__(self) -> str:
        return SEPARATOR.join(map(str, self.own))


class YesOrNo(NamedTuple):
    """A table's columns of tags."""

    names: list[Any]
    has_tag: Array  # bool (rows, tags)
    is_labelled: Array  # bool (rows,): whether any of the row's cells is filled in


def _answer(cell: object) -> int:
    if (text := as_typed(cell).casefold()) in _ANSWERS:
        return _ANSWERS[text]
    with suppress(ValueError, KeyError):
        return {1.0: _YES, 0.0: _NO, -1.0: _NO}[float(text.replace(",", "."))]
    return _NEITHER


def _answers(cells: Any) -> Array:
    codes, distinct = pd.factorize(np.asarray(cells, object))
    return np.asarray(np.array([*map(_answer, distinct), _BLANK], np.int8)[codes])


def _all_answers(table: pd.DataFrame) -> Array:
    return np.array([_answers(x) for _, x in table.items()], np.int8).reshape(table.shape[::-1]).T


def are_tag_columns(table: pd.DataFrame) -> Array:
    """Which columns hold yes or no, if two or more do and they are at least half; else none."""
    answers = _all_answers(table)
    is_tag = np.sum(answers >= _NO, axis=0) >= 4 * np.sum(answers == _NEITHER, axis=0)
    is_filled = np.any(answers != _BLANK, axis=0)
    is_tag &= is_filled | ~np.any(answers == _NO)  # where a blank is a no, a column may be blank
    return np.asarray(is_tag & (np.sum(is_tag & is_filled) >= max(2, is_filled.sum() / 2)))


def yes_or_no_columns(table: pd.DataFrame, source: str) -> YesOrNo | None:
    """The tags in a table's yes-or-no columns, or None if it is not such a table.

    A blank cell is a no, unless the table has cells that say no.
    """
    if not (is_tag := are_tag_columns(table)).any():
        return None
    if not is_tag.all():
        notify(
            f"{source} has yes-or-no columns, which are read as tags. Left out, as they are not "
            f"yes or no: {few(list(map(str, table.columns[~is_tag])), 10)}. If one of those holds "
            "the class, name it with `field`."
        )
    table = table.loc[:, is_tag]
    answers = _all_answers(table)
    is_labelled = np.any(answers != _BLANK, axis=1)
    is_unclear = answers == _NEITHER
    if np.any(answers == _NO):
        is_unclear |= (answers == _BLANK) & is_labelled[:, None]
    if is_unclear.any():
        row, column = np.argwhere(is_unclear)[0]
        raise InputError(
            f"Row {table.index[row]} of {source} has '{table.iat[row, column]}' for the tag "
            f"{table.columns[column]}. Give yes or no, as 1 or 0, or leave the whole row blank."
        )
    return YesOrNo(table.columns.tolist(), answers == _YES, is_labelled)


def as_labels(tags: Sequence[Any], among: Sequence[Any]) -> Array:
    """`ImageTags` for each collection of tags, and NO_CLASS for each None. Equal ones are one."""
    among, labels = tuple(among), np.full(len(tags), NO_CLASS, object)
    order, made = {name: i for i, name in enumerate(among)}, dict[frozenset[Any], ImageTags]()
    for row, own in enumerate(tags):
        if own is not None:
            if (key := frozenset(own)) not in made:
                made[key] = ImageTags(tuple(sorted(key, key=order.__getitem__)), among)
            labels[row] = made[key]
    return labels


def as_matrix(labels: Array, among: Sequence[Any]) -> Array:
    """bool (images, tags), from each image's `ImageTags`."""
    codes, distinct = pd.factorize(labels)
    rows = [np.isin(np.array(among, object), np.array(tags.own, object)) for tags in distinct]
    return np.asarray(np.array(rows, bool).reshape(-1, len(among))[codes])

"""A legend: the code, name and colour that each of a model's classes gets in a map."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.classes import UNCLASSIFIED, as_typed, map_of, spelling_key
from qfl_dask.io.colours import COLOUR_COLUMNS, parse_colour
from qfl_dask.io.tables import find_column, read_table
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike, is_path

_COLUMNS = {
    "class": ("class",),
    "code": ("code", "value", "newcode"),
    "name": ("name", "label", "newname"),
    "colour": COLOUR_COLUMNS,
}


class _Row(NamedTuple):
    of: str  # the model's class, by name or number
    code: int | None
    name: str
    colour: str


def _checked_row(cells: Sequence[str], place: str) -> _Row:
    of, code, name, colour = cells
    if not of:
        raise InputError(f"{place} names no class of the model under 'class'.")
    number = pd.to_numeric(code.replace(",", "."), errors="coerce")
    if code and not (abs(number) < 2**31 - 1 and number % 1 == 0):
        raise InputError(f"{place} has the code {code!r}. Write a whole number.")
    if colour and not parse_colour(colour):
        raise InputError(f"{place} has the colour {colour!r}. Write one like #1f7a33, or green.")
    if name.casefold() == UNCLASSIFIED:
        raise InputError(f"{place} has the name {name}, which maps keep for doubt. Choose another.")
    return _Row(of, int(number) if code else None, name, parse_colour(colour) or "")


def _merged_scores(probabilities: Array, *novelty: Array, targets: Array) -> Array:
    """The sum of each target's probabilities, and then any novelty."""
    scores = np.zeros((targets.max() + 1 + len(novelty), *probabilities.shape[1:]), np.float32)
    for plane, target in zip(probabilities, targets, strict=True):
        scores[target] += plane
    np.minimum(scores, 1, out=scores)
    if novelty:
        scores[-1] = novelty[0]
    return scores


def _votes(classes: Array, ids: Array, nodata: int) -> Array:
    return np.where(classes == nodata, np.nan, classes == ids[:, None, None]).astype(np.float32)


def _lazy_scores(result: xr.Dataset, targets: Array) -> da.Array:
    """The planes that `map_of` takes, where class i of a result counts for class `targets[i]`."""
    mapped, meta = result["map"], np.empty((0, 0, 0), np.float32)
    if "probability" in result:
        probabilities = result["probability"].data.rechunk({0: -1})
    else:
        vote = partial(_votes, ids=np.array(mapped.attrs["classes"]), nodata=mapped.attrs["nodata"])
        chunks = (len(targets),), *mapped.data.chunks
        probabilities = mapped.data.map_blocks(vote, new_axis=0, chunks=chunks, meta=meta)
    novelty = [result["novelty"].data] if "novelty" in result else []
    chunks = (int(targets.max()) + 1 + len(novelty),), *probabilities.chunks[1:]
    merge = partial(_merged_scores, targets=targets)
    scores: da.Array = da.map_blocks(merge, probabilities, *novelty, chunks=chunks, meta=meta)
    return scores


@dataclass(frozen=True)
class Legend:
    """The rows of a table with the column `class`, and any of `code`, `name` and `colour`."""

    source: str
    rows: tuple[_Row, ...]

    @classmethod
    def read(cls, table: "PathLike | pd.DataFrame") -> Self:
        if is_path(table):
            source, cells = str(table), read_table(str(table), ["class"])
        else:
            source, cells = "The legend", pd.DataFrame(table).reset_index(drop=True)
            cells.index += 1
        columns = [find_column(cells, names) for names in _COLUMNS.values()]
        if not columns[0] or not any(columns[1:]):
            raise InputError(f"{source} needs the column class, and code, name or colour.")
        texts = cells.astype(object).fillna("").map(as_typed)
        rows = (
            _checked_row([row[x] if x else "" for x in columns], f"{source}, at line {line},")
            for line, row in texts.iterrows()
        )
        return cls(source, tuple(rows))

    def _rows_by_class(self, ids: list[int], names: dict[int, str]) -> dict[int, _Row]:
        known = {str(x): x for x in ids} | {spelling_key(names[x]): x for x in ids if x in names}
        if unknown := [row.of for row in self.rows if spelling_key(row.of) not in known]:
            raise InputError(
                f"{self.source} has the class {few(unknown)}, which the model does not know. Its "
                f"classes are {few((names.get(x, x) for x in ids), 30)}."
            )
        rows: dict[int, _Row] = {}
        for row in self.rows:
            if rows.setdefault(known[spelling_key(row.of)], row) != row:
                raise InputError(f"{self.source} has two rows for the class {row.of}.")
        return rows

    def _codes(self, ids: list[int], names: dict[int, str], rows: dict[int, _Row]) -> list[int]:
        """The new code of each class. Only a shared code or name in the table merges classes."""
        blank = _Row("", None, "", "")
        keys = {x: spelling_key(rows.get(x, blank).name or names.get(x, str(x))) for x in ids}
        codes = {x: row.code for x, row in rows.items() if row.code is not None}
        by_name: dict[str, int] = {}
        for number, code in codes.items():
            if by_name.setdefault(keys[number], code) != code:
                raise InputError(f"{self.source} gives two codes the name {keys[number]}.")
        given = set(codes.values())
        for number in (x for x in ids if x not in codes):
            if keys[number] not in by_name and number in given:
                raise InputError(
                    f"{self.source} gives away the code {number}, which the class "
                    f"{names.get(number, number)} has. Give that class a code too."
                )
            codes[number] = by_name.setdefault(keys[number], number)
        return [codes[number] for number in ids]

    def _one(self, what: str, code: int, values: Sequence[str]) -> str:
        distinct = {spelling_key(x): x for x in reversed(values) if x}
        if len(distinct) > 1:
            raise InputError(
                f"{self.source} gives the code {code} several {what}: {few(distinct.values())}."
            )
        return next(iter(distinct.values()), "")

    def _names_and_colours(
        self, attrs: Mapping[Any, Any], rows: dict[int, _Row], codes: list[int]
    ) -> tuple[dict[int, str], dict[int, str]]:
        """Those of each new code: from the table, or else from the map's classes that it has."""
        old_names, old_colours = (attrs.get(x, {}) for x in ("class_names", "class_colours"))
        members = defaultdict(list)
        for number, code in zip(attrs["classes"], codes, strict=True):
            members[code].append(number)
        names, colours = {}, {}
        for code, merged in sorted(members.items()):
            listed = [rows[x] for x in merged if x in rows]
            inherited = " or ".join(old_names[x] for x in merged if x in old_names)
            if name := self._one("names", code, [x.name for x in listed]) or inherited:
                names[code] = name
            colour = self._one("colours", code, [x.colour for x in listed])
            if colour := colour or old_colours.get(merged[0]):
                colours[code] = colour
        return names, colours

    def applied(
        self, result: xr.Dataset, min_confidence: float | None = None, max_novelty: float = 1
    ) -> xr.Dataset:
        """What `classify` gave, in this legend. The probabilities of merged classes add up."""
        mapped = result["map"]
        ids, old_names = mapped.attrs["classes"], mapped.attrs.get("class_names", {})
        rows = self._rows_by_class(ids, old_names)
        codes = self._codes(ids, old_names, rows)
        names, colours = self._names_and_colours(mapped.attrs, rows, codes)
        new_ids, targets = np.unique(codes, return_inverse=True)
        scores = _lazy_scores(result, targets)
        coords: dict[Any, Any] = {**mapped.coords.variables, "class": new_ids}
        recoded = map_of(scores, coords, names, min_confidence, max_novelty, colours)
        changes = [[x, old_names.get(x, ""), code] for x, code in zip(ids, codes, strict=True)]
        recoded["map"].attrs["recoding"] = json.dumps(changes)  # for `assess`
        return recoded[list(result.data_vars)]

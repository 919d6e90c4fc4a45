"""Matching the classes of some labels to those of a map, by name or by number."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.classes import has_class_names, spelling_key
from qfl_dask.io.legends import Legend
from qfl_dask.io.outputs.geotiff import RECODING
from qfl_dask.kernels import Array
from qfl_dask.maps.class_maps import ClassMap

_OWN_NUMBERS = 2**62  # from here on, for the labels' classes that a map lacks


def _has_codes(labels: xr.DataArray) -> bool:
    """Whether the numbers of a layer's classes are the user's, and not only those of names."""
    return not labels.attrs.get("numbered_by_name") or bool(labels.attrs.get("has_codes"))


def in_map_numbers(
    classes: Array, labels: xr.DataArray, names: dict[int, str], source: str
) -> Array:
    """The labels' `classes` as the map numbers them: by name if both have names, else as they are.

    A name that the map lacks is added to `names`, with a number of its own.
    """
    theirs, has_names = labels.attrs.get("class_names", {}), has_class_names(names)
    if not (_has_codes(labels) or has_names):
        raise InputError(
            f"{labels.encoding['source']} names its classes, but {source} only numbers "
            "them. Give `field` a column of those numbers."
        )
    distinct, indices = np.unique(classes, return_inverse=True)
    if not has_names or theirs.keys().isdisjoint(distinct.tolist()):
        return classes
    numbers = {str(x): x for x in names} | {spelling_key(name): x for x, name in names.items()}
    if numbers.keys().isdisjoint(map(spelling_key, theirs.values())):
        raise InputError(
            f"{source} has the classes {few(names.values())}, but the labels have "
            f"{few(theirs.values())}."
        )

    def number_of(name: str) -> int:
        number = numbers.setdefault(spelling_key(name), max(_OWN_NUMBERS, *names) + 1)
        names.setdefault(number, name)
        return number

    matched = [number_of(theirs[x]) if x in theirs else x for x in distinct.tolist()]
    return np.array(matched)[indices]


def _through_legend(
    classes: Array, labels: xr.DataArray, names: dict[int, str], source: str, legend: Legend | None
) -> Array:
    """As `in_map_numbers`, but classes that a legend lists first get its code or its name."""
    if legend is None:
        return in_map_numbers(classes, labels, names, source)
    theirs, rows = labels.attrs.get("class_names", {}), {spelling_key(x.of): x for x in legend.rows}
    by_name = {spelling_key(name): code for code, name in names.items()}
    distinct, indices = np.unique(classes, return_inverse=True)
    numbers, is_listed = distinct.copy(), np.zeros(len(distinct), bool)
    for index, number in enumerate(distinct.tolist()):
        row = rows.get(spelling_key(theirs.get(number, "")))
        row = row or (rows.get(str(number)) if _has_codes(labels) else None)
        if row and (row.code is not None or row.name):
            if (code := by_name.get(spelling_key(row.name), row.code)) is None:
                raise InputError(
                    f"{source} has no class {row.name}. Is {legend.source} its legend?"
                )
            numbers[index], is_listed[index] = code, True
    if not is_listed.all():
        numbers[~is_listed] = in_map_numbers(distinct[~is_listed], labels, names, source)
    return np.asarray(numbers[indices])


def _recorded_legend(mapped: ClassMap) -> Legend | None:
    """The legend that a map was made with, if it has a record of one."""
    changes = json.loads(mapped.raster.attrs.get(RECODING, "[]"))
    rows = [(str(old), str(code)) for *known_as, code in changes for old in known_as if old != ""]
    return Legend.read(pd.DataFrame(rows, columns=["class", "code"])) if rows else None


class Matched(NamedTuple):
    """Some labels' classes, as a map numbers them."""

    classes: Array
    names: dict[int, str]  # the map's, and those of any classes that only the labels have
    is_recoded: bool  # by the legend that the map has a record of


def matched(
    answers: pd.DataFrame,
    labels: xr.DataArray,
    mapped: ClassMap,
    names: dict[int, str],
    legend: Legend | None,
) -> Matched:
    """The `truth` of some labels in the map's numbers. Each row has its `answer` and `count`.

    If the map was made with a legend, they may be in that or in the model's own classes. Unless
    `legend` says which, they are read in the way that agrees more with the map.
    """
    classes, given, counts = (answers[name].to_numpy() for name in ("truth", "answer", "count"))

    def read_with(table: Legend | None) -> Matched:
        known = dict(names)
        numbers = _through_legend(classes, labels, known, mapped.source, table)
        return Matched(numbers, known, table is not legend)

    if legend or not (recorded := _recorded_legend(mapped)):
        return read_with(legend)
    readings = []
    for table in None, recorded:
        with suppress(InputError):
            readings.append(read_with(table))
    return max(readings or [read_with(None)], key=lambda x: counts[x.classes == given].sum())


def shared_names(maps: Sequence[ClassMap]) -> dict[int, str]:
    """The names of the classes of maps that are assessed together, which must agree."""
    names: dict[int, str] = {}
    for mapped in maps:
        if mapped.areas.unit != maps[0].areas.unit:
            raise InputError(f"Only one of {maps[0].source} and {mapped.source} has a CRS.")
        known = {code: spelling_key(name) for code, name in names.items()}
        taken = set(known.values())
        for code, name in mapped.names.items():
            key = spelling_key(name)
            if known[code] != key if code in known else key in taken:
                raise InputError(
                    f"{mapped.source} gives {name} the code {code}, unlike the maps before it. "
                    "Maps that are assessed together need one legend."
                )
        names |= mapped.names
    return names

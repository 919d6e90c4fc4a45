"""Matching the classes of some labels to those of a map, by name or by number."""

import json
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.classes import UNCLASSIFIED, has_class_names, spelling_key
from qfl_dask.io.legends import Legend
from qfl_dask.io.outputs.geotiff import RECODING
from qfl_dask.kernels import Array
from qfl_dask.maps.class_maps import ClassMap

_OWN_NUMBERS = 2**62  # from here on, for the labels' classes that a map lacks

# A table for the labels; or whether to use the one that the map records; or None to find that out.
Recoding: TypeAlias = Legend | bool | None


def _has_codes(labels: xr.DataArray) -> bool:
    """Whether the numbers of a layer's classes are the user's, and not only those of names."""
    return not labels.attrs.get("numbered_by_name") or bool(labels.attrs.get("has_codes"))


def in_map_numbers(
    classes: Array,
    labels: xr.DataArray,
    names: dict[int, str],
    source: str,
    codes: dict[int, int] | None = None,
) -> Array:
    """The labels' `classes` as the map numbers them: by name if both have names, else as they are.

    `codes` settles some of them. A name that the map lacks is added to `names`, with a new number.
    """
    theirs, has_names = labels.attrs.get("class_names", {}), has_class_names(names)
    distinct, indices = np.unique(classes, return_inverse=True)
    codes = codes or {}
    others = [x for x in distinct.tolist() if x not in codes]
    if others and not (_has_codes(labels) or has_names):
        raise InputError(
            f"{labels.encoding['source']} names its classes, but {source} only numbers "
            "them. Give `field` a column of those numbers."
        )
    named = [x for x in others if has_names and x in theirs]
    numbers = {str(x): x for x in names} | {spelling_key(name): x for x, name in names.items()}
    if named and not codes and numbers.keys().isdisjoint(map(spelling_key, theirs.values())):
        raise InputError(
            f"{source} has the classes {few(names.values())}, but the labels have "
            f"{few(theirs.values())}."
        )

    def number_of(name: str) -> int:
        number = numbers.setdefault(spelling_key(name), max(_OWN_NUMBERS, *names) + 1)
        names.setdefault(number, name)
        return number

    codes = codes | {x: number_of(theirs[x]) for x in named}
    return np.array([codes.get(x, x) for x in distinct.tolist()], np.int64)[indices]


def _legend_codes(
    classes: Array, labels: xr.DataArray, names: dict[int, str], source: str, legend: Legend
) -> dict[int, int]:
    """The map's code for each of the labels' `classes` to which a legend gives a code or a name."""
    theirs, rows = labels.attrs.get("class_names", {}), {spelling_key(x.of): x for x in legend.rows}
    by_name = {spelling_key(name): code for code, name in names.items()}
    codes = {}
    for number in classes.tolist():
        row = rows.get(spelling_key(theirs.get(number, "")))
        row = row or (rows.get(str(number)) if _has_codes(labels) else None)
        if row and (row.code is not None or row.name):
            if (code := by_name.get(spelling_key(row.name), row.code)) is None:
                raise InputError(
                    f"{source} has no class {row.name}. Is {legend.source} its legend?"
                )
            codes[number] = code
    return codes


def _readings(
    classes: Array, labels: xr.DataArray, mapped: ClassMap
) -> tuple[dict[int, int], dict[int, int]]:
    """The map's code for each of the labels' `classes` that its model has, and that it has itself.

    A class is known by its name. Its number counts only where there are no names to compare.
    """
    changes, theirs = json.loads(mapped.raster.attrs[RECODING]), labels.attrs.get("class_names", {})
    old_names = {spelling_key(name): code for _, name, code in changes if name}
    new_names = {spelling_key(x): code for code, x in mapped.names.items() if x != UNCLASSIFIED}
    old_numbers, new_numbers = {old: code for old, _, code in changes}, {x: x for *_, x in changes}
    of_model, of_map = dict[int, int](), dict[int, int]()
    sides = (of_model, old_names, old_numbers), (of_map, new_names, new_numbers)
    for number in classes.tolist():
        key = spelling_key(theirs.get(number, ""))
        is_numbered = _has_codes(labels) and key not in old_names and key not in new_names
        for found, names, numbers in sides:
            if key in names:
                found[number] = names[key]
            elif is_numbered and number in numbers and not (key and names):
                found[number] = numbers[number]
    return of_model, of_map


def _recorded_codes(
    classes: Array, labels: xr.DataArray, mapped: ClassMap, recode: bool | None
) -> dict[int, int]:
    """The map's codes for the labels' `classes`, if those are its model's and it recoded them.

    Only names and numbers decide that. To ask which reading fits the map would flatter it.
    """
    if RECODING not in mapped.raster.attrs:
        if recode:
            raise InputError(f"{mapped.source} records no legend. Give its table as `legend`.")
        return {}
    of_model, of_map = _readings(classes, labels, mapped)
    if recode is None:
        recode = bool(of_model.keys() - of_map.keys())
        clashes = [x for x, code in of_model.items() if of_map.get(x, code) != code]
        if clashes and recode == bool(of_map.keys() - of_model.keys()):
            names = labels.attrs.get("class_names", {})
            raise InputError(
                f"{mapped.source} was made with a legend that changes the meaning of the class "
                f"{few(names.get(x, x) for x in clashes)}. Give `recode=True` if "
                f"{labels.encoding['source']} has the model's classes, or `recode=False` if it has "
                "the map's."
            )
    return of_model if recode else {}


def recoded(
    classes: Array, labels: xr.DataArray, mapped: ClassMap, names: dict[int, str], how: Recoding
) -> dict[int, int]:
    """The map's code for each of the labels' distinct `classes` that a legend applies to."""
    if isinstance(how, Legend):
        return _legend_codes(classes, labels, names, mapped.source, how)
    return {} if how is False else _recorded_codes(classes, labels, mapped, how)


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

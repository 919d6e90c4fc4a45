"""One set of class numbers, names and colours for layers from several sources."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.classes import spelling_key
from qfl_dask.io.labels.layers import REACHED, ClassList, blocks_to_read, pixelwise
from qfl_dask.kernels import Array


def _coded_names(layers: Sequence[xr.DataArray]) -> dict[int, str]:
    """The names in layers whose classes are their numbers. They must agree."""
    names: dict[int, str] = {}
    for layer in layers:
        for number, name in ClassList.of(layer).names.items():
            if name and spelling_key(names.setdefault(number, name)) != spelling_key(name):
                raise InputError(
                    f"Class {number} is {name} in {layer.encoding['source']}, but {names[number]} "
                    "before. Give each class one code."
                )
    return names


def _numbers_by_key(
    coded: Sequence[xr.DataArray], named: Sequence[xr.DataArray], names: dict[int, str]
) -> dict[str, int]:
    """The number of each name, by its `spelling_key`. New names are added to `names`.

    A name takes the code that any layer gives it. The others follow, in sorted order, as the
    first layer that has each spells it.
    """
    taken = {*names, *(x for layer in coded for x in layer.attrs.get("classes", ()))}
    numbers = {spelling_key(names[x]): x for x in sorted(names, reverse=True)}
    lists = list(map(ClassList.of, named))
    earliest = {spelling_key(x): x for listed in lists[::-1] for x in listed.names.values()}
    spellings = {spelling_key(name): name for name in sorted(earliest.values())}
    for listed in lists:
        for code, name in listed.names.items() if listed.has_codes else ():
            key = spelling_key(name)
            is_free = code not in taken or (coded and code not in names)
            if key not in numbers and is_free:
                numbers[key], names[code] = code, spellings[key]
                taken.add(code)
    numbers = {str(code): code for code in taken} | numbers  # a code may be typed among names
    new = [key for key in spellings if key not in numbers]
    for layer in (x for x in coded if new and not x.attrs.get("class_names")):
        # Its numbers could stand for the new names, or be among those that they would get.
        if len(new) == len(spellings) or "classes" not in layer.attrs:
            text = next(x for x in named if x.attrs.get("class_names")).encoding["source"]
            raise InputError(
                f"{text} names its classes, but {layer.encoding['source']} numbers them. Use one "
                "kind, or give one file a field of codes beside its field of names."
            )
    for number, key in enumerate(new, max([0, *taken]) + 1):
        numbers[key], names[number] = number, spellings[key]
    return numbers


def _replaced(values: Array, old: Array, new: Array) -> Array:
    at = np.searchsorted(old, values).clip(max=len(old) - 1)
    return np.where(old[at] == values, new[at], values)


def _renumbered(layer: xr.DataArray, changes: dict[int, int], listed: ClassList) -> xr.DataArray:
    result = layer.copy(deep=False)
    if changes := {old: new for old, new in sorted(changes.items()) if old != new}:
        change = partial(_replaced, old=np.array(list(changes)), new=np.array([*changes.values()]))
        result.data = layer.data.map_blocks(pixelwise, change, meta=layer.data._meta)
        if layer.data.name in layer.encoding.get(REACHED, {}):
            result.encoding[REACHED] = {result.data.name: blocks_to_read(layer)}
        if "classes" in layer.attrs:
            result.attrs["classes"] = sorted({changes.get(x, x) for x in layer.attrs["classes"]})
        if (points := layer.attrs.get("points")) is not None:
            result.attrs["points"] = np.column_stack([points[:, :2], change(points[:, 2])])
    own = ClassList.of(layer).attrs
    result.attrs = {k: x for k, x in result.attrs.items() if k not in own} | listed.attrs
    return result


def in_one_legend(
    layers: Sequence[xr.DataArray], merge_namesakes: bool = False
) -> list[xr.DataArray]:
    """The layers with one number, name and colour for each class.

    With `merge_namesakes`, codes that have one name become the lowest of them.
    """
    coded = [layer for layer in layers if not layer.attrs.get("numbered_by_name")]
    named = [layer for layer in layers if layer.attrs.get("numbered_by_name")]
    names, colours = _coded_names(coded), dict[int, str]()
    numbers, lists = _numbers_by_key(coded, named, names), list(map(ClassList.of, layers))
    changes = []
    for listed in lists:
        own = listed.names if listed.by_name or merge_namesakes else {}
        changes.append({k: numbers[spelling_key(name)] for k, name in own.items() if name})
        colours = {changes[-1].get(k, k): x for k, x in listed.colours.items()} | colours
    common = ClassList(names, colours)
    if not coded:
        common = replace(common, by_name=True, has_codes=any(x.has_codes for x in lists))
    return [_renumbered(*pair, common) for pair in zip(layers, changes, strict=True)]

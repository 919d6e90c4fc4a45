"""Classes as people type them, and the numbers and names that a map gives them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError, require_positive
from qfl_dask.kernels import Array

NO_CLASS = ""
UNCLASSIFIED = "unclassified"

_WHOLE = re.compile(r"([+-]?\d{1,15})(?:[.,]0{1,2})?")
_CONTROLS = re.compile("[\x00-\x1f]")
_NO_NUMBER = ("", "NA", "N/A", "#N/A", "NAN", "NULL", "NONE", "-")
_LONGEST_CODE = 2  # in a code this short, such as Ap, the case may mean something


def _as_typed(cell: object) -> str:
    if isinstance(cell, Real | np.bool_) and float(cell) % 1 == 0:
        return str(int(float(cell)))
    return " ".join(unicodedata.normalize("NFC", _CONTROLS.sub(" ", str(cell))).split())


def spelling_key(name: str) -> str:
    return name.casefold() if len(name) > _LONGEST_CODE else name


def typed_classes(cells: Any) -> Array:
    """Whole numbers if all are, else text; NO_CLASS where empty.

    Names that differ in case or spacing alone are one class, under its commonest spelling.
    """
    codes, distinct = pd.factorize(np.asarray(cells, object))
    texts: list[Any] = [_as_typed(cell) for cell in distinct]
    numbers = [_WHOLE.fullmatch(text) for text in texts]
    if any(numbers) and all(
        n or x.upper() in _NO_NUMBER for n, x in zip(numbers, texts, strict=True)
    ):
        values = [int(number[1]) if number else NO_CLASS for number in numbers]
    else:
        uses: Counter[str] = Counter()
        for text, count in zip(texts, np.bincount(codes[codes >= 0]).tolist(), strict=True):
            uses[text] += count
        usual = {spelling_key(x): x for x in sorted(uses, key=lambda x: (uses[x], x))}
        values = [usual[spelling_key(text)] for text in texts]
    return np.asarray(np.array([*values, NO_CLASS], object)[codes])


def require_min_confidence(value: float | None, names: Any) -> None:
    if value is None:
        return
    require_positive("min_confidence", value)
    if value > 1:
        raise InputError(f"`min_confidence` must be from 0 to 1, not {value:g}.")
    if UNCLASSIFIED in [str(name).casefold() for name in names]:
        raise InputError(f"The model has a class named {UNCLASSIFIED}, so doubt could not be told.")


def _encoding(ids: Array, n_spare: int) -> tuple[np.dtype, list[int]]:
    """The smallest dtype for the classes and spare values: 0 unless it is a class, then the top."""
    for name in "uint8", "uint16", "int16", "int32", "int64":
        limits = np.iinfo(name)
        spare = [x for x in (0, limits.max, limits.max - 1) if x not in ids]
        if limits.min <= ids.min() and ids.max() < limits.max and len(spare) >= n_spare:
            break
    return np.dtype(name), spare[:n_spare]


def _choose(probabilities: Array, ids: Array, spare: list[int], least: float | None) -> Array:
    confidence = probabilities.max(axis=0)
    chosen: Array = ids[(probabilities == confidence).argmax(axis=0)]
    if least is not None:
        chosen[confidence < np.float32(least)] = spare[1]
    chosen[np.isnan(confidence)] = spare[0]
    return chosen


def map_of(
    probabilities: xr.DataArray, names: Mapping[int, str], min_confidence: float | None
) -> xr.Dataset:
    """`map`, `confidence` and `probability`, from lazy float32 (class, y, x) with NaN at nodata."""
    require_min_confidence(min_confidence, names.values())
    ids = probabilities["class"].values
    dtype, spare = _encoding(ids, 1 if min_confidence is None else 2)
    attrs: dict[str, Any] = {"nodata": spare[0], "classes": ids.tolist()}
    if min_confidence is not None:
        attrs[UNCLASSIFIED], names = spare[1], {**names, spare[1]: UNCLASSIFIED}
    if names:
        attrs["class_names"] = dict(names)
    choose = partial(_choose, ids=ids.astype(dtype), spare=spare, least=min_confidence)
    planes = {
        "map": probabilities.data.map_blocks(choose, drop_axis=0, meta=np.empty((0, 0), dtype)),
        "confidence": probabilities.data.map_blocks(
            np.max, 0, drop_axis=0, meta=np.empty((0, 0), "f4")
        ),
    }
    result = xr.Dataset(
        {k: (("y", "x"), v) for k, v in planes.items()} | {"probability": probabilities}
    )
    result["map"].attrs = attrs
    return result

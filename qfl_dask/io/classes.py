"""Classes as people type them, and the numbers and names that a map gives them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError, require_positive
from qfl_dask.kernels import Array

NO_CLASS = ""
UNCLASSIFIED = "unclassified"

_WHOLE = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,14}))(?:[.,]0{1,2})?")
_CONTROLS = re.compile("[\x00-\x1f]")
NO_NUMBER = ("", "NA", "N/A", "#N/A", "NAN", "NULL", "NONE", "-")
_LONGEST_CODE = 2  # in a code this short, such as Ap, the case may mean something


def as_typed(cell: object) -> str:
    """A cell as tidy text. A whole number has no decimals."""
    if isinstance(cell, Real | np.bool_) and float(cell) % 1 == 0:
        return str(int(cell))  # type: ignore[arg-type]
    return " ".join(unicodedata.normalize("NFC", _CONTROLS.sub(" ", str(cell))).split())


def spelling_key(name: str) -> str:
    """What spellings of one class share: case, Unicode form and a final full stop do not count."""
    name = " ".join(unicodedata.normalize("NFKC", name).split())
    name = name.removesuffix(".").rstrip() or name
    return unicodedata.normalize("NFKC", name.casefold()) if len(name) > _LONGEST_CODE else name


def one_spelling(names: Any) -> Array:
    """Text in which names that have one `spelling_key` are all in its commonest spelling."""
    codes, distinct = pd.factorize(np.asarray(names, object))
    texts, uses = [unicodedata.normalize("NFC", name) for name in distinct], Counter[str]()
    for text, count in zip(texts, np.bincount(codes).tolist(), strict=True):
        uses[text] += count
    usual = {spelling_key(x): x for x in sorted(uses, key=lambda x: (uses[x], -len(x), x))}
    return np.asarray(np.array([usual[spelling_key(text)] for text in texts], object)[codes])


def typed_classes(cells: Any) -> Array:
    """Whole numbers if all are, else text in `one_spelling`; NO_CLASS where empty.

    A code with a leading zero is text.
    """
    codes, distinct = pd.factorize(np.asarray(cells, object))
    texts = [*map(as_typed, distinct), NO_CLASS]
    numbers = [_WHOLE.fullmatch(text) for text in texts]
    if any(numbers) and all(
        n or x.upper() in NO_NUMBER for n, x in zip(numbers, texts, strict=True)
    ):
        values = [int(number[1]) if number else NO_CLASS for number in numbers]
        return np.asarray(np.array(values, object)[codes])
    return one_spelling(np.array(texts, object)[codes])


def has_class_names(names: dict[int, str]) -> bool:
    """Whether a map names its classes. One that only numbers them still names `unclassified`."""
    return bool(set(names.values()) - {UNCLASSIFIED})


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


def _confidence(scores: Array, n_classes: int, max_novelty: float) -> Array:
    confidence: Array = scores[:n_classes].max(axis=0)
    if len(scores) > n_classes:
        confidence[scores[-1] > max_novelty] = 0
    return confidence


def _choose(
    scores: Array, ids: Array, spare: list[int], least: float | None, max_novelty: float
) -> Array:
    probabilities = scores[: len(ids)]
    confidence = probabilities.max(axis=0)
    chosen: Array = ids[(probabilities == confidence).argmax(axis=0)]
    if least is not None:
        chosen[confidence < np.float32(least)] = spare[1]
    if len(scores) > len(ids) and max_novelty < np.inf:
        chosen[scores[-1] > max_novelty] = spare[1]
    chosen[np.isnan(confidence)] = spare[0]
    return chosen


def map_of(
    scores: da.Array,
    coords: Mapping[Any, Any],
    names: Mapping[int, str],
    min_confidence: float | None,
    max_novelty: float = np.inf,
    colours: Mapping[int, str] | None = None,
) -> xr.Dataset:
    """`map`, `confidence` and `probability`, and `novelty` if the scores have it.

    `scores` is lazy float32 (plane, y, x) with NaN at nodata: the probability of each class in
    `coords["class"]`, and perhaps then the novelty. `colours` are like "#1f7a33".
    """
    require_min_confidence(min_confidence, names.values())
    ids = np.asarray(coords["class"])
    has_novelty = len(scores) > len(ids)
    may_decline = min_confidence is not None or (has_novelty and max_novelty < np.inf)
    dtype, spare = _encoding(ids, 2 if may_decline else 1)
    attrs: dict[str, Any] = {"nodata": spare[0], "classes": ids.tolist()}
    if may_decline:
        is_taken = UNCLASSIFIED in [name.casefold() for name in names.values()]
        name = "unlike the labels" if is_taken else UNCLASSIFIED
        attrs[UNCLASSIFIED], names = spare[1], {**names, spare[1]: name}
    if names:
        attrs["class_names"] = dict(names)
    if colours:
        attrs["class_colours"] = dict(colours)

    def plane(function: Callable[[Array], Array], dtype: Any) -> tuple[Any, da.Array]:
        return ("y", "x"), scores.map_blocks(function, drop_axis=0, meta=np.empty((0, 0), dtype))

    choose = partial(
        _choose, ids=ids.astype(dtype), spare=spare, least=min_confidence, max_novelty=max_novelty
    )
    confidence = partial(_confidence, n_classes=len(ids), max_novelty=max_novelty)
    probabilities = scores
    layers = {
        "map": plane(choose, dtype),
        "confidence": plane(confidence, "f4"),
    }
    if has_novelty:
        layers["novelty"] = plane(partial(np.take, indices=-1, axis=0), "f4")
        chunks = (len(ids),), *scores.chunks[1:]
        take = partial(np.delete, obj=-1, axis=0)
        probabilities = scores.map_blocks(take, chunks=chunks, meta=np.empty((0, 0, 0), "f4"))
    result = xr.Dataset(layers | {"probability": (("class", "y", "x"), probabilities)}, coords)
    result["map"].attrs = attrs
    return result

"""The labels of images, from any form that they are given in, as one array."""

from collections.abc import Set
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.io.images.listing import FILE_COLUMNS
from qfl_dask.io.labels.image_tables import is_label_table, labels_from_frame, labels_from_table
from qfl_dask.io.labels.tag_tables import as_labels, yes_or_no_columns
from qfl_dask.io.tables import find_column
from qfl_dask.kernels import Array
from qfl_dask.locations import as_paths, is_path

_COLLECTIONS = Set, list, tuple, np.ndarray


def _are_tables(given: object) -> bool:
    """Whether this is a file of labels or a list of them, and not a list of classes."""
    if not isinstance(given, list | tuple) or not given:
        return is_path(given)
    return all(is_path(x) and is_label_table(x) for x in given)


def _from_columns(frame: pd.DataFrame) -> Array:
    if (found := yes_or_no_columns(frame, "the labels")) is None:
        raise InputError(
            f"Labels of the shape {frame.shape} must be (image, tag), with two or more columns "
            "that hold 1 or 0. Or give one class for each image."
        )
    names = np.array(found.names, object)
    each = zip(found.has_tag, found.is_labelled, strict=True)
    return as_labels(
        [names[row] if is_labelled else None for row, is_labelled in each], found.names
    )


def _from_collections(given: Any) -> Array:
    tags = [own if isinstance(own, _COLLECTIONS) else [own] for own in given]
    is_blank = [len(own) == 1 and any(pd.isna(x) or x == NO_CLASS for x in own) for own in tags]
    kept: list[Any] = [None if blank else own for own, blank in zip(tags, is_blank, strict=True)]
    names = set().union(*(own for own in kept if own is not None))
    return as_labels(kept, sorted(names, key=lambda name: (isinstance(name, str), name)))


def _is_matrix(given: Any) -> bool:
    """Whether the rows are equally long and hold yes or no, as opposed to naming tags."""
    if not all(isinstance(row, list | tuple | np.ndarray) for row in given):
        return False
    is_even = len({len(row) for row in given}) == 1
    return is_even and all(pd.isna(x) or x in (0, 1) for row in given for x in row)


def image_labels(given: Any, files: Array, field: str | None = None) -> Array:
    """Each image's class, `ImageTags` or NO_CLASS.

    Tables, and a DataFrame that has files in a column or as its index, are matched to `files`.
    Anything else goes by position: classes, collections of tags, or (image, tag) of yes or no.
    """
    if _are_tables(given):
        return labels_from_table(as_paths(given), files, field)
    if isinstance(given, xr.DataArray) and given.ndim == 2:
        given = given.T if given.dims[1] == "image" else given
        given = pd.DataFrame(given.values, columns=given[given.dims[1]].values)
    if isinstance(given, pd.DataFrame):
        if find_column(map(str, given), FILE_COLUMNS):
            return labels_from_frame(given, files, field)
        if given.index.inferred_type == "string":
            return labels_from_frame(given.reset_index(names="file"), files, field)
        return _from_columns(given)
    values = given.values if isinstance(given, xr.DataArray | pd.Series) else given
    may_nest = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype("O")
    if getattr(values, "ndim", 1) == 2:
        return _from_columns(pd.DataFrame(np.asanyarray(values)))
    if may_nest and any(issubclass(kind, _COLLECTIONS) for kind in set(map(type, values))):
        if _is_matrix(values):
            return _from_columns(pd.DataFrame(list(values)))
        return _from_collections(values)
    return np.asarray(np.ma.filled(np.ma.asarray(values, object), NO_CLASS))

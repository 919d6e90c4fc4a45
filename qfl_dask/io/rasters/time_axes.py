"""Arrays that have an axis of time: which axis that is, its dates, and the array on each date."""

import operator
import re
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from qfl_dask.errors import InputError
from qfl_dask.io.dates import as_dates
from qfl_dask.io.rasters.reshaping import without_pixels
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.windows import block_edges
from qfl_dask.kernels import Array

TIME_NAMES = re.compile("t|(valid_|date_?)?times?|dates?|timestamps?|solar_day", re.IGNORECASE)

Dated = xr.DataArray | xr.Dataset


class IsSeries(InputError):
    """A source has several dates where one raster is being opened. `open_raster` takes it up."""

    array: Dated

    @classmethod
    def of(cls, array: Dated, source: str) -> "IsSeries":
        error = cls(f"{source} is a time series, and a raster of one date is needed here.")
        error.array = array
        return error


def _holds_dates(coordinate: xr.Variable) -> bool:
    is_encoded = " since " in str(coordinate.attrs.get("units", ""))
    return coordinate.dtype.kind == "M" or is_encoded


def _date_coordinate(array: Dated, dim: Hashable) -> xr.Variable | None:
    coords = array.coords.variables
    own = coords.get(dim)
    if own is not None and _holds_dates(own):
        return own
    if not TIME_NAMES.fullmatch(str(dim)):  # bands that were stacked by hand keep their dates
        return None
    others = (x for x in coords.values() if x.dims == (dim,) and _holds_dates(x))
    return next(others, own if own is not None and own.dtype.kind in "OUST" else None)


def time_dim(array: xr.DataArray) -> Hashable | None:
    """The dimension of a series' dates. Of three dimensions, one without dates holds bands."""
    has_four = sum(length > 1 for length in array.shape) > 3
    for dim in (dim for dim in array.dims if array.sizes[dim] > 1 and array.ndim > 2):
        is_named = TIME_NAMES.fullmatch(str(dim))
        if _date_coordinate(array, dim) is not None or (has_four and is_named):
            return dim
    return None


def has_time(array: Any) -> bool:
    """Whether this is an xarray object with a dimension of dates, in any of its variables."""
    variables = array.values() if isinstance(array, xr.Dataset) else [array]
    return any(isinstance(x, xr.DataArray) and time_dim(x) is not None for x in variables)


def dates_along(array: Dated, dim: Hashable, source: str) -> Array:
    """The day of each step along a dimension, or `NO_DATE`."""
    if (coordinate := _date_coordinate(array, dim)) is None:
        if dim not in array.coords or not (array[dim] >= 10**6).all():  # as 20210503 is
            raise InputError(
                f"{source} has no dates along its dimension {dim}. Give it a coordinate of dates, "
                "or list them with `dates`."
            )
        coordinate = array[dim].variable
    try:
        days = xr.decode_cf(xr.Dataset({"days": ("date", coordinate.values, coordinate.attrs)}))
    except (ValueError, OverflowError, ImportError):
        units = coordinate.attrs.get("units")
        raise InputError(f"{source} counts time in {units!r}. List its `dates`.") from None
    return as_dates(days["days"].values, source)


def _date_task(name: str, axis: int, chunk: int, offset: int, *index: int) -> Task:
    block = TaskRef((name, *index[:axis], chunk, *index[axis:]))
    return Task(None, operator.getitem, block, (*[slice(None)] * axis, offset))


def _array_at(array: xr.DataArray, dim: Hashable, number: int) -> xr.DataArray:
    if dim not in array.dims or array.chunks is None:
        return array.isel({dim: number}, drop=True, missing_dims="ignore")
    # Dask's own indexing would make a task for every chunk, once for each date.
    data, axis = array.data, array.dims.index(dim)
    edges = block_edges(data.chunks[axis])
    chunk = int(np.searchsorted(edges, number, "right")) - 1
    chunks = data.chunks[:axis] + data.chunks[axis + 1 :]
    task = partial(_date_task, data.name, axis, chunk, number - edges[chunk])
    blocks = Blocks(f"date-{tokenize(data.name, number)}", tuple(map(len, chunks)), task, [data])
    layout = without_pixels(array).isel({dim: number}, drop=True)
    return layout.copy(deep=False, data=blocks.as_array(chunks, data.dtype))


def on_each_date(array: Dated, dim: Hashable) -> list[Any]:
    """The lazy array or dataset at each step along a dimension."""
    array = array.drop_vars([name for name, x in array.coords.items() if dim in x.dims])
    numbers = range(array.sizes[dim])
    if isinstance(array, xr.DataArray):
        return [_array_at(array, dim, number) for number in numbers]
    return [
        xr.Dataset({k: _array_at(x, dim, number) for k, x in array.items()}, attrs=array.attrs)
        for number in numbers
    ]

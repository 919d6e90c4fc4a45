"""A variable of a NetCDF file or a zarr store as a lazy array, in chunks that suit its own."""

import math
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.io.rasters.array_files import DIMS, Stored, Wanted
from qfl_dask.io.rasters.conventions import axis_names
from qfl_dask.io.rasters.lazy_files import chunk_shape, lazy_array, small_chunks
from qfl_dask.io.rasters.time_axes import has_time, time_dim
from qfl_dask.io.rasters.values import with_cf_nodata
from qfl_dask.kernels import Array
from qfl_dask.kernels.tables import round_up

# For xarray. Nodata, scales and dates are decoded later, by the same rules for every format.
DECODING: dict[str, Any] = {"decode_coords": "all", "decode_times": False, "mask_and_scale": False}

_SERIES_CHUNK_BYTES = 16 << 20


def _with_lazy_data(array: xr.DataArray, data: Any) -> xr.DataArray:
    array = array.drop_vars([name for name, x in array.coords.items() if x.ndim > 1])
    loaded = array.coords.to_dataset().load().coords
    return with_cf_nodata(array.copy(deep=False, data=data).assign_coords(loaded))


def _series_chunks(source: str, wanted: Wanted, array: xr.DataArray, block: Any) -> list[int]:
    """Whole blocks of the file. Where those are small, a chunk has several dates."""
    time, least = time_dim(array), dict(zip(array.dims, block, strict=True))
    axes = axis_names(array.isel({time: 0}), source, wanted)
    shape, cube_block = (
        [next((sizes[dim] for dim in axes if axes[dim] == axis), 1) for axis in DIMS]
        for sizes in (array.sizes, least)
    )
    with small_chunks():
        of_date = chunk_shape(source, shape, cube_block, array.dtype.itemsize)
    n_dates = max(_SERIES_CHUNK_BYTES // (math.prod(of_date) * array.dtype.itemsize), 1)
    sizes = {dim: of_date[DIMS.index(axis)] for dim, axis in axes.items()}
    sizes[time] = round_up(n_dates, least[time])
    return [sizes.get(dim, 1) for dim in array.dims]


def lazy_variable(
    source: str, wanted: Wanted, array: xr.DataArray, read: Any, *identity: object
) -> xr.DataArray:
    """The array with values that `read` gives chunk by chunk, and one marker of nodata."""
    block = array.encoding.get("chunksizes") or array.encoding.get("chunks") or (1,) * array.ndim
    if wanted.ndim == 3 and has_time(array):
        chunks = tuple(_series_chunks(source, wanted, array, block))
        data = lazy_array(source, read, array.shape, array.dtype, chunks, *identity)
        return _with_lazy_data(array, data)
    axes = axis_names(array, source, wanted)
    kept = [dim in axes for dim in array.dims]
    array = array.squeeze([dim for dim in array.dims if dim not in axes], drop=True)
    block = tuple(length for length, is_kept in zip(block, kept, strict=True) if is_kept)
    stored = Stored(partial(_read_squeezed, read, kept), array.shape, array.dtype, block)
    lazy = stored.lazy(source, tuple(axes[dim] for dim in array.dims), *identity)
    array = _with_lazy_data(array, lazy.data)
    if array.dtype == lazy.dtype:
        array.encoding = array.encoding | lazy.encoding
    return array


def _read_squeezed(read: Any, kept: list[bool], where: tuple[slice, ...]) -> Array:
    spans = iter(where)
    return np.asarray(read(tuple(next(spans) if is_kept else 0 for is_kept in kept)))

"""Zarr stores that other programs wrote."""

from functools import partial

import numpy as np
import xarray as xr

from qfl_dask.io.rasters.array_files import Wanted
from qfl_dask.io.rasters.datasets import cube_of, open_zarr_dataset
from qfl_dask.io.rasters.stored_variables import lazy_variable
from qfl_dask.io.stores import read_chunk
from qfl_dask.io.zarr_access import dimension_names
from qfl_dask.locations import Location, absolute, stamp


def open_foreign_zarr(path: Location, wanted: Wanted) -> xr.DataArray:
    """The lazy cube in a zarr group or a bare zarr array."""
    source, version, node = absolute(str(path)), stamp(path), open_zarr_dataset(path)

    def make_lazy(name: str, array: xr.DataArray) -> xr.DataArray:
        read = partial(read_chunk, source, array.variable)
        return lazy_variable(source, wanted, array, read, version, name)

    if isinstance(node, xr.Dataset):
        # A store lists its arrays in whatever order they arrive.
        ordered = node.drop_vars(list(node)).assign({x: node[x] for x in sorted(node, key=str)})
        return cube_of(ordered, source, wanted, make_lazy)
    dims = dimension_names(node) or wanted.dims(source, node.shape)
    array = xr.DataArray(np.broadcast_to(np.zeros((), node.dtype), node.shape), dims=dims)
    array.attrs, array.encoding = dict(node.attrs), {"chunks": node.chunks}
    return lazy_variable(source, wanted, array, partial(read_chunk, source, node), version)

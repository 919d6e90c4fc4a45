"""One file or array as lazy (band, y, x): which reader it needs, and what to say if none fits."""

from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, ReadError
from qfl_dask.io.downloads import local_copy
from qfl_dask.io.rasters import envi, products, values
from qfl_dask.io.rasters.array_files import DIMS, Wanted, open_matlab, open_npy, with_reader
from qfl_dask.io.rasters.conventions import with_usual_names
from qfl_dask.io.rasters.datasets import cube_of
from qfl_dask.io.rasters.gdal_rasters import open_gdal_raster
from qfl_dask.io.rasters.lazy_files import require_within_limits
from qfl_dask.io.rasters.netcdf import CLASSIC_SIGNATURE, open_netcdf
from qfl_dask.io.rasters.products import ProductFile
from qfl_dask.io.rasters.reshaping import with_band_axis
from qfl_dask.io.rasters.time_axes import IsSeries, has_time
from qfl_dask.io.rasters.zarr_stores import open_foreign_zarr
from qfl_dask.io.stores import is_zarr, read_record, read_variable, store_type_of
from qfl_dask.io.tables import is_table
from qfl_dask.io.unreadable import HDF4_SIGNATURE
from qfl_dask.io.vector_files import holds_vectors
from qfl_dask.jobs.tiling import TILE_SIZE
from qfl_dask.locations import Location, absolute, existing, is_path, is_url, locate, suffix_of
from qfl_dask.signatures import shown

# The variable that holds the raster, in each type of store that has one.
VARIABLES: dict[Any, str] = {"cube": "cube", "map": "map", "pixel features": "features"}

UNNAMED = "The cube"  # the source of an array that came from no file

CONTAINER_SUFFIXES = (".mat", ".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".he5", ".hdf", ".h4", ".hdf4")


def _open_with_gdal(file: ProductFile) -> xr.DataArray:
    try:
        cube = open_gdal_raster(file.path, file.member)
    except ReadError:
        if not is_url(file.path) and holds_vectors(file.path):
            raise InputError(f"{file} holds vectors, and a raster is needed here.") from None
        raise
    return products.as_delivered(cube, file)


def _open_container(path: str, wanted: Wanted) -> xr.DataArray:
    with local_copy(path).open("rb") as file:
        start = file.read(10)
    if start.startswith(HDF4_SIGNATURE):  # which some builds of GDAL read
        return open_gdal_raster(path)
    if start.startswith(CLASSIC_SIGNATURE):
        return open_netcdf(path, wanted)
    if suffix_of(path) == ".mat" and start != b"MATLAB 7.3" and b"HDF" not in start:
        return open_matlab(path, wanted)
    from qfl_dask.io.rasters.hdf5 import open_hdf5

    return open_hdf5(path, wanted, is_matlab=suffix_of(path) == ".mat")


def _read(location: Location, wanted: Wanted) -> xr.DataArray:
    path, suffix = absolute(str(location)), suffix_of(location)
    if store_type := store_type_of(location):
        array = read_variable(location, VARIABLES[read_record(location, *VARIABLES)["kind"]])
        if store_type == "map":
            array.encoding[values.IS_MAP] = True
        return array
    if is_zarr(location):
        return open_foreign_zarr(location, wanted)
    existing(location)
    if suffix in CONTAINER_SUFFIXES:
        return _open_container(path, wanted)
    if suffix == ".npy":
        return open_npy(path, wanted)
    if is_table(path):
        raise InputError(f"{location} holds a table, and a raster is needed here.")
    if suffix == ".hdr":
        path = absolute(str(envi.data_file(location)))
    if products.is_product(path) and len(files := products.product_files(path)) == 1:
        return _open_with_gdal(files[0])
    return _open_with_gdal(ProductFile(path))


def named(cube: xr.DataArray, name: str) -> xr.DataArray:
    """The cube with what messages call it in `encoding["source"]`."""
    cube = cube.copy(deep=False)
    cube.encoding["source"] = shown(name)
    return cube


def as_planes(source: Any, wanted: Wanted) -> xr.DataArray:
    """Open one file or array as it is stored, with any scale and nodata value as attributes."""
    if isinstance(source, ProductFile):
        name, array = str(source), _open_with_gdal(source)
    elif is_path(source):
        name, array = str(source), _read(locate(source), wanted)
    else:
        default = UNNAMED if wanted.ndim == 3 else "The label array"
        name, array = getattr(source, "encoding", {}).get("source", default), source
    if isinstance(array, xr.Dataset):
        array = cube_of(array, name, wanted)
    if wanted.ndim == 3 and has_time(array):
        raise IsSeries.of(array, name)
    if isinstance(array, np.ma.MaskedArray):
        filled = np.ma.filled(array.astype(np.result_type(array, np.float32)), np.nan)
        array = xr.DataArray(filled, dims=wanted.dims(name, array.shape, usual=True))
        array.encoding[values.STORED_DTYPE] = filled.dtype.name
    if not isinstance(array, xr.DataArray):
        array = array if isinstance(array, da.Array) else np.asarray(array)
        array = xr.DataArray(array, dims=wanted.dims(name, array.shape, usual=True))
    array = with_reader(with_usual_names(values.as_stored(array), name, wanted))
    cube = array if array.dims == DIMS else with_band_axis(array).transpose(*DIMS)
    cube.encoding = dict(array.encoding)
    if cube.dtype.kind not in "iufb" or not cube.size:
        raise InputError(f"{name} must hold real numbers, not {cube.dtype} {cube.shape}.")
    require_within_limits(name, *cube.shape)
    if cube.variable.chunks is None:
        chunked = cube.variable.chunk({"y": TILE_SIZE, "x": TILE_SIZE})
        cube = cube.copy(deep=False, data=chunked.data)
    elif not all(map(all, cube.data.chunks)):  # a strided slice can leave empty chunks
        cube = cube.chunk({dim: tuple(filter(None, x)) for dim, x in cube.chunksizes.items()})
    return named(cube, name)

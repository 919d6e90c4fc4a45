"""Cubes from any source, and the cube store."""

import os
from pathlib import Path
from typing import Any, Literal, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from qfl_dask.blocks.tiling import TILE_SIZE
from qfl_dask.errors import InputError, require_choice
from qfl_dask.io.images.opening import PathLike
from qfl_dask.io.images.stl10 import stl10_file
from qfl_dask.io.rasters.array_files import npy_shape, open_foreign_zarr, open_mat, open_npy
from qfl_dask.io.rasters.gdal_rasters import open_gdal_raster
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.stores import (
    is_zarr,
    kind_of,
    new_store,
    read_record,
    read_variable,
    write_variable,
)
from qfl_dask.kernels import Array

DIMS = ("band", "y", "x")
MAX_BANDS = 4096
_VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".csv")

Raster: TypeAlias = PathLike | xr.DataArray | da.Array | Array
BandAxis: TypeAlias = Literal["first", "last"]


def _band_axis(shape: tuple[int, ...], choice: BandAxis | None) -> int | None:
    """A bare array has its bands last, unless only its last two axes are equally long."""
    if len(shape) != 3:
        return None
    if choice is not None:
        require_choice("band_axis", choice, ("first", "last"))
    return 0 if choice == "first" or (not choice and shape[0] != shape[1] == shape[2]) else 2


def _read(path: Path, ndim: int, variable: str | None, band_axis: BandAxis | None) -> Any:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if kind_of(path):
        return read_variable(path, read_record(path, "cube", "map")["kind"])
    if is_zarr(path):
        return open_foreign_zarr(path, ndim, variable)
    if path.suffix.lower() == ".mat":
        return open_mat(path, ndim, variable)
    if path.suffix.lower() == ".npy":
        return open_npy(path, _band_axis(npy_shape(path), band_axis))
    if path.suffix.lower() in _VECTOR_SUFFIXES:
        raise InputError(f"{path} holds vectors, which qfl does not read. Rasterise it first.")
    if path.suffix.lower() == ".hdr":
        raise InputError(f"{path} is an ENVI header. Name the data file beside it.")
    return open_gdal_raster(path)


def _unpacked(cube: xr.DataArray) -> xr.DataArray:
    """Apply a scale and offset that are still attributes, as rioxarray leaves them by default."""
    attrs = dict(cube.attrs)
    scale = np.reshape(attrs.pop("scales", attrs.pop("scale_factor", 1)), (-1, 1, 1))
    offset = np.reshape(attrs.pop("offsets", attrs.pop("add_offset", 0)), (-1, 1, 1))
    if (scale == 1).all() and (offset == 0).all():
        return cube
    dtype = np.result_type(cube.dtype, np.float32)
    values = cube.data * scale.astype(dtype) + offset.astype(dtype)
    if (nodata := nodata_of(cube)) is not None:
        values = da.where(cube.data == nodata, np.nan, values)
        attrs = {name: x for name, x in attrs.items() if name != "_FillValue"} | {"nodata": np.nan}
    return xr.DataArray(values, cube.coords, cube.dims, cube.name, attrs)


def open_planes(
    source: Any, ndim: int, variable: str | None, band_axis: BandAxis | None
) -> xr.DataArray:
    """Lazy (band, y, x), with its origin in `encoding["source"]`."""
    if isinstance(source, str | os.PathLike):
        name, array = str(source), _read(Path(source).expanduser(), ndim, variable, band_axis)
    else:
        default = "The cube" if ndim == 3 else "The label array"
        name, array = getattr(source, "encoding", {}).get("source", default), source
    if isinstance(array, xr.Dataset):
        raise InputError(f"{name} is a Dataset. Choose one of {list(array)}, or use to_dataarray.")
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(np.result_type(array, np.float32)), np.nan)
    if not isinstance(array, xr.DataArray):
        array = array if isinstance(array, da.Array) else np.asarray(array)
        if array.ndim not in (2, 3):
            raise InputError(f"{name} must have two or three axes, not the shape {array.shape}.")
        axis = _band_axis(array.shape, band_axis)
        array = xr.DataArray(array, dims={None: DIMS[1:], 0: DIMS, 2: ("y", "x", "band")}[axis])
    others = [dim for dim in array.dims if dim not in DIMS[1:]]
    if array.ndim - len(others) != 2 or len(others) > 1:
        raise InputError(f"{name} must have the dimensions {DIMS}, not {array.dims}.")
    if others and others != ["band"]:
        array = array.assign_coords({f"_{others[0]}": array[others[0]]}).swap_dims(
            {others[0]: "band"}
        )
    cube: xr.DataArray = (array if others else array.expand_dims("band")).transpose(*DIMS)
    if cube.dtype.kind not in "iufb" or not cube.size:
        raise InputError(f"{name} must hold real numbers, not {cube.dtype} {cube.shape}.")
    if cube.variable.chunks is None:
        chunked = cube.variable.chunk({"y": TILE_SIZE, "x": TILE_SIZE})
        cube = cube.copy(deep=False, data=chunked.data)
    cube = _unpacked(cube.copy(deep=False))
    cube.encoding["source"] = name
    return cube


def is_raster(path: Path) -> bool:
    """As opposed to a collection of images."""
    if kind := kind_of(path):
        return kind in ("cube", "map")
    if is_zarr(path):
        node = zarr.open(path.absolute(), mode="r")
        arrays = [node] if isinstance(node, zarr.Array) else node.array_values()
        return all(array.ndim < 4 for array in arrays)
    return path.is_file() and not stl10_file(path)


def nodata_of(array: xr.DataArray) -> Any:
    """The value that marks nodata, if one is declared. NaN is nodata in any case."""
    decoded = np.nan if array.encoding.get("_FillValue") is not None else None
    return array.attrs.get("_FillValue", array.attrs.get("nodata", decoded))


def open_raster(
    source: Raster,
    *,
    variable: str | None = None,
    band_axis: BandAxis | None = None,
    nodata: float | None = None,
) -> xr.DataArray:
    """Open a GeoTIFF or other GDAL raster, zarr store, `.mat` or `.npy` as lazy (band, y, x).

    The CRS is at `.rio.crs`, and wavelengths are the coordinate `wavelength`, in nanometres.
    `variable` chooses among the arrays of a file. `band_axis` says where a bare array has its
    bands; by default they are last, unless only the last two axes are equally long. `nodata`
    is a fill value that the source does not declare.
    """
    cube = open_planes(source, 3, variable, band_axis)
    if nodata is not None:
        declared = nodata_of(cube)
        if declared is None or declared == nodata:
            cube.attrs["nodata"] = nodata
        else:
            cube = cube.copy(data=da.where(cube.data == nodata, declared, cube.data))
    if len(cube) > MAX_BANDS:
        raise InputError(
            f"{cube.encoding['source']} has {len(cube):,} bands, over the limit of {MAX_BANDS:,}. "
            "If its axes are in another order, set --band-axis."
        )
    return cube


def write_raster_store(
    array: xr.DataArray, kind: Literal["cube", "map"], path: Path, title: str
) -> None:
    """A zarr store with the CRS as a CF grid mapping."""
    attrs: dict[str, Any] = {}
    if (nodata := nodata_of(array)) is not None and not np.isnan(nodata):
        attrs["nodata"] = np.asarray(nodata).item()
    if grid := Grid.of(array):
        array = grid.attach(array)
        attrs["grid_mapping"] = array.rio.grid_mapping
    stored = xr.DataArray(array.data, array.coords, array.dims, kind, attrs)
    chunks = (*array.shape[:-2], *(min(length, TILE_SIZE) for length in array.shape[-2:]))
    with new_store(path, kind) as (group, _):
        write_variable(group, stored, chunks, title)

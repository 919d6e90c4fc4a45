"""Cubes and label rasters from any source, and the cube store."""

import os
from pathlib import Path
from typing import Any, Literal, TypeAlias

import dask.array as da
import numpy as np
import rioxarray  # noqa: F401 (registers the `rio` accessor)
import xarray as xr
import zarr

from qfl_dask.blocks.tiling import TILE_SIZE
from qfl_dask.errors import InputError, require_choice
from qfl_dask.io.array_files import npy_shape, open_foreign_zarr, open_mat, open_npy
from qfl_dask.io.gdal_rasters import open_gdal_raster
from qfl_dask.io.images import PathLike
from qfl_dask.io.stl10 import stl10_file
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
UNLABELLED = np.iinfo(np.int64).min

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
    return open_gdal_raster(path)


def _open(source: Any, ndim: int, variable: str | None, band_axis: BandAxis | None) -> xr.DataArray:
    """Lazy (band, y, x), with its origin in `encoding["source"]`."""
    if isinstance(source, str | os.PathLike):
        name, array = str(source), _read(Path(source).expanduser(), ndim, variable, band_axis)
    else:
        default = "The cube" if ndim == 3 else "The label array"
        name, array = getattr(source, "encoding", {}).get("source", default), source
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
    cube = cube.copy(deep=False)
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
    source: Raster, *, variable: str | None = None, band_axis: BandAxis | None = None
) -> xr.DataArray:
    """Open a GeoTIFF or other GDAL raster, zarr store, `.mat` or `.npy` as lazy (band, y, x).

    The CRS is at `.rio.crs`, and wavelengths are the coordinate `wavelength`, in nanometres.
    `variable` chooses among the arrays of a file. `band_axis` says where a bare array has its
    bands; by default they are last, unless only the last two axes are equally long.
    """
    cube = _open(source, 3, variable, band_axis)
    if len(cube) > MAX_BANDS:
        raise InputError(
            f"{cube.encoding['source']} has {len(cube):,} bands, over the limit of {MAX_BANDS:,}. "
            "If its axes are in another order, set --band-axis."
        )
    return cube


def _class_ids(block: Array, markers: list[float], source: str) -> Array:
    known = ~np.isin(block, markers) & ~np.isnan(block)
    values = block[known]
    if block.dtype.kind == "f" and not np.all(
        (np.abs(values) < 2**53) & (values == np.rint(values))
    ):
        raise InputError(f"{source} must hold whole class numbers. Is it the right file?")
    ids = np.full(block.shape, UNLABELLED)
    ids[known] = values
    return ids


def _require_same_grid(labels: xr.DataArray, cube: xr.DataArray) -> None:
    ours, theirs = labels.encoding["source"], cube.encoding["source"]
    if labels.shape[1:] != cube.shape[1:]:
        raise InputError(
            "{} has {}×{} pixels, but {} has {}×{} in {} bands. Put the labels on its grid, or "
            "set --band-axis if its axes are mistaken.".format(
                ours, *labels.shape[1:], theirs, *cube.shape[1:], len(cube)
            )
        )
    crs, other_crs = labels.rio.crs, cube.rio.crs
    if is_georeferenced(labels) and is_georeferenced(cube):
        shift = ~cube.rio.transform() @ labels.rio.transform()
        corners = np.array([(0, 0), (labels.shape[2], 0), (0, labels.shape[1])])
        moved = np.abs(np.array([shift @ tuple(corner) for corner in corners]) - corners).max()
        if moved > 0.25 or (crs and other_crs and crs != other_crs):
            raise InputError(
                f"{ours} covers {labels.rio.bounds()} in {crs}, but {theirs} covers "
                f"{cube.rio.bounds()} in {other_crs}. Put the labels on its grid."
            )


def is_georeferenced(array: xr.DataArray) -> bool:
    return array.rio.grid_mapping in array.coords


def open_labels(
    source: Raster,
    *,
    like: Raster | None = None,
    variable: str | None = None,
    unlabelled: int | None = None,
) -> xr.DataArray:
    """Open a raster or array of class numbers as lazy int64 (y, x), on the grid of `like`.

    Pixels that hold `unlabelled` have no class. By default that is the source's nodata value, or
    0 if it declares none. They come out as `attrs["nodata"]`, the lowest int64.
    """
    labels = _open(source, 2, variable, None)
    name = labels.encoding["source"]
    if len(labels) != 1:
        raise InputError(f"{name} has {len(labels)} bands, but labels are one band of classes.")
    if like is not None:
        _require_same_grid(labels, open_raster(like))
    declared = nodata_of(labels)
    markers = [x for x in (declared, unlabelled) if x is not None] or [0]
    plane = labels.isel(band=0, drop=True)
    ids = plane.data.map_blocks(_class_ids, markers, name, meta=np.empty((0, 0), np.int64))
    result = xr.DataArray(ids, plane.coords, plane.dims, "labels", {"nodata": UNLABELLED})
    result.encoding["source"] = name
    return result


def write_raster_store(
    array: xr.DataArray, kind: Literal["cube", "map"], path: Path, title: str
) -> None:
    """A zarr store with the CRS as a CF grid mapping."""
    attrs: dict[str, Any] = {}
    if (nodata := nodata_of(array)) is not None and not np.isnan(nodata):
        attrs["nodata"] = np.asarray(nodata).item()
    if is_georeferenced(array):
        attrs["grid_mapping"] = array.rio.grid_mapping
    stored = xr.DataArray(array.data, array.coords, array.dims, kind, attrs)
    chunks = (*array.shape[:-2], *(min(length, TILE_SIZE) for length in array.shape[-2:]))
    with new_store(path, kind) as (group, _):
        write_variable(group, stored, chunks, title)

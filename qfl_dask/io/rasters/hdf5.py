"""HDF5 files that xarray has no model for: MATLAB v7.3, NEON, EMIT, and bare arrays."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import h5py
import numpy as np
import xarray as xr
from affine import Affine
from rasterio.crs import CRS

from qfl_dask.errors import InputError
from qfl_dask.io.band_layouts import name_coordinate
from qfl_dask.io.downloads import local_copy
from qfl_dask.io.rasters.array_files import BANDS_LAST, Stored, Wanted, describe_bands, open_chosen
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.netcdf import open_netcdf
from qfl_dask.io.rasters.values import with_cf_nodata
from qfl_dask.io.unreadable import reading
from qfl_dask.kernels import Array
from qfl_dask.locations import file_stamp

_NEON_CUBE = "Reflectance/Reflectance_Data"
_EMIT_LOOKUP = ("location/glt_y", "location/glt_x")
_EMIT_FLAGS = (  # of version 1
    "Cloud flag", "Cirrus flag", "Water flag", "Spacecraft Flag", "Dilated Cloud Flag",
    "AOD550", "H2O (g cm-2)", "Aggregate Flag",
)  # fmt: skip


def _read(path: str, name: str, is_reversed: bool, where: tuple[slice, ...]) -> Array:
    with reading(path, OSError), h5py.File(local_copy(path)) as file:
        return np.asarray(file[name][where[::-1]].T if is_reversed else file[name][where])


def _arrays(path: str, file: Any, is_matlab: bool) -> dict[str, Stored]:
    """The file's arrays of numbers, by name. MATLAB's reversed axes are turned back."""
    arrays, way = {}, -1 if is_matlab else 1

    def add(name: str, node: Any) -> None:
        is_numeric = isinstance(node, h5py.Dataset) and node.dtype.kind in "iufb" and node.shape
        if is_numeric and name[0] != "#" and node.attrs.get("MATLAB_class") != b"char":
            reader = partial(_read, path, name, is_matlab)
            block = node.chunks and node.chunks[::way]
            arrays[name] = Stored(reader, node.shape[::way], node.dtype, block)

    file.visititems(add)
    return arrays


def _scalar(value: Any) -> Any:
    value = np.ravel(value)[0]
    return value.decode() if isinstance(value, bytes) else value


def _with_attributes(cube: xr.DataArray, node: Any) -> xr.DataArray:
    attrs = {
        name: value for name, value in node.attrs.items() if np.ravel(value).dtype.kind in "iuf"
    }
    if "Scale_Factor" in attrs:  # NEON's divides
        attrs["scale_factor"] = 1 / float(_scalar(attrs["Scale_Factor"]))
    return with_cf_nodata(cube.assign_attrs(attrs))


def _place_neon(cube: xr.DataArray, group: Any) -> xr.DataArray:
    windows = [group.attrs[key] for key in group.attrs if key.startswith("Band_Window_")]
    if windows and "wavelength" in cube.coords:  # where water vapour leaves no signal
        inside = [(cube.wavelength >= low) & (cube.wavelength <= high) for low, high in windows]
        cube.coords["good"] = ("band", ~np.any(inside, axis=0))
    system = group["Metadata/Coordinate_System"]
    info = _scalar(system["Map_Info"][()]).split(",")
    column, row, x, y, dx, dy = map(float, info[1:7])
    angle = float(info[-1].rpartition("=")[2]) if "units" not in info[-1] and len(info) > 11 else 0
    transform = Affine.translation(x, y) @ Affine.rotation(angle) @ Affine.scale(dx, -dy)
    crs = CRS.from_epsg(int(_scalar(system["EPSG Code"][()])))
    corner = Affine.translation(1 - column, 1 - row)
    return Grid(crs, transform @ corner, cube.sizes["y"], cube.sizes["x"]).attach(cube)


def _read_through_lookup(
    swath: Stored, lookup: tuple[Stored, ...], fill: float, where: tuple[slice, ...]
) -> Array:
    """Read a swath onto the map. The lookup has each pixel's row and column from 1, or 0."""
    rows, columns = (table.read(where[:2]).astype(np.int64) - 1 for table in lookup)
    covered = (rows >= 0) & (columns >= 0) & (rows < swath.shape[0]) & (columns < swath.shape[1])
    block = np.full((*rows.shape, where[2].stop - where[2].start), fill, swath.dtype)
    if covered.any():
        rows, columns = rows[covered], columns[covered]
        box = (slice(indices.min(), indices.max() + 1) for indices in (rows, columns))
        block[covered] = swath.read((*box, where[2]))[rows - rows.min(), columns - columns.min()]
    return block


def _open_emit(path: str, file: Any, arrays: dict[str, Stored], wanted: Wanted) -> xr.DataArray:
    if wanted.variable is None and "mask" in arrays:  # and not its flags for each wavelength
        wanted = replace(wanted, variable="mask")
    name = wanted.choose(path, {k: v.shape for k, v in arrays.items() if len(v.shape) == 3})
    swath, lookup = arrays[name], tuple(arrays[table] for table in _EMIT_LOOKUP)
    fill = float(_scalar(file[name].attrs.get("_FillValue", -9999)))
    reader = partial(_read_through_lookup, swath, lookup, fill)
    mapped = Stored(reader, (*lookup[0].shape, swath.shape[2]), swath.dtype)
    cube = describe_bands(mapped.lazy(path, BANDS_LAST, file_stamp(path), name), arrays)
    if name == "mask":
        flags = [_scalar(x) for x in file.get("sensor_band_parameters/mask_bands", _EMIT_FLAGS)]
        if len(flags) == swath.shape[2]:
            cube.coords["band_name"] = name_coordinate(map(str, flags))
    crs = CRS.from_wkt(_scalar(file.attrs["spatial_ref"]))
    grid = Grid(crs, Affine.from_gdal(*file.attrs["geotransform"]), *lookup[0].shape)
    return grid.attach(_with_attributes(cube.assign_attrs(nodata=fill), file[name]))


def open_hdf5(path: str, wanted: Wanted, is_matlab: bool) -> xr.DataArray:
    with reading(path, OSError):
        file = h5py.File(local_copy(path))
    with file:
        with reading(path, OSError):
            arrays = _arrays(path, file, is_matlab)
            largest = max(arrays, key=lambda name: math.prod(arrays[name].shape), default="")
        if set(_EMIT_LOOKUP) <= set(arrays):
            return _open_emit(path, file, arrays, wanted)
        if largest and "DIMENSION_LIST" in file[largest].attrs:
            return open_netcdf(path, wanted)
        if neon := [name for name in arrays if name.endswith(_NEON_CUBE)]:
            wanted = replace(wanted, variable=wanted.variable or neon[0], band_axis="last")
        cube = open_chosen(path, arrays, wanted, is_matlab)
        try:
            cube = _with_attributes(cube, node := file[cube.name])
            return _place_neon(cube, node.parent) if cube.name in neon else cube
        except (LookupError, ValueError) as error:
            raise InputError(f"{path} has metadata that cannot be read: {error}") from None

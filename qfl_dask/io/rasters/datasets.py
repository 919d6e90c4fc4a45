"""Arrays with named dimensions: NetCDF, other people's zarr stores, and xarray's own objects."""

import re
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
import zarr

from qfl_dask.errors import InputError, few
from qfl_dask.io.rasters.array_files import Stored, Wanted
from qfl_dask.io.rasters.spectra import GOOD_BAND_NAMES, WAVELENGTH_NAMES, nanometres
from qfl_dask.io.rasters.stacking import join_bands
from qfl_dask.io.rasters.values import with_cf_nodata
from qfl_dask.io.stores import read_chunk, reading
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, absolute, file_stamp, local_copy, stamp, zarr_store

_AXES = {
    "y": re.compile(
        "yc?|lat(itude)?|northing|rows?|lines?|downtrack|height|projection_y_.*|degrees?_n.*", re.I
    ),
    "x": re.compile(
        "xc?|lon(gitude)?|easting|col(umn)?s?|samples?|crosstrack|width|projection_x_.*"
        "|degrees?_e.*",
        re.I,
    ),
}
_NO_BAND = re.compile("scl|qa.*|.*(mask|quality|flags?)|labels?|class(es)?", re.IGNORECASE)
_GRID_MAPPING = "spatial_ref"
_DEGREES = {"units": "degrees_"}
_BAND = re.compile(f"bands?|channels?|{WAVELENGTH_NAMES.pattern}", re.IGNORECASE)
_DECODING: dict[str, Any] = {"decode_coords": "all", "decode_times": False, "mask_and_scale": False}
_ONE_READER = threading.Lock()  # xarray shares a file among those who open it, and any may close it

MakeLazy = Callable[[Any, xr.DataArray], xr.DataArray]


def _axis_of(array: xr.DataArray, name: Hashable) -> str | None:
    """Whether a dimension is "y" or "x", by its CF attributes or else by its name."""
    attrs = array.coords[name].attrs if name in array.coords else {}
    hints = [str(attrs.get(key, "")) for key in ("axis", "standard_name", "units")] + [str(name)]
    return next((axis for x in hints for axis, known in _AXES.items() if known.fullmatch(x)), None)


def _long_dims(array: xr.DataArray) -> tuple[Hashable, ...]:
    """The dimensions, less those of length one, such as a time, that a cube has no room for."""
    spare = [dim for dim in array.dims if array.sizes[dim] == 1 and not _axis_of(array, dim)]
    return tuple(dim for dim in array.dims if dim not in spare[: max(array.ndim - 3, 0)])


def axis_names(array: xr.DataArray, source: str, wanted: Wanted) -> dict[Hashable, str]:
    """Which dimensions are y, x and the band."""
    axes = {dim: _axis_of(array, dim) or "band" for dim in _long_dims(array)}
    if len(axes) > 3:
        raise InputError(f"{source} has the dimensions {dict(array.sizes)}. A cube has three.")
    if sorted(axes.values()) in (["x", "y"], ["band", "x", "y"]):
        return axes
    if len(axes) == 3 and len(named := [x for x in axes if _BAND.fullmatch(str(x))]) == 1:
        others = iter("yx")
        return {dim: "band" if dim in named else next(others) for dim in axes}
    return dict(zip(axes, wanted.dims(source, tuple(array.sizes[x] for x in axes)), strict=True))


def _with_one_grid_mapping(array: xr.DataArray) -> xr.DataArray:
    """Rename the CRS's coordinate to `spatial_ref`, which rioxarray finds unaided."""
    name = array.rio.grid_mapping
    if name == _GRID_MAPPING or name not in array.coords:
        return array
    array = array.drop_vars(_GRID_MAPPING, errors="ignore").rename({name: _GRID_MAPPING})
    array.attrs = {key: value for key, value in array.attrs.items() if key != "grid_mapping"}
    array.encoding = array.encoding | {"grid_mapping": _GRID_MAPPING}
    return array


def _with_map_axes(array: xr.DataArray) -> xr.DataArray:
    """Take latitudes and longitudes as EPSG:4326, and turn kilometres into the CRS's metres."""
    for axis in "yx":
        along = [k for k, x in array.coords.items() if x.dims == (axis,) and _is_degrees(x, k)]
        has_positions = axis in array.coords and array[axis].dtype.kind == "f"
        if along and not array.rio.crs and not has_positions:
            array = array.assign_coords({axis: (axis, array[along[0]].values, _DEGREES)})
        is_metric = array.rio.crs and array.rio.crs.linear_units == "metre"
        if is_metric and axis in array.coords and array[axis].attrs.get("units") == "km":
            array = array.assign_coords({axis: array[axis].values * 1000.0})
    is_geographic = all(axis in array.coords and _is_degrees(array[axis], axis) for axis in "yx")
    return array.rio.write_crs(4326) if is_geographic and not array.rio.crs else array


def _is_degrees(coordinate: xr.DataArray, name: Hashable) -> bool:
    units = str(coordinate.attrs.get("units", "")).lower()
    return units.startswith(("degrees_", "degree_")) or str(name).lower().startswith(("lat", "lon"))


def with_usual_names(array: xr.DataArray, source: str, wanted: Wanted) -> xr.DataArray:
    """Dimensions named band, y and x; wavelengths in nanometres; and the CRS in its usual place."""
    axes = axis_names(array, source, wanted)
    array = array.squeeze([dim for dim in array.dims if dim not in axes], drop=True)
    band = [dim for dim, axis in axes.items() if axis == "band"]
    along = {str(k): x.values for k, x in array.coords.items() if band and x.dims == tuple(band)}
    renamed = {dim: axis for dim, axis in axes.items() if dim != axis}
    for dim in [dim for dim in renamed if dim in array.coords and _is_degrees(array[dim], dim)]:
        array = array.assign_coords({dim: array[dim].assign_attrs(_DEGREES)})
    array = array.drop_vars(set(renamed.values()) & set(array.coords) - set(axes)).rename(renamed)
    for name, values in along.items():
        if WAVELENGTH_NAMES.fullmatch(name) and values.dtype.kind in "iuf":
            array.coords["wavelength"] = ("band", nanometres(values))
        elif GOOD_BAND_NAMES.fullmatch(name):
            array.coords["good"] = ("band", values != 0)
    return _with_map_axes(_with_one_grid_mapping(array))


def _planes_to_stack(dataset: xr.Dataset, wanted: Wanted) -> list[Any]:
    """Variables that are each a band: those named, or all of them if they are alike."""
    if wanted.variable:
        names = [name.strip() for name in wanted.variable.split(",")]
        return names if len(names) > 1 and set(names) <= set(dataset.data_vars) else []
    planes = {k: v for k, v in dataset.data_vars.items() if v.ndim > 1 and not _is_degrees(v, k)}
    encodings = {
        (tuple(x.sizes.items()), x.encoding.get("dtype", x.dtype), str(x.attrs.get("_FillValue")))
        for x in planes.values()
    }
    is_flat = all(sum(length > 1 for length in x.shape) <= 2 for x in planes.values())
    is_clear = (
        len(encodings) == 1 and is_flat and not any(_NO_BAND.fullmatch(str(x)) for x in planes)
    )
    return list(planes) if wanted.ndim == 3 and is_clear else []


def cube_of(
    dataset: xr.Dataset, source: str, wanted: Wanted, make_lazy: MakeLazy = lambda name, x: x
) -> xr.DataArray:
    spectral = re.compile(f"{WAVELENGTH_NAMES.pattern}|{GOOD_BAND_NAMES.pattern}", re.IGNORECASE)
    dataset = dataset.set_coords([name for name in dataset if spectral.fullmatch(str(name))])
    shapes = {}
    for name, array in dataset.data_vars.items():
        if array.ndim > 1:
            shape = tuple(array.sizes[dim] for dim in _long_dims(array))
            shapes[name] = shape[-2:] if wanted.ndim == 2 and np.prod(shape[:-2]) == 1 else shape
    stacked = _planes_to_stack(dataset, wanted)
    if not stacked and wanted.ndim == 3 and {len(shape) for shape in shapes.values()} == {2}:
        if wanted.variable not in shapes:
            raise InputError(f"{source} holds {few(shapes)}. Name the bands: `variable='A,B,C'`.")
        stacked = [wanted.variable]
    parts = []
    for name in stacked or [wanted.choose(source, shapes)]:
        part = with_usual_names(make_lazy(name, dataset[name]), source, wanted)
        if not part.rio.crs and "crs" in dataset.attrs:
            with reading(source):
                part = part.rio.write_crs(np.asarray(dataset.attrs["crs"]).item())
        parts.append(part)
    return join_bands(parts, list(map(str, stacked))) if stacked else parts[0]


@contextmanager
def _groups(path: str) -> Iterator[dict[str, xr.Dataset]]:
    with reading(path, OSError), (file := local_copy(path)).open("rb") as start:
        if start.read(3) == b"CDF":
            groups = {"/": xr.open_dataset(file, engine="scipy", **_DECODING)}
        else:
            groups = xr.open_groups(file, engine="h5netcdf", phony_dims="sort", **_DECODING)
    with ExitStack() as stack:
        yield {name.strip("/"): stack.enter_context(x) for name, x in groups.items()}


def _read_netcdf(path: str, group: str, name: str, where: tuple[slice, ...]) -> Array:
    with _ONE_READER, _groups(path) as groups, reading(path, OSError):
        return np.array(groups[group][name].variable[where])


def _lazily(
    source: str, wanted: Wanted, array: xr.DataArray, read: Any, *identity: object
) -> xr.DataArray:
    axes = axis_names(array, source, wanted)
    block = array.encoding.get("chunksizes") or array.encoding.get("chunks") or (1,) * array.ndim
    kept = [dim in axes for dim in array.dims]
    array = array.squeeze([dim for dim in array.dims if dim not in axes], drop=True)
    block = tuple(length for length, is_kept in zip(block, kept, strict=True) if is_kept)
    stored = Stored(partial(_read_squeezed, read, kept), array.shape, array.dtype, block)
    data = stored.lazy(source, tuple(axes[dim] for dim in array.dims), *identity).data
    planar = [name for name, x in array.coords.items() if x.ndim > 1]
    array = array.drop_vars(planar)
    loaded = array.coords.to_dataset().load().coords
    return with_cf_nodata(array.copy(deep=False, data=data).assign_coords(loaded))


def _read_squeezed(read: Any, kept: list[bool], where: tuple[slice, ...]) -> Array:
    spans = iter(where)
    return np.asarray(read(tuple(next(spans) if is_kept else 0 for is_kept in kept)))


def open_netcdf(path: str, wanted: Wanted) -> xr.DataArray:
    """Open a cube from the group in the variable's name, or else from the largest group."""
    with _groups(path) as groups:
        group, _, name = (wanted.variable or "").rpartition("/")
        if group.strip("/") not in groups or not group:
            group = max(groups, key=lambda x: (name in groups[x], groups[x].nbytes))
        wanted, group = Wanted(wanted.ndim, name or None, wanted.band_axis), group.strip("/")

        def make_lazy(name: str, array: xr.DataArray) -> xr.DataArray:
            read = partial(_read_netcdf, path, group, name)
            return _lazily(path, wanted, array, read, file_stamp(path), group, name)

        return cube_of(groups[group], path, wanted, make_lazy)


def open_zarr_dataset(path: Location, **options: Any) -> xr.Dataset | Any:
    """Open a zarr group as a dataset without Dask, or a bare zarr array as it is."""
    with reading(path):
        if isinstance(node := zarr.open(zarr_store(path), mode="r"), zarr.Array):
            return node
        return xr.open_zarr(node.store, chunks=None, consolidated=False, **_DECODING | options)


def open_foreign_zarr(path: Location, wanted: Wanted) -> xr.DataArray:
    source, version, node = absolute(str(path)), stamp(path), open_zarr_dataset(path)

    def make_lazy(name: str, array: xr.DataArray) -> xr.DataArray:
        read = partial(read_chunk, source, array.variable)
        return _lazily(source, wanted, array, read, version, name)

    if isinstance(node, xr.Dataset):
        return cube_of(node, source, wanted, make_lazy)
    names = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    dims = names if names and all(names) else wanted.dims(source, node.shape)
    array = xr.DataArray(np.broadcast_to(np.zeros((), node.dtype), node.shape), dims=dims)
    array.attrs, array.encoding = dict(node.attrs), {"chunks": node.chunks}
    return _lazily(source, wanted, array, partial(read_chunk, source, node), version)

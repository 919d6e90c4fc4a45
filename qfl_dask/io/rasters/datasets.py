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
from qfl_dask.io.locations import Location, file_stamp, local_copy, stamp, zarr_store
from qfl_dask.io.rasters.array_files import Stored, Wanted
from qfl_dask.io.rasters.spectra import GOOD_BAND_NAMES, WAVELENGTH_NAMES, nanometres, nodata_of
from qfl_dask.io.rasters.stacking import join_bands
from qfl_dask.io.stores import read_chunk, reading
from qfl_dask.kernels import Array

_AXES = {
    "y": re.compile("y|lat(itude)?|northing|rows?|lines?|downtrack|height", re.IGNORECASE),
    "x": re.compile("x|lon(gitude)?|easting|col(umn)?s?|samples?|crosstrack|width", re.IGNORECASE),
}
_BAND = re.compile(f"bands?|channels?|{WAVELENGTH_NAMES.pattern}", re.IGNORECASE)
_DECODING: dict[str, Any] = {"decode_coords": "all", "decode_times": False}
_ONE_READER = threading.Lock()  # xarray shares a file among those who open it, and any may close it

MakeLazy = Callable[[Any, xr.DataArray], xr.DataArray]


def _long_dims(array: xr.DataArray) -> tuple[Hashable, ...]:
    """All but those of length one, such as a single time, that a cube has no room for."""
    spare = [dim for dim in array.dims if array.sizes[dim] == 1 and _axis_of(dim) is None]
    return tuple(dim for dim in array.dims if dim not in spare[: max(array.ndim - 3, 0)])


def _axis_of(dim: Hashable) -> str | None:
    return next((axis for axis, names in _AXES.items() if names.fullmatch(str(dim))), None)


def axis_names(array: xr.DataArray, source: str, wanted: Wanted) -> dict[Hashable, str]:
    """Which dimensions are y, x and the band."""
    dims = _long_dims(array)
    if len(dims) in (2, 3) and {_axis_of(dim) for dim in dims} >= set(_AXES):
        return {dim: _axis_of(dim) or "band" for dim in dims}
    if len(dims) == 3 and len(named := [x for x in dims if _BAND.fullmatch(str(x))]) == 1:
        return dict(
            zip([*named, *(x for x in dims if x not in named)], ("band", "y", "x"), strict=True)
        )
    if len(dims) > 3:
        raise InputError(f"{source} has the dimensions {dict(array.sizes)}. A cube has three.")
    shape = tuple(array.sizes[dim] for dim in dims)
    return dict(zip(dims, wanted.dims(source, shape), strict=True))


def with_usual_names(array: xr.DataArray, source: str, wanted: Wanted) -> xr.DataArray:
    """Dimensions named band, y and x; wavelengths in nanometres; a CRS for latitudes."""
    axes = axis_names(array, source, wanted)
    array = array.squeeze([dim for dim in array.dims if dim not in axes], drop=True)
    band = [dim for dim, axis in axes.items() if axis == "band"]
    along = {str(k): x.values for k, x in array.coords.items() if band and x.dims == tuple(band)}
    is_geographic = any(str(dim).lower().startswith("lat") and dim in array.coords for dim in axes)
    renamed = {dim: axis for dim, axis in axes.items() if dim != axis}
    array = array.drop_vars([x for x in renamed.values() if x in array.coords]).rename(renamed)
    for name, values in along.items():
        if WAVELENGTH_NAMES.fullmatch(name) and values.dtype.kind in "iuf":
            array.coords["wavelength"] = ("band", nanometres(values))
        elif GOOD_BAND_NAMES.fullmatch(name):
            array.coords["good"] = ("band", values != 0)
    return array.rio.write_crs(4326) if is_geographic and not array.rio.crs else array


def _planes_to_stack(dataset: xr.Dataset, wanted: Wanted) -> list[Any]:
    """Variables that are each a band: those named, or all of them if they are alike."""
    if wanted.variable:
        names = [name.strip() for name in wanted.variable.split(",")]
        return names if len(names) > 1 and set(names) <= set(dataset.data_vars) else []
    planes = {k: v for k, v in dataset.data_vars.items() if v.ndim > 1 and not _axis_of(k)}
    kinds = {
        (tuple(x.sizes.items()), x.encoding.get("dtype", x.dtype), str(nodata_of(x)))
        for x in planes.values()
    }
    is_flat = all(sum(length > 1 for length in x.shape) <= 2 for x in planes.values())
    return list(planes) if wanted.ndim == 3 and len(kinds) == 1 and is_flat else []


def cube_of(
    dataset: xr.Dataset, source: str, wanted: Wanted, make_lazy: MakeLazy = lambda name, x: x
) -> xr.DataArray:
    spectral = re.compile(f"{WAVELENGTH_NAMES.pattern}|{GOOD_BAND_NAMES.pattern}", re.IGNORECASE)
    dataset = dataset.set_coords([name for name in dataset if spectral.fullmatch(str(name))])
    shapes = {
        name: tuple(x.sizes[dim] for dim in _long_dims(x))
        for name, x in dataset.data_vars.items()
        if x.ndim > 1
    }
    if wanted.ndim == 2:
        shapes = {
            k: shape[-2:] if np.prod(shape[:-2]) == 1 else shape for k, shape in shapes.items()
        }
    stacked = _planes_to_stack(dataset, wanted)
    if not stacked and wanted.ndim == 3 and {len(shape) for shape in shapes.values()} == {2}:
        if wanted.variable not in shapes:
            raise InputError(f"{source} holds {few(shapes)}. Name the bands with --variable A,B,C.")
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
    return array.copy(deep=False, data=data).assign_coords(array.coords.to_dataset().load().coords)


def _read_squeezed(read: Any, kept: list[bool], where: tuple[slice, ...]) -> Array:
    spans = iter(where)
    return np.asarray(read(tuple(next(spans) if is_kept else 0 for is_kept in kept)))


def open_netcdf(path: str, wanted: Wanted) -> xr.DataArray:
    """From the group that the variable's name has, or else the one that holds the most."""
    with _groups(path) as groups:
        group, _, name = (wanted.variable or "").rpartition("/")
        if group.strip("/") not in groups or not group:
            group = max(groups, key=lambda x: (name in groups[x], groups[x].nbytes))
        wanted, group = Wanted(wanted.ndim, name or None, wanted.band_axis), group.strip("/")

        def make_lazy(name: str, array: xr.DataArray) -> xr.DataArray:
            read = partial(_read_netcdf, path, group, name)
            return _lazily(path, wanted, array, read, file_stamp(path), group, name)

        return cube_of(groups[group], path, wanted, make_lazy)


def open_zarr_dataset(path: Location) -> xr.Dataset | Any:
    """A dataset that is not yet Dask's, or a bare zarr array."""
    with reading(path):
        if isinstance(node := zarr.open(zarr_store(path), mode="r"), zarr.Array):
            return node
        return xr.open_zarr(node.store, chunks=None, consolidated=False, **_DECODING)


def open_foreign_zarr(path: Location, wanted: Wanted) -> xr.DataArray:
    source, version, node = str(path), stamp(path), open_zarr_dataset(path)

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

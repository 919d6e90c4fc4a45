"""Arrays with named dimensions: NetCDF, other people's zarr stores, and xarray's own objects."""

import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.downloads import local_copy
from qfl_dask.io.rasters.array_files import DIMS, Stored, Wanted, with_reader
from qfl_dask.io.rasters.conventions import axis_names, is_degrees, long_dims, with_usual_names
from qfl_dask.io.rasters.lazy_files import READER, Reader, chunk_shape, lazy_array, small_chunks
from qfl_dask.io.rasters.spectra import GOOD_BAND_NAMES, WAVELENGTH_NAMES
from qfl_dask.io.rasters.stacking import join_bands
from qfl_dask.io.rasters.time_axes import IsSeries, has_time, time_dim
from qfl_dask.io.rasters.values import with_cf_nodata
from qfl_dask.io.stores import dimension_names, open_node, read_chunk, reading
from qfl_dask.kernels import Array
from qfl_dask.kernels.tables import round_up
from qfl_dask.locations import Location, absolute, file_stamp, stamp
from qfl_dask.signatures import is_web

_NO_BAND = re.compile("scl|qa.*|.*(mask|quality|flags?)|labels?|class(es)?", re.IGNORECASE)
_DECODING: dict[str, Any] = {"decode_coords": "all", "decode_times": False, "mask_and_scale": False}
_UNDECODED: dict[str, Any] = _DECODING | {"decode_coords": False, "decode_timedelta": False}
_ONE_READER = threading.Lock()  # xarray shares a file among those who open it, and any may close it
_SERIES_CHUNK_BYTES = 16 << 20

MakeLazy = Callable[[Any, xr.DataArray], xr.DataArray]


def _planes_to_stack(dataset: xr.Dataset, wanted: Wanted) -> list[Any]:
    """Variables that are each a band, at any dates: those named, or all if they are alike."""
    if wanted.variable:
        names = [name.strip() for name in wanted.variable.split(",")]
        return names if len(names) > 1 and set(names) <= set(dataset.data_vars) else []
    planes = {k: v for k, v in dataset.data_vars.items() if v.ndim > 1 and not is_degrees(v, k)}
    encodings = {
        (tuple(x.sizes.items()), x.encoding.get("dtype", x.dtype), str(x.attrs.get("_FillValue")))
        for x in planes.values()
    }
    is_flat = all(
        sum(length > 1 for dim, length in x.sizes.items() if len(planes) == 1 or dim != "time") <= 2
        for x in planes.values()
    )
    is_clear = (
        len(encodings) == 1 and is_flat and not any(_NO_BAND.fullmatch(str(x)) for x in planes)
    )
    return list(planes) if wanted.ndim == 3 and is_clear else []


def _is_numeric(array: xr.DataArray) -> bool:
    return array.dtype.kind in "iufb"


def cube_of(
    dataset: xr.Dataset, source: str, wanted: Wanted, make_lazy: MakeLazy = lambda name, x: x
) -> xr.DataArray:
    spectral = re.compile(f"{WAVELENGTH_NAMES.pattern}|{GOOD_BAND_NAMES.pattern}", re.IGNORECASE)
    dataset = dataset.set_coords([name for name in dataset if spectral.fullmatch(str(name))])
    asked = [name for name in dataset if name in re.split(r"\s*,\s*", wanted.variable or "")]
    if wanted.ndim == 3 and has_time(dataset[asked] if asked else dataset):
        lazy = {k: make_lazy(k, x) for k, x in dataset.items() if x.ndim > 1 and _is_numeric(x)}
        raise IsSeries.of(xr.Dataset(lazy, attrs=dataset.attrs), source)
    shapes = {}
    for name, array in dataset.data_vars.items():
        if array.ndim > 1:
            shape = tuple(array.sizes[dim] for dim in long_dims(array))
            shapes[name] = shape[-2:] if wanted.ndim == 2 and np.prod(shape[:-2]) == 1 else shape
    stacked = _planes_to_stack(dataset, wanted)
    ndims = {len(shape) - ("time" in long_dims(dataset[x])) for x, shape in shapes.items()}
    if len(shapes) == 1 and len(*shapes.values()) > 3:
        axis_names(dataset[next(iter(shapes))], source, wanted)  # which refuses it
    is_series = len(shapes) == 1 and len(*shapes.values()) == 3
    if not stacked and wanted.ndim == 3 and ndims == {2} and not is_series:
        if wanted.variable not in shapes:
            raise InputError(f"{source} holds {few(shapes)}. Name the bands: `variable='A,B,C'`.")
        stacked = [wanted.variable]
    parts = []
    for name in stacked or [wanted.choose(source, shapes)]:
        part = with_usual_names(make_lazy(name, dataset[name]), source, wanted)
        if not part.rio.crs and "crs" in dataset.attrs:
            with reading(source):
                part = part.rio.write_crs(np.asarray(dataset.attrs["crs"]).item())
        parts.append(with_reader(part))
    if not stacked:
        return parts[0]
    counts = [part.sizes.get("band", 1) for part in parts]
    names = [
        f"{name}_{step + 1}" if count > 1 else str(name)
        for name, count in zip(stacked, counts, strict=True)
        for step in range(count)
    ]
    cube = join_bands(parts, names)
    if all(READER in part.encoding for part in parts) and set(counts) == {1}:
        cube.encoding[READER] = partial(_read_variables, [x.encoding[READER] for x in parts])
    return cube


def _read_variables(readers: list[Reader], where: tuple[slice, ...]) -> Array:
    return np.concatenate([read((slice(0, 1), *where[1:])) for read in readers[where[0]]])


@contextmanager
def _groups(path: str) -> Iterator[dict[str, xr.Dataset]]:
    with reading(path, OSError), (file := local_copy(path)).open("rb") as start:
        if start.read(3) == b"CDF":
            groups = {"/": xr.open_dataset(file, engine="scipy", **_UNDECODED)}
        else:
            groups = xr.open_groups(file, engine="h5netcdf", phony_dims="sort", **_UNDECODED)
    with ExitStack() as stack:
        yield {name.strip("/"): stack.enter_context(x) for name, x in groups.items()}


def _with_inherited(groups: dict[str, xr.Dataset], path: str) -> xr.Dataset:
    """A group, decoded, with the coordinates and grid mappings of the groups above it."""
    group = groups[path].copy()
    while path:
        parent = groups[path := path.rpartition("/")[0]]
        for name, x in parent.variables.items():
            fits = x.ndim < 2 and all(group.sizes.get(dim) == n for dim, n in x.sizes.items())
            if fits and name not in group.variables:
                group.coords[name] = x
        group.attrs = parent.attrs | group.attrs
    for x in group.variables.values():
        if isinstance(mapping := x.attrs.get("grid_mapping"), str):
            x.attrs["grid_mapping"] = mapping.rpartition("/")[2]  # it may be a path
    return xr.decode_cf(group, **_DECODING)


def _read_netcdf(path: str, group: str, name: str, where: tuple[slice, ...]) -> Array:
    with _ONE_READER, _groups(path) as groups, reading(path, OSError):
        return np.array(groups[group][name].variable[where])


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


def _lazily(
    source: str, wanted: Wanted, array: xr.DataArray, read: Any, *identity: object
) -> xr.DataArray:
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

        return cube_of(_with_inherited(groups, group), path, wanted, make_lazy)


def open_zarr_dataset(path: Location, **options: Any) -> xr.Dataset | Any:
    """Open a zarr group as a dataset without Dask, or a bare zarr array as it is."""
    if hasattr(node := open_node(path), "shape"):
        return node
    with reading(path):
        # A web server lists nothing. Elsewhere, consolidated metadata may be out of date.
        is_listed = is_web(str(path)) and node.metadata.consolidated_metadata is not None
        return xr.open_zarr(node.store, chunks=None, consolidated=is_listed, **_DECODING | options)


def open_foreign_zarr(path: Location, wanted: Wanted) -> xr.DataArray:
    source, version, node = absolute(str(path)), stamp(path), open_zarr_dataset(path)

    def make_lazy(name: str, array: xr.DataArray) -> xr.DataArray:
        read = partial(read_chunk, source, array.variable)
        return _lazily(source, wanted, array, read, version, name)

    if isinstance(node, xr.Dataset):
        # A store lists its arrays in whatever order they arrive.
        ordered = node.drop_vars(list(node)).assign({x: node[x] for x in sorted(node, key=str)})
        return cube_of(ordered, source, wanted, make_lazy)
    dims = dimension_names(node) or wanted.dims(source, node.shape)
    array = xr.DataArray(np.broadcast_to(np.zeros((), node.dtype), node.shape), dims=dims)
    array.attrs, array.encoding = dict(node.attrs), {"chunks": node.chunks}
    return _lazily(source, wanted, array, partial(read_chunk, source, node), version)

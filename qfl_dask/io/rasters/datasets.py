"""Which variables of an xarray dataset make up a raster, in memory, in NetCDF or in zarr."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.rasters.array_files import Wanted, with_reader
from qfl_dask.io.rasters.conventions import axis_names, is_degrees, long_dims, with_usual_names
from qfl_dask.io.rasters.lazy_files import READER, Reader
from qfl_dask.io.rasters.spectra import GOOD_BAND_NAMES, WAVELENGTH_NAMES
from qfl_dask.io.rasters.stacking import join_bands
from qfl_dask.io.rasters.stored_variables import DECODING
from qfl_dask.io.rasters.time_axes import IsSeries, has_time
from qfl_dask.io.unreadable import reading
from qfl_dask.io.zarr_access import open_node
from qfl_dask.kernels import Array
from qfl_dask.locations import Location
from qfl_dask.signatures import is_web

_NO_BAND = re.compile("scl|qa.*|.*(mask|quality|flags?)|labels?|class(es)?", re.IGNORECASE)
_SPECTRAL = re.compile(f"{WAVELENGTH_NAMES.pattern}|{GOOD_BAND_NAMES.pattern}", re.IGNORECASE)

MakeLazy = Callable[[Any, xr.DataArray], xr.DataArray]


def _is_plane(array: xr.DataArray, may_have_steps: bool) -> bool:
    sizes = (n for dim, n in array.sizes.items() if not (may_have_steps and dim == "time"))
    return sum(length > 1 for length in sizes) <= 2


def _alike_planes(dataset: xr.Dataset) -> list[Any]:
    """All the variables if each is clearly a band, perhaps at several steps. Else none."""
    planes = {k: x for k, x in dataset.data_vars.items() if x.ndim > 1 and not is_degrees(x, k)}
    encodings = {
        (tuple(x.sizes.items()), x.encoding.get("dtype", x.dtype), str(x.attrs.get("_FillValue")))
        for x in planes.values()
    }
    are_planes = all(_is_plane(x, may_have_steps=len(planes) > 1) for x in planes.values())
    has_mask = any(_NO_BAND.fullmatch(str(name)) for name in planes)
    return list(planes) if len(encodings) == 1 and are_planes and not has_mask else []


def _shapes(dataset: xr.Dataset, wanted: Wanted) -> dict[Any, tuple[int, ...]]:
    """The shape of each variable that could be a raster, without its spare axes of length one."""
    shapes = {}
    for name, array in dataset.data_vars.items():
        if array.ndim > 1:
            shape = tuple(array.sizes[dim] for dim in long_dims(array))
            shapes[name] = shape[-2:] if wanted.ndim == 2 and np.prod(shape[:-2]) == 1 else shape
    return shapes


def _band_variables(dataset: xr.Dataset, source: str, wanted: Wanted) -> list[Any]:
    """The variables that are each a band; none if one variable is the whole raster."""
    if len(wanted.variables) > 1 and set(wanted.variables) <= set(dataset.data_vars):
        return wanted.variables
    if wanted.ndim == 2:
        return []
    if not wanted.variable and (alike := _alike_planes(dataset)):
        return alike
    shapes = _shapes(dataset, wanted)
    if len(shapes) == 1 and len(*shapes.values()) > 2:
        axis_names(dataset[next(iter(shapes))], source, wanted)  # which refuses a fourth axis
        return []
    if {len(x) - ("time" in long_dims(dataset[name])) for name, x in shapes.items()} != {2}:
        return []
    if wanted.variable not in shapes:
        raise InputError(f"{source} holds {few(shapes)}. Name the bands: `variable='A,B,C'`.")
    return [wanted.variable]


def _stacked(parts: list[xr.DataArray], variables: list[Any]) -> xr.DataArray:
    """One cube of these variables. One that has several steps gives `red_1`, `red_2` and so on."""
    counts = [part.sizes.get("band", 1) for part in parts]
    names = [
        f"{name}_{step + 1}" if count > 1 else str(name)
        for name, count in zip(variables, counts, strict=True)
        for step in range(count)
    ]
    cube = join_bands(parts, names)
    if all(READER in part.encoding for part in parts) and set(counts) == {1}:
        cube.encoding[READER] = partial(_read_variables, [x.encoding[READER] for x in parts])
    return cube


def cube_of(
    dataset: xr.Dataset, source: str, wanted: Wanted, make_lazy: MakeLazy = lambda name, x: x
) -> xr.DataArray:
    """The raster in a dataset: one of its variables, or several as bands.

    `make_lazy` is given the name and the array of each variable that is used. A time series
    raises `IsSeries`.
    """
    dataset = dataset.set_coords([name for name in dataset if _SPECTRAL.fullmatch(str(name))])
    asked = [name for name in wanted.variables if name in dataset.data_vars]
    if wanted.ndim == 3 and has_time(dataset[asked] if asked else dataset):
        rasters = {k: x for k, x in dataset.items() if x.ndim > 1 and x.dtype.kind in "iufb"}
        lazy = {name: make_lazy(name, array) for name, array in rasters.items()}
        raise IsSeries.of(xr.Dataset(lazy, attrs=dataset.attrs), source)

    def opened(name: Any) -> xr.DataArray:
        part = with_usual_names(make_lazy(name, dataset[name]), source, wanted)
        if "crs" in dataset.attrs and not part.rio.crs:
            with reading(source):
                part = part.rio.write_crs(np.asarray(dataset.attrs["crs"]).item())
        return with_reader(part)

    if variables := _band_variables(dataset, source, wanted):
        return _stacked(list(map(opened, variables)), variables)
    return opened(wanted.choose(source, _shapes(dataset, wanted)))


def _read_variables(readers: list[Reader], where: tuple[slice, ...]) -> Array:
    return np.concatenate([read((slice(0, 1), *where[1:])) for read in readers[where[0]]])


def open_zarr_dataset(path: Location, **options: Any) -> xr.Dataset | Any:
    """Open a zarr group as a dataset without Dask, or a bare zarr array as it is."""
    if hasattr(node := open_node(path), "shape"):
        return node
    with reading(path):
        # A web server lists nothing. Elsewhere, consolidated metadata may be out of date.
        is_listed = is_web(str(path)) and node.metadata.consolidated_metadata is not None
        return xr.open_zarr(node.store, chunks=None, consolidated=is_listed, **DECODING | options)

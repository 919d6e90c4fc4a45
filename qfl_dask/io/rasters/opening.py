"""Cubes from any source."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from dask.base import tokenize

from qfl_dask.errors import InputError
from qfl_dask.io.images.stl10 import stl10_file
from qfl_dask.io.rasters import envi, products, spectra, stac, stacking, values
from qfl_dask.io.rasters.array_files import DIMS, BandAxis, Wanted, open_matlab, open_npy
from qfl_dask.io.rasters.datasets import cube_of, open_foreign_zarr, open_netcdf, with_usual_names
from qfl_dask.io.rasters.gdal_rasters import open_gdal_raster
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.lazy_files import require_within_limits
from qfl_dask.io.rasters.reshaping import with_band_axis
from qfl_dask.io.stores import is_zarr, read_record, read_variable, store_type_of
from qfl_dask.io.tables import is_table
from qfl_dask.jobs.tiling import TILE_SIZE, Span
from qfl_dask.kernels import Array
from qfl_dask.locations import (
    Location,
    PathLike,
    absolute,
    existing,
    is_path,
    local_copy,
    locate,
    suffix_of,
    zarr_store,
)

Raster: TypeAlias = "PathLike | xr.DataArray | xr.Dataset | da.Array | Array"

# The variable that holds the raster, in each type of store that has one.
_VARIABLES: dict[Any, str] = {"cube": "cube", "map": "map", "pixel features": "features"}

UNNAMED = "The cube"  # the source of an array that came from no file
_CROPPED_FROM = "cropped_from"  # in the encoding

CONTAINER_SUFFIXES = (".mat", ".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".he5")
VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".gml", ".zip")


def _open_container(path: str, wanted: Wanted) -> xr.DataArray:
    with local_copy(path).open("rb") as file:
        start = file.read(10)
    if start.startswith(b"CDF"):
        return open_netcdf(path, wanted)
    if suffix_of(path) == ".mat" and start != b"MATLAB 7.3" and b"HDF" not in start:
        return open_matlab(path, wanted)
    from qfl_dask.io.rasters.hdf5 import open_hdf5

    return open_hdf5(path, wanted, is_matlab=suffix_of(path) == ".mat")


def _read(location: Location, wanted: Wanted) -> xr.DataArray:
    path, suffix = absolute(str(location)), suffix_of(location)
    if store_type_of(location):
        return read_variable(location, _VARIABLES[read_record(location, *_VARIABLES)["kind"]])
    if is_zarr(location):
        return open_foreign_zarr(location, wanted)
    existing(location)
    if suffix in CONTAINER_SUFFIXES:
        return _open_container(path, wanted)
    if suffix == ".npy":
        return open_npy(path, wanted)
    if (suffix in VECTOR_SUFFIXES and suffix != ".gpkg") or is_table(path):
        raise InputError(f"{location} holds vectors or a table, and a raster is needed here.")
    if suffix == ".hdr":
        path = absolute(str(envi.data_file(location)))
    return products.as_delivered(open_gdal_raster(path), path)


def _as_planes(source: Any, wanted: Wanted) -> xr.DataArray:
    if is_path(source):
        name, array = str(source), _read(locate(source), wanted)
    else:
        default = UNNAMED if wanted.ndim == 3 else "The label array"
        name, array = getattr(source, "encoding", {}).get("source", default), source
    if isinstance(array, xr.Dataset):
        array = cube_of(array, name, wanted)
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(np.result_type(array, np.float32)), np.nan)
    if not isinstance(array, xr.DataArray):
        array = array if isinstance(array, da.Array) else np.asarray(array)
        array = xr.DataArray(array, dims=wanted.dims(name, array.shape, usual=True))
    array = with_usual_names(array, name, wanted)
    cube = with_band_axis(array).transpose(*DIMS)
    if cube.dtype.kind not in "iufb" or not cube.size:
        raise InputError(f"{name} must hold real numbers, not {cube.dtype} {cube.shape}.")
    require_within_limits(name, *cube.shape)
    if cube.variable.chunks is None:
        chunked = cube.variable.chunk({"y": TILE_SIZE, "x": TILE_SIZE})
        cube = cube.copy(deep=False, data=chunked.data)
    elif not all(map(all, cube.data.chunks)):  # a strided slice can leave empty chunks
        cube = cube.chunk({dim: tuple(filter(None, x)) for dim, x in cube.chunksizes.items()})
    return _named(cube, name)


def _named(cube: xr.DataArray, name: str) -> xr.DataArray:
    cube = cube.copy(deep=False)
    cube.encoding["source"] = name
    return cube


def open_planes(source: Any, wanted: Wanted) -> xr.DataArray:
    """Open one file or array as lazy (band, y, x), with its name in `encoding["source"]`."""
    return values.with_scale_applied(_as_planes(source, wanted))


def is_raster(path: Location) -> bool:
    """Whether a path holds one raster, rather than a collection of images or a table."""
    if kind := store_type_of(path):
        return kind in _VARIABLES
    if is_zarr(path):
        node = zarr.open(zarr_store(path), mode="r")
        arrays = [node] if isinstance(node, zarr.Array) else node.array_values()
        return all(array.ndim < 4 for array in arrays)
    is_file = path.is_file() and not stl10_file(path) and not is_table(path)
    return is_file or products.is_sentinel_product(path)


def identity_of(cube: xr.DataArray) -> str:
    """A token for a cube from `open_raster`. It changes if the files or the options do."""
    grid = Grid.of(cube)
    bands = {name: x.values.tolist() for name, x in cube.coords.items() if x.dims == ("band",)}
    return tokenize(cube.data.name, grid and grid.identity, bands, str(values.nodata_of(cube)))


def open_raster(
    source: "Raster | Sequence[Raster]",
    *,
    variable: str | None = None,
    band_axis: BandAxis | None = None,
    bands: Sequence[int | str] | None = None,
    band_names: Sequence[str] | None = None,
    nodata: float | None = None,
    scale: float | None = None,
    offset: float | None = None,
    resolution: float | None = None,
    mask: "Raster | None" = None,
    mask_values: Sequence[int] = (),
    mask_bits: Sequence[int] = (),
    bounds: Sequence[float] | None = None,
) -> xr.DataArray:
    """Open a file, URL, STAC item or array as lazy (band, y, x). A list is the bands of one scene.

    The CRS is at `.rio.crs`. Bands may have the coordinates `band_name`, `wavelength` (in
    nanometres) and `good`. A declared scale and offset are applied, and nodata then becomes NaN.

    Parameters
    ----------
    variable : the array to take from a file that has several; or "a,b,c" for one a band.
    band_axis : where a bare array has its bands, "first", "middle" or "last".
    bands : the bands or STAC assets to keep, by name or by number from 1.
    band_names : names for the bands that are kept.
    nodata, scale, offset : for a source that does not declare its own. A pixel model remembers
        them, and applies them again to a raster that is opened without any.
    resolution : the side of a pixel, in the units of the CRS. By default, the finest band's.
    mask : a raster on any grid, or an asset or variable of the source. Pixels become nodata
        where it has one of `mask_values`, or one of `mask_bits` set.
    bounds : left, bottom, right and top of the area to keep, in the raster's CRS. A pixel model
        also reads the ground around it, unless the cube has since been computed or changed.
    """
    if isinstance(source, list | tuple) and not source:
        raise InputError("Name at least one raster.")
    wanted = Wanted(3, variable, band_axis)
    is_listed = isinstance(source, list | tuple) and not isinstance(source[0], list | tuple)
    sources: list[Any] = list(source) if is_listed else [source]  # type: ignore[arg-type]
    first = sources[0]
    if len(sources) == 1 and is_path(first) and suffix_of(first) == ".json":
        parts, bands = stac.open_assets(str(first), bands), None
        if isinstance(mask, str) and not suffix_of(mask):
            [mask] = stac.open_assets(str(first), [mask])
    else:
        if is_path(first) and products.is_sentinel_product(first):
            sources = products.sentinel_files(existing(first))
        parts = [_as_planes(part, wanted) for part in sources]
        if isinstance(mask, str) and not suffix_of(mask) and not locate(mask).exists():
            mask = _as_planes(first, Wanted(2, mask))
    name = str(first) if is_path(first) else parts[0].encoding["source"]
    if is_listed and len(parts) > 1:
        name += " and the other bands"
    if nodata is not None:
        parts = [values.with_nodata(part, nodata) for part in parts]
    parts = [values.with_scale_applied(part) for part in parts]
    is_whole = len(parts) == 1 and resolution is None
    cube = _named(parts[0] if is_whole else stacking.stack(parts, resolution), name)
    if len(sources) > 1 and all(map(is_path, sources)):
        cube = products.described_by_files(cube, sources)
    if spectra.RAW_SENTINEL in parts[0].attrs:
        cube.attrs[spectra.RAW_SENTINEL] = parts[0].attrs[spectra.RAW_SENTINEL]
    if nodata is not None:
        cube.attrs[spectra.GIVEN_NODATA] = float(nodata)
    if bands is not None:
        cube = spectra.select_bands(cube, bands)
    if band_names is not None:
        cube = spectra.with_band_names(cube, band_names)
    if (scale, offset) != (None, None):
        given = [1.0 if scale is None else float(scale), float(offset or 0)]
        cube.attrs[spectra.GIVEN_SCALE] = [
            *given,
            cube.dtype.name,
            cube.attrs.get(spectra.RAW_SENTINEL, ""),
        ]
        if given != [1, 0]:
            cube = values.as_floats(cube, *given)
            cube.attrs.pop(spectra.RAW_SENTINEL, None)
    if mask is None and (len(mask_values) or len(mask_bits)):
        raise InputError("Mask values and bits need a mask. Name it with `mask`.")
    masking = None if mask is None else (_as_planes(mask, Wanted(2)), mask_values, mask_bits)
    if bounds is None:
        return _part(_named(cube, name), masking, None)
    spans = stacking.spans_within(whole := _named(cube, name), bounds)
    part = _part(whole, masking, spans)
    part.encoding[_CROPPED_FROM] = {part.data.name: (whole, masking, spans)}
    return part


def open_stored(source: "Raster | Sequence[Raster]", **reading: Any) -> xr.DataArray:
    """As `open_raster`, but integers stay integers, and `attrs["nodata"]` marks their nodata."""
    return values.as_stored(open_raster(source, **reading))


def _part(whole: xr.DataArray, masking: Any, spans: Sequence[Span] | None) -> xr.DataArray:
    """A cube within these rows and columns, and with its mask applied."""
    name = whole.encoding["source"]
    cube = whole if spans is None else _named(stacking.cropped(whole, spans), name)
    require_within_limits(name, *cube.shape)
    stacking.require_pixels_within_limit(name, *cube.shape[1:])
    return _named(stacking.masked(cube, *masking), name) if masking else cube


def with_margin(cube: xr.DataArray, margin: int) -> tuple[xr.DataArray, Sequence[Span] | None]:
    """A cube that `bounds` cropped, with the ground around it; and its rows and columns in that.

    Any other cube, or one that has been changed since, comes back as it is, with None.
    """
    whole, masking, spans = cube.encoding.get(_CROPPED_FROM, {}).get(cube.data.name, [None] * 3)
    if whole is None or not margin:
        return cube, None
    wide = [
        (max(start - margin, 0), min(stop + margin, length))
        for (start, stop), length in zip(spans, whole.shape[1:], strict=True)
    ]
    inner = [(a - first, b - first) for (a, b), (first, _) in zip(spans, wide, strict=True)]
    of_bands = {name: x.variable for name, x in cube.coords.items() if x.dims == ("band",)}
    return _part(whole, masking, wide).assign_coords(of_bands).assign_attrs(cube.attrs), inner

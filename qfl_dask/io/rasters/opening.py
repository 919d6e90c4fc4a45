"""Cubes from any source."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import dask.array as da
import xarray as xr
import zarr
from dask.base import tokenize

from qfl_dask.errors import InputError
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.images.stl10 import stl10_file
from qfl_dask.io.rasters import products, stac, values
from qfl_dask.io.rasters.array_files import BandAxis, Wanted
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.lazy_files import READER, small_chunks
from qfl_dask.io.rasters.scenes import open_scene
from qfl_dask.io.rasters.scenes import with_margin as with_margin
from qfl_dask.io.rasters.series import series_of
from qfl_dask.io.rasters.series_opening import DatedScenes, dated_scenes, open_series
from qfl_dask.io.rasters.sources import CONTAINER_SUFFIXES as CONTAINER_SUFFIXES
from qfl_dask.io.rasters.sources import UNNAMED as UNNAMED
from qfl_dask.io.rasters.sources import VARIABLES, as_planes
from qfl_dask.io.rasters.time_axes import TIME_NAMES, has_time
from qfl_dask.io.stores import is_zarr, store_type_of, zarr_store
from qfl_dask.io.tables import is_table
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, PathLike, is_path, locate, suffix_of

Raster: TypeAlias = "PathLike | xr.DataArray | xr.Dataset | da.Array | Array"


def open_planes(source: Any, wanted: Wanted) -> xr.DataArray:
    """Open one file or array as lazy (band, y, x), with its name in `encoding["source"]`."""
    planes = as_planes(source, wanted)
    planes.encoding.pop(READER, None)
    return values.with_scale_applied(planes)


def _has_time_axis(array: Any) -> bool:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return any(TIME_NAMES.fullmatch(str(name)) for name in names or ())


def is_raster(path: Location) -> bool:
    """Whether a path holds one raster, rather than a collection of images or a table."""
    if kind := store_type_of(path):
        return kind in VARIABLES
    if is_zarr(path):
        node = zarr.open(zarr_store(path), mode="r")
        arrays = [node] if isinstance(node, zarr.Array) else node.array_values()
        return all(array.ndim < 4 or _has_time_axis(array) for array in arrays)
    is_file = path.is_file() and not stl10_file(path) and not is_table(path)
    return is_file or products.is_product(path) or (path.is_dir() and (path / "hdr.adf").is_file())


def identity_of(cube: xr.DataArray) -> str:
    """A token for a cube from `open_raster`. It changes if the files or the options do."""
    cube = values.as_stored(cube)
    grid = Grid.of(cube)
    bands = {name: x.values.tolist() for name, x in cube.coords.items() if x.dims == ("band",)}
    return tokenize(cube.data.name, grid and grid.identity, bands, str(values.nodata_of(cube)))


@guards_inputs()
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
    mask_band: int | str | Sequence[int | str] | None = None,
    bounds: Sequence[float] | None = None,
    rgb: Sequence[int | str] | None = None,
    dates: "PathLike | Sequence[Any] | None" = None,
    period: Sequence[Any] | None = None,
) -> xr.DataArray:
    """Open a file, URL, STAC item or array as lazy (band, y, x). A list is the bands of one scene.

    The CRS is at `.rio.crs`. Bands may have the coordinates `band_name`, `wavelength` (in
    nanometres) and `good`. A declared scale and offset are applied. Nodata is NaN, so integers that
    have any become floats; only a map of classes keeps its integers, and `attrs["nodata"]`.

    A time series comes as (time, band, y, x), in order of date. It is an array, NetCDF file or zarr
    store with a dimension of dates, a STAC item collection, or a manifest with a column `date`.

    Parameters
    ----------
    variable : the array to take from a file that has several; or "a,b,c" for one a band.
    band_axis : where a bare array has its bands, "first", "middle" or "last".
    bands : the bands or STAC assets to keep, by name or by number from 1.
    band_names : names for the bands that are kept.
    nodata, scale, offset : for a source that does not declare its own. A pixel model remembers
        them, and applies them again to a raster that is opened without any.
    resolution : the side of a pixel, in the units of the CRS. By default, the finest band's.
    mask : a raster on any grid, or a layer, asset or variable of the source. Pixels become nodata
        where it has one of `mask_values`, or one of `mask_bits` set. Planet's UDM2 and EMIT's mask
        need neither.
    mask_band : the band or bands to read in a mask that has several, by name or number from 1.
    bounds : left, bottom, right and top of the area to keep, in the raster's CRS. A pixel model
        also reads the ground around it, unless the cube has since been computed or changed.
    rgb : the bands that pictures show as red, green and blue; or one, in grey.
    dates : make a series of a source that has none: a list, or a text file with one a line. Each
        is of a raster in `source`, or else of a band in rasters that each hold one variable.
    period : the first and the last date to keep of a series.
    """
    if isinstance(source, list | tuple) and not source:
        raise InputError("Name at least one raster.")
    reading: dict[str, Any] = {
        "variable": variable, "band_axis": band_axis, "bands": bands, "band_names": band_names,
        "nodata": nodata, "scale": scale, "offset": offset, "resolution": resolution,
        "mask": mask, "mask_values": mask_values, "mask_bits": mask_bits, "mask_band": mask_band,
        "bounds": bounds, "rgb": rgb,
    }  # fmt: skip
    given = {k: x for k, x in reading.items() if x is not None and not _is_empty(k, x)}
    if (series := series_of(source)) and not given and dates is period is None:
        return series.array
    if is_path(source) and is_table(str(source)):
        from qfl_dask.io.rasters import raster_lists  # late, as it opens rasters with this function

        if raster_lists.is_series_manifest(str(source)):
            return raster_lists.open_rasters(
                str(source), dates=dates, period=period, **given
            ).only()
    with small_chunks():
        is_series = dates is not None or _may_be_series(source)
        scenes = dated_scenes(source, Wanted(3, variable, band_axis), dates) if is_series else None
    if scenes:
        return open_dates(scenes, period=period, **given)
    if period is not None:
        raise InputError("`period` is for a time series, and this raster has no dates.")
    return open_scene(source, **given)


def _is_empty(name: str, value: Any) -> bool:
    return name in ("mask_values", "mask_bits") and not len(value)


def _may_be_series(source: Any) -> bool:
    """Whether a source is of a kind that can hold its own dates."""
    if isinstance(source, list | tuple):
        return len(source) == 1 and _may_be_series(source[0])
    if not is_path(source):
        return has_time(source) or bool(series_of(source))
    return suffix_of(source) in (*CONTAINER_SUFFIXES, *stac.SUFFIXES) or is_zarr(locate(source))


def open_dates(scenes: DatedScenes, **reading: Any) -> xr.DataArray:
    """These scenes as `open_raster` gives them: a series, or a raster if they have one date."""
    series = open_series(scenes, **reading)
    return series.array if len(series.dates) > 1 else values.shown_with_nan(series.cubes[0])


@guards_inputs()
def open_stored(source: "Raster | Sequence[Raster]", **reading: Any) -> xr.DataArray:
    """As `open_raster`, but integers stay integers, and `attrs["nodata"]` marks their nodata.

    A time series comes as its (band, y, x) composite, from which `series_of` gives it back.
    """
    opened = open_raster(source, **reading)
    return series.composite if (series := series_of(opened)) else values.as_stored(opened)

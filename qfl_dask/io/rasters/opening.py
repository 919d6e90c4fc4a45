"""Cubes from any source."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from qfl_dask.errors import InputError
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.band_layouts import band_coords
from qfl_dask.io.rasters import values
from qfl_dask.io.rasters.array_files import BandAxis, Wanted
from qfl_dask.io.rasters.folders import is_raster as is_raster
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.lazy_files import READER, small_chunks
from qfl_dask.io.rasters.manifests import (
    RasterFiles,
    is_series_manifest,
    only_raster,
    read_manifest,
)
from qfl_dask.io.rasters.options import RasterOptions
from qfl_dask.io.rasters.scenes import open_scene
from qfl_dask.io.rasters.scenes import with_margin as with_margin
from qfl_dask.io.rasters.series import series_of
from qfl_dask.io.rasters.series_opening import DatedScenes, dated_scenes, open_series
from qfl_dask.io.rasters.sources import UNNAMED as UNNAMED
from qfl_dask.io.rasters.sources import as_planes
from qfl_dask.io.rasters.time_axes import IsSeries
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike, is_path

Raster: TypeAlias = "PathLike | xr.DataArray | xr.Dataset | da.Array | Array"


def open_planes(source: Any, wanted: Wanted) -> xr.DataArray:
    """Open one file or array as lazy (band, y, x), with its name in `encoding["source"]`."""
    planes = as_planes(source, wanted)
    planes.encoding.pop(READER, None)
    return values.with_scale_applied(planes)


def identity_of(cube: xr.DataArray) -> str:
    """A token for a cube from `open_raster`. It changes if the files or the options do."""
    cube = values.as_stored(cube)
    grid = Grid.of(cube)
    bands = {name: x.values.tolist() for name, x in band_coords(cube).items()}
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
    mask : a raster on any grid, or a layer, asset, variable or band of the source. Pixels become
        nodata where it has one of `mask_values`, or one of `mask_bits` set. Planet's UDM2 and
        EMIT's mask need neither.
    mask_band : the band or bands to read in a mask that has several, by name or number from 1.
        Without `mask`, they are the source's own, and are left out unless `bands` names them.
    bounds : left, bottom, right and top of the area to keep, in the raster's CRS. A pixel model
        also reads the ground around it, unless the cube has since been computed or changed.
    rgb : the bands that pictures show as red, green and blue; or one, in grey.
    dates : make a series of a source that has none: a list, or a text file with one a line. Each
        is of a raster in `source`, or else of a band in rasters that each hold one variable.
    period : the first and the last date to keep of a series.
    """
    options = RasterOptions(
        variable, band_axis, bands, band_names, nodata, scale, offset, resolution,
        mask, mask_values, mask_bits, mask_band, bounds, rgb, dates, period,
    )  # fmt: skip
    if isinstance(source, list | tuple) and not source:
        raise InputError("Name at least one raster.")
    if (series := series_of(source)) and options.are_defaults:
        return series.array
    if is_path(source) and is_series_manifest(str(source)):
        return open_listed(only_raster(read_manifest(str(source))), options)
    return _open(source, options)


def _open(source: Any, options: RasterOptions) -> xr.DataArray:
    first = source[0] if isinstance(source, list | tuple) else source
    if options.dates is None and options.period is None and not series_of(first):
        with suppress(IsSeries):
            return open_scene(source, options)
    with small_chunks():
        scenes = dated_scenes(source, options.wanted, options.dates)
    if scenes:
        return _open_dates(scenes, options)
    if options.period is not None:
        raise InputError("`period` is for a time series, and this raster has no dates.")
    return open_scene(source, options)


def _open_dates(scenes: DatedScenes, options: RasterOptions) -> xr.DataArray:
    series = open_series(scenes, options)
    return series.array if len(series.dates) > 1 else values.shown_with_nan(series.cubes[0])


@guards_inputs()
def open_listed(raster: RasterFiles, options: RasterOptions) -> xr.DataArray:
    """A raster or a series of a list, as `open_raster` gives it. Its own mask comes first."""
    options = replace(options, mask=raster.mask or options.mask)
    if not raster.scenes:
        return _open(raster.files, options)
    if options.dates is not None:
        raise InputError("The manifest gives every scene its date, so leave out `dates`.")
    files, dates, masks = zip(*((x.files, x.date, x.mask) for x in raster.scenes), strict=True)
    scenes = DatedScenes(raster.name, files, np.array(dates, "datetime64[D]"), masks)
    return _open_dates(scenes, options)


@guards_inputs()
def open_stored(source: "Raster | Sequence[Raster]", **reading: Any) -> xr.DataArray:
    """Open a raster as `open_raster` does, but keep integers, with their nodata in the attributes.

    A time series comes as its (band, y, x) composite, from which `series_of` gives it back.
    """
    return stored_form(open_raster(source, **reading))


def stored_form(opened: xr.DataArray) -> xr.DataArray:
    """What `open_raster` gave, as `open_stored` would have given it."""
    return series.composite if (series := series_of(opened)) else values.as_stored(opened)

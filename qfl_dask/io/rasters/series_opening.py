"""A time series from any source. Each date is opened as any raster is, and then they are joined."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.band_layouts import band_coords
from qfl_dask.io.dates import as_dates, as_period
from qfl_dask.io.rasters import stac, stacking
from qfl_dask.io.rasters.array_files import DIMS, Wanted
from qfl_dask.io.rasters.lazy_files import small_chunks
from qfl_dask.io.rasters.options import RasterOptions, is_layer_name
from qfl_dask.io.rasters.scenes import open_scene
from qfl_dask.io.rasters.series import Series, series_of
from qfl_dask.io.rasters.series_joining import join_dates
from qfl_dask.io.rasters.sources import UNNAMED, as_planes
from qfl_dask.io.rasters.spectra import CHOSEN_BANDS, select_bands
from qfl_dask.io.rasters.time_axes import Dated, IsSeries, dates_along, on_each_date, time_dim
from qfl_dask.io.rasters.values import as_stored
from qfl_dask.io.unreadable import reading
from qfl_dask.kernels import Array
from qfl_dask.locations import existing, is_path, locate
from qfl_dask.signatures import shown

MAX_SCENES = 5000


class DatedScenes(NamedTuple):
    """The scenes of a series before they are opened. Several may have one date."""

    name: str
    sources: Sequence[Any]  # each is what `open_scene` takes
    dates: Array
    masks: Sequence[str | None] = ()  # one for each, where the source lists them


def _name_of(source: Any) -> str:
    if isinstance(source, list | tuple):
        first = _name_of(source[0])
        return f"{first} (with the other files)" if len(source) > 1 else first
    name = source if is_path(source) else getattr(source, "encoding", {}).get("source", UNNAMED)
    return shown(str(name))


def _listed_dates(dates: Any) -> Array:
    """From a list, or from a text file with one date a line."""
    if not is_path(dates):
        return as_dates(dates, "`dates`")
    with reading(dates, OSError):
        lines = existing(dates).read_text("utf-8-sig").splitlines()
    return as_dates(filter(str.strip, lines), str(dates))


def _of_array(array: Dated, name: str, dates: Array | None) -> DatedScenes:
    variables = [array] if isinstance(array, xr.DataArray) else array.values()
    dim = next(filter(None, map(time_dim, variables)))
    if dates is None:
        dates = dates_along(array, dim, name)
    return DatedScenes(name, on_each_date(array, dim), dates)


def _of_bands(variables: Sequence[Any], wanted: Wanted, dates: Array) -> DatedScenes:
    """Rasters that each hold one variable, with a band for each date."""
    cubes = [as_planes(variable, wanted) for variable in variables]
    for cube in cubes:
        if len(cube) != len(dates):
            raise InputError(
                f"`dates` lists {len(dates)} dates, but there are {len(variables)} raster(s), and "
                f"{cube.encoding['source']} has {len(cube)} band(s). Give a date for each raster, "
                "or for each band."
            )
    stack = open_scene(cubes, RasterOptions())
    stack = stack.drop_vars(band_coords(stack))
    names = np.array([locate(x).stem for x in variables if is_path(x)], object)
    scenes = []
    for number in range(len(dates)):
        scene = select_bands(as_stored(stack), range(number + 1, len(stack) + 1, len(dates)))
        del scene.attrs[CHOSEN_BANDS]
        is_named = len(set(names)) == len(scene) > 1
        scenes.append(scene.assign_coords(band_name=("band", names)) if is_named else scene)
    return DatedScenes(_name_of(variables), scenes, dates)


def dated_scenes(source: Any, wanted: Wanted, dates: Any = None) -> DatedScenes | None:
    """The scenes of a source that is a series, or that `dates` makes one. None for any other."""
    sources = list(source) if isinstance(source, list | tuple) else [source]
    first, name = sources[0], _name_of(source)
    days = None if dates is None else _listed_dates(dates)
    if len(sources) > 1 and days is not None and len(days) == len(sources):
        return DatedScenes(name, sources, days)
    if len(sources) == 1:
        if (series := series_of(first)) and days is None:
            return DatedScenes(name, series.cubes, series.dates)
        if stac.is_stac_file(first):
            items = stac.read_items(str(first))
            found = as_dates([item.date for item in items], name)
            return DatedScenes(name, items, found) if len(items) > 1 else None
        if days is not None and getattr(first, "ndim", 3) == 4 and not hasattr(first, "dims"):
            first = xr.DataArray(first, dims=("time", *DIMS))
        try:
            as_planes(first, wanted)
        except IsSeries as error:
            return _of_array(error.array, name, days)
    return None if days is None else _of_bands(sources, wanted, days)


def _masks_for(scenes: DatedScenes, mask: Any) -> Sequence[Any]:
    """A mask for each scene: from a list, from a series of masks, or the same one for all."""
    if isinstance(mask, list | tuple):
        if len(mask) != len(scenes.dates):
            raise InputError(f"Give `mask` once, or once for each of {len(scenes.dates)} scenes.")
        return mask
    if mask is None or is_layer_name(mask):
        return [mask] * len(scenes.dates)
    if (masks := dated_scenes(mask, Wanted(3))) is None:
        cube = as_planes(mask, Wanted(3))
        if len(cube) != len(scenes.dates):
            return [cube] * len(scenes.dates)
        return [select_bands(cube, [number + 1]) for number in range(len(cube))]
    if np.array_equal(masks.dates, scenes.dates):
        return masks.sources
    if len(lacking := np.setdiff1d(scenes.dates, masks.dates)):
        raise InputError(f"The mask {masks.name} lacks the date(s) {few(lacking, 4)}.")
    by_date = dict(zip(masks.dates, masks.sources, strict=True))
    return [by_date[date] for date in scenes.dates]


def _open_date(source: Any, name: str, options: RasterOptions) -> xr.DataArray:
    if isinstance(source, xr.DataArray | xr.Dataset):
        source = source.copy()
        source.encoding["source"] = name
    return as_stored(open_scene(source, options))


def _numbers_within(scenes: DatedScenes, period: Any) -> list[int]:
    """The indices of the scenes that lie in a period, or of all if that is None."""
    name, sources, dates, _ = scenes
    if len(dates) != len(sources):
        raise InputError(f"`dates` lists {len(dates)} dates, but {name} has {len(sources)}.")
    if len(sources) > MAX_SCENES:
        raise InputError(f"{name} has {len(sources):,} scenes, over the limit of {MAX_SCENES:,}.")
    if len(undated := np.flatnonzero(np.isnat(dates))):
        raise InputError(f"{name} has no date for its scene(s) {few(undated + 1)}, counted from 1.")
    first, last = (dates.min(), dates.max()) if period is None else as_period(period)
    if not len(kept := np.flatnonzero((dates >= first) & (dates <= last)).tolist()):
        raise InputError(
            f"{name} runs from {dates.min()} to {dates.max()}, and has no date in the `period` "
            f"from {first} to {last}."
        )
    return list(kept)


def open_series(scenes: DatedScenes, options: RasterOptions) -> Series:
    """Open each scene, and join them on one grid."""
    kept = _numbers_within(scenes, options.period)
    cubes, has_masks = [], any(scenes.masks)
    with small_chunks():
        given = _masks_for(scenes, options.mask)
        for number in kept:
            mask = (scenes.masks and scenes.masks[number]) or given[number]
            name = f"{scenes.name} on {scenes.dates[number]}"
            own = replace(options, mask=mask, bounds=None)  # the scenes may be in several CRSs
            own = own.unmasked() if has_masks and mask is None else own
            cubes.append(_open_date(scenes.sources[number], name, own))
    series = join_dates(cubes, scenes.dates[kept], scenes.name)
    if options.bounds is None:
        return series
    return series.cropped(stacking.spans_within(series.like, options.bounds))

"""Training on time series: their temporal features stand in for the bands of a raster."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.calendar import YEAR, days_since
from qfl_dask.features.cube import Cube, gather
from qfl_dask.features.statistics import sampled_tiles
from qfl_dask.features.temporal import SeasonSample, TemporalComponents
from qfl_dask.features.validity import is_data, valid_pixels
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.dates import year_of
from qfl_dask.io.rasters.series import Series, series_of
from qfl_dask.io.rasters.values import stored_dtype
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.kernels import Array
from qfl_dask.kernels.value_range import ValueRange
from qfl_dask.pixels.bands import (
    Bands,
    SeriesInput,
    common_bands,
    good_bands,
    reading_of,
    require_read_alike,
)
from qfl_dask.pixels.label_sample import Pixels

_SAMPLED_TILES, _SAMPLED_PIXELS, _LABELLED_PIXELS = 12, 4000, 500
_MOST_VALUES = 1 << 24  # in the sample


def _n_clear(block: Array, nodata: float | None) -> int:
    return int(np.count_nonzero(valid_pixels(block, nodata)))


def clear_shares(series: Series) -> list[float]:
    """The share of each date's pixels that has data in all good bands, in up to 64 tiles."""
    like = Cube.of(series.like, np.flatnonzero(good_bands(series.like)))
    tiles = [tile for _, tile in sampled_tiles([like])]
    dates = [replace(like, data=scene) for scene in series.scenes]

    def task(date: int, tile: int) -> Task:
        return Task(None, _n_clear, dates[date].read(tiles[tile]), like.nodata)

    blocks = Blocks(f"clear-{series.token}", (len(dates), len(tiles)), task, series.scenes)
    counts = np.reshape(compute_blocks(blocks, "Counting clear pixels"), blocks.shape)
    return list((counts.sum(axis=1) / sum(np.ptp(x.y) * np.ptp(x.x) for x in tiles)).tolist())


def _places(cubes: Sequence[Cube], labelled: Sequence[Pixels], count: int) -> list[Array]:
    """For each cube, (pixels, 2): rows and columns in a few tiles. A few more are labelled ones,
    so that a rare class is among them."""
    owners = [cube.tile_at(at.y, at.x) for cube, at in zip(cubes, labelled, strict=True)]
    cubes = [
        replace(cube, labelled_tiles=np.unique(numbers).tolist())
        for cube, numbers in zip(cubes, owners, strict=True)
    ]
    tiles, random = sampled_tiles(cubes, _SAMPLED_TILES), np.random.default_rng(0)
    n_pixels = sum(np.ptp(tile.y) * np.ptp(tile.x) for _, tile in tiles)
    n_labelled, places = sum(map(len, owners)), []
    for cube, at, numbers in zip(cubes, labelled, owners, strict=True):
        own = [tile for one, tile in tiles if one is cube]
        is_drawn = np.isin(numbers, [tile.number for tile in own])
        is_drawn &= random.random(len(numbers)) * n_labelled < _LABELLED_PIXELS
        found = [np.column_stack([at.y, at.x])[is_drawn]]
        for tile in own:
            is_drawn = random.random((np.ptp(tile.y), np.ptp(tile.x))) * n_pixels < count
            found.append(np.argwhere(is_drawn) + np.array([tile.y[0], tile.x[0]]))
        places.append(np.unique(np.vstack(found), axis=0))
    return places


def _sampled(series: Series, bands: Array, places: Array) -> Array:
    """float32 (pixels, dates, bands), with NaN for nodata."""
    like, (y, x) = Cube.of(series.like, bands), places.T
    dates = [replace(like, data=scene) for scene in series.scenes]
    tables = gather([(date, [date.spectra], y, x) for date in dates], "Sampling the series")
    values = np.stack(tables, axis=1)
    return np.where(is_data(values, like.nodata), values, np.nan).astype(np.float32)


def _first_year(series: Series, reference: Series) -> int:
    """The year in which a series' season starts, if it is the same season as another's."""
    ours, theirs = (days_since(1970, x.dates[[0, -1]]).mean() for x in (series, reference))
    return year_of(reference.dates[0]) + round(float(ours - theirs) / YEAR)


def learn_series_input(
    rasters: Sequence[xr.DataArray], labelled: Sequence[Pixels]
) -> SeriesInput | None:
    """How a model will read these training rasters, if they are time series."""
    if not (found := list(filter(None, map(series_of, rasters)))):
        return None
    if len(found) < len(rasters):
        other = next(x for x in rasters if not series_of(x)).encoding["source"]
        raise InputError(
            f"{found[0].source} is a time series, and {other} is not one, or has other pixels "
            "than the rest. Train on series alone, at one pixel size (`resolution`)."
        )
    likes, reference = [x.like for x in found], max(found, key=lambda x: len(x.dates))
    require_read_alike(likes)
    bands = common_bands(likes)
    count = min(_SAMPLED_PIXELS, _MOST_VALUES // (len(reference.dates) * len(bands[0])))
    places = _places(list(map(Cube.of, likes)), labelled, count)
    drawn = [each for each in zip(found, bands, places, strict=True) if len(each[2])]
    tables = [_sampled(*each) for each in drawn]
    alive = np.any([~np.isnan(table).all(axis=(0, 1)) for table in tables], axis=0)
    samples = []
    for (series, _, _), table in zip(drawn, tables, strict=True):
        is_clear = ~np.isnan(table[:, :, alive]).any(axis=2) & alive.any()
        if is_clear.any():
            values = np.where(is_clear[:, :, None], table[:, :, alive], np.nan)
            year, seen = _first_year(series, reference), values[is_clear.any(axis=1)]
            samples.append(SeasonSample(year, days_since(year, series.dates), seen))
    if not samples:
        raise InputError(f"{found[0].source} has no clear date at its labels. Check its `mask`.")
    components = TemporalComponents.learn(year_of(reference.dates[0]), samples, found[0].source)
    observed = samples[0].values[~np.isnan(samples[0].values[:, :, 0])]
    extent = ValueRange.of(observed, stored_dtype(likes[0]).name)
    of_dates = Bands(
        BandLayout.of(likes[0]), bands[0][alive].tolist(), extent, reading_of(likes[0])
    )
    return SeriesInput(of_dates, components)

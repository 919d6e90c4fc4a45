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
from qfl_dask.pixels.bands import Bands, SeriesInput, common_bands, good_bands
from qfl_dask.pixels.label_sample import Pixels
from qfl_dask.pixels.reading_alike import reading_of, require_read_alike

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
    return list((counts.sum(axis=1) / sum(tile.size for tile in tiles)).tolist())


def _drawn_pixels(cubes: Sequence[Cube], labelled: Sequence[Pixels], count: int) -> list[Array]:
    """For each cube, the rows and columns of a sample from a few tiles, as (pixels, 2).

    About `count` are drawn at random. A few more are labelled, so that a rare class is among them.
    """
    owners = [cube.tile_at(at.y, at.x) for cube, at in zip(cubes, labelled, strict=True)]
    cubes = [
        replace(cube, labelled_tiles=np.unique(numbers).tolist())
        for cube, numbers in zip(cubes, owners, strict=True)
    ]
    tiles, random = sampled_tiles(cubes, _SAMPLED_TILES), np.random.default_rng(0)
    n_pixels = sum(tile.size for _, tile in tiles)
    n_labelled, positions = sum(map(len, owners)), []
    for cube, at, numbers in zip(cubes, labelled, owners, strict=True):
        own = [tile for one, tile in tiles if one is cube]
        is_drawn = np.isin(numbers, [tile.number for tile in own])
        is_drawn &= random.random(len(numbers)) * n_labelled < _LABELLED_PIXELS
        found = [np.column_stack([at.y, at.x])[is_drawn]]
        for tile in own:
            is_drawn = random.random(tile.shape) * n_pixels < count
            found.append(np.argwhere(is_drawn) + np.array([tile.y[0], tile.x[0]]))
        positions.append(np.unique(np.vstack(found), axis=0))
    return positions


def _sampled(series: Series, bands: Array, positions: Array) -> Array:
    """float32 (pixels, dates, bands), with NaN for nodata."""
    like, (y, x) = Cube.of(series.like, bands), positions.T
    dates = [replace(like, data=scene) for scene in series.scenes]
    tables = gather([(date, [date.spectra], y, x) for date in dates], "Sampling the series")
    values = np.stack(tables, axis=1)
    return np.where(is_data(values, like.nodata), values, np.nan).astype(np.float32)


def _first_year(series: Series, reference: Series) -> int:
    """The year in which a series' season starts, if it is the same season as another's."""
    ours, theirs = (days_since(1970, x.dates[[0, -1]]).mean() for x in (series, reference))
    return year_of(reference.dates[0]) + round(float(ours - theirs) / YEAR)


def _season(series: Series, values: Array, reference: Series) -> SeasonSample:
    """Those of (pixels, dates, bands) that are ever clear. A date is clear if all its bands are."""
    is_clear = np.asarray(~np.isnan(values).any(axis=2))
    values = np.where(is_clear[:, :, None], values, np.nan)[is_clear.any(axis=1)]
    year = _first_year(series, reference)
    return SeasonSample(year, days_since(year, series.dates), values)


def learn_series_input(rasters: Sequence[xr.DataArray], labelled: Sequence[Pixels]) -> SeriesInput:
    """How a model will read these training rasters, of which at least one is a time series."""
    found = list(filter(None, map(series_of, rasters)))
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
    positions = _drawn_pixels(list(map(Cube.of, likes)), labelled, count)
    tables = [
        (series, _sampled(series, own_bands, at))
        for series, own_bands, at in zip(found, bands, positions, strict=True)
        if len(at)
    ]
    has_data = np.any([~np.isnan(table).all(axis=(0, 1)) for _, table in tables], axis=0)
    seasons = (_season(series, table[:, :, has_data], reference) for series, table in tables)
    samples = [season for season in seasons if season.values.size]
    if not samples:
        raise InputError(f"{found[0].source} has no clear date at its labels. Check its `mask`.")
    components = TemporalComponents.learn(year_of(reference.dates[0]), samples, found[0].source)
    observed = samples[0].values[~np.isnan(samples[0].values[:, :, 0])]
    extent = ValueRange.of(observed, stored_dtype(likes[0]).name)
    layout, used = BandLayout.of(likes[0]), bands[0][has_data].tolist()
    return SeriesInput(Bands(layout, used, extent, reading_of(likes[0])), components)

"""A time series: the same bands on one grid, for each of several dates.

Users see it as (time, band, y, x). Inside the package it travels as a (band, y, x) composite, which
has its grid and its bands and can be drawn, and from which `series_of` gives the dates again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from qfl_dask.errors import InputError
from qfl_dask.io.rasters import reshaping, stacking, values
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.tiling import Span
from qfl_dask.kernels import Array
from qfl_dask.kernels.value_range import LARGEST_VALUE

CLEAR_DATES = "clear_dates"  # the layer of a map that counts them

_SERIES = "series"  # in the encoding, by the Dask name of the array that stands for it
_MOST_IN_COMPOSITE = 12


def _floats(block: Array, nodata: Any) -> Array:
    """(band, y, x) with NaN in every band where any lacks data."""
    is_missing = ~(np.abs(block) < LARGEST_VALUE) if block.dtype.kind == "f" else False
    is_missing = np.broadcast_to(is_missing | (block == nodata), block.shape)
    return values.blanked(block, np.asarray(is_missing.any(axis=0)))


def _median(nodata: Any, *blocks: Array) -> Array:
    planes = [_floats(block, nodata) for block in blocks]
    ordered = np.sort([x for x in planes if not np.isnan(x[0]).all()] or planes[:1], axis=0)
    counts = np.count_nonzero(~np.isnan(ordered), axis=0)[None]
    low, high = (np.take_along_axis(ordered, at, 0)[0] for at in ((counts - 1) // 2, counts // 2))
    return np.asarray((low + high) / 2)


def median_of(scenes: Sequence[da.Array], nodata: Any, token: str) -> da.Array:
    """Each pixel's median over the scenes that show it clear, or NaN."""

    def task(*index: int) -> Task:
        return Task(None, _median, nodata, *(TaskRef((x.name, *index)) for x in scenes))

    blocks = Blocks(f"median-{token}", scenes[0].numblocks, task, scenes)
    return blocks.as_array(scenes[0].chunks, np.result_type(scenes[0].dtype, np.float32))


def _as_step(block: Array, nodata: Any) -> Array:
    return values.blanked(block, block == nodata)[None]


@dataclass(frozen=True, eq=False)
class Series:
    """Scenes of distinct dates, in order, that are alike in grid, bands, chunks and nodata."""

    like: xr.DataArray  # any one scene, for its coordinates and attributes
    scenes: Sequence[da.Array]  # (band, y, x), with all the bands in each chunk
    dates: Array  # datetime64[D]
    cropped_from: "tuple[Series, Sequence[Span]] | None" = None

    @property
    def source(self) -> str:
        return str(self.like.encoding["source"])

    @cached_property
    def token(self) -> str:
        return tokenize([x.name for x in self.scenes], self.dates, str(values.nodata_of(self.like)))

    @property
    def cubes(self) -> list[xr.DataArray]:
        """The scene of each date, as it is stored."""
        return [self.like.copy(deep=False, data=scene) for scene in self.scenes]

    def on_dates(self, indices: Any) -> Self:
        """The series with only these of its dates."""
        kept = np.arange(len(self.dates))[indices]
        whole = self.cropped_from and (self.cropped_from[0].on_dates(kept), self.cropped_from[1])
        scenes = [self.scenes[number] for number in kept]
        return replace(self, scenes=scenes, dates=self.dates[kept], cropped_from=whole)

    def cropped(self, spans: Sequence[Span]) -> Self:
        """These rows and columns. The result remembers the ground around it."""
        scenes = [reshaping.crop(x, (0, len(x)), *spans) for x in self.scenes]
        like = stacking.cropped(self.like, spans)
        return replace(self, like=like, scenes=scenes, cropped_from=(self, spans))

    def _standing_for_it(self, array: xr.DataArray) -> xr.DataArray:
        array.encoding = array.encoding | {_SERIES: {array.data.name: self}}
        return array

    @cached_property
    def composite(self) -> xr.DataArray:
        """Lazy (band, y, x): the median of up to twelve dates, evenly spread."""
        picks = np.unique(np.linspace(0, len(self.scenes) - 1, _MOST_IN_COMPOSITE).round())
        scenes = [self.scenes[int(number)] for number in picks]
        median = median_of(scenes, values.nodata_of(self.like), self.token)
        return self._standing_for_it(values.with_marker(self.like, median, np.nan))

    @cached_property
    def array(self) -> xr.DataArray:
        """Lazy (time, band, y, x), with NaN for nodata."""
        nodata, first, scenes = values.nodata_of(self.like), self.scenes[0], self.scenes

        def task(date: int, *index: int) -> Task:
            return Task(None, _as_step, TaskRef((scenes[date].name, *index)), nodata)

        blocks = Blocks(f"series-{self.token}", (len(scenes), *first.numblocks), task, scenes)
        chunks = (1,) * len(scenes), *first.chunks
        data = blocks.as_array(chunks, np.result_type(first.dtype, np.float32))
        shown = values.with_marker(self.like, first, np.nan)
        coords = {"time": self.dates.astype("datetime64[ns]"), **shown.coords}
        array = xr.DataArray(data, coords, ("time", *shown.dims), attrs=shown.attrs)
        array.encoding = shown.encoding
        return self._standing_for_it(array)


def series_of(array: Any) -> Series | None:
    """The series that an array stands for, unless it has been changed since it was opened."""
    if not isinstance(array, xr.DataArray) or array.chunks is None:
        return None
    series: Series | None = array.encoding.get(_SERIES, {}).get(array.data.name)
    if series is None or not array.coords.equals(
        (series.array if array.ndim == 4 else series.composite).coords
    ):
        return None
    return series


def require_one_date(cube: xr.DataArray, user: str) -> None:
    """Refuse a series. `user` names what takes only a raster of one date."""
    if series := series_of(cube):
        raise InputError(
            f"{series.source} is a time series of {len(series.dates)} dates, and {user} takes a "
            "raster of one. Choose a date with `period`, or give that date's files."
        )

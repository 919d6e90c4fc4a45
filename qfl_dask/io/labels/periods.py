"""Labels that hold for a period, and the seasons of a time series that they train on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.dates import as_dates, year_of
from qfl_dask.io.rasters.series import series_of
from qfl_dask.io.tables import find_column
from qfl_dask.kernels import Array

OUT_OF_PERIOD = "off the raster, or of a period that the series does not cover"

_STARTS = ("from", "start", "startdate", "datefrom", "fromdate", "validfrom")
_ENDS = ("to", "end", "enddate", "dateto", "todate", "validto")
_EARLIEST, _LATEST = np.datetime64("1800-01-01"), np.datetime64("2300-01-01")
_ONE_SEASON = 400  # days. A longer series is cut into years
_LEAST_COVERED = 0.7  # of a season, by the dates of the series


@dataclass(frozen=True, eq=False)
class Periods:
    """When each shape holds. The cells are read as dates only if the raster is a series."""

    source: str
    cells: Array  # (shapes, 2)

    @classmethod
    def of(cls, columns: Mapping[Any, pd.Series], rows: Array, source: str) -> Self | None:
        """Of these rows of a table, if it has a column for the start and one for the end."""
        names = [find_column(columns, known) for known in (_STARTS, _ENDS)]
        if None in names:
            return None
        return cls(source, np.column_stack([columns[x].to_numpy(object)[rows] for x in names]))

    @cached_property
    def days(self) -> Array:
        """(shapes, 2): the first day and the last. A blank is an open end."""
        days = as_dates(self.cells.ravel(), self.source).reshape(-1, 2)
        days = np.where(np.isnat(days), [_EARLIEST, _LATEST], days)
        if len(backwards := days[days[:, 0] > days[:, 1]]):
            start, end = backwards[0]
            raise InputError(f"{self.source} has a label from {start} to {end}, which is earlier.")
        return days

    def hold_for(self, dates: Array) -> Array:
        """Which periods share with these dates at least half of the shorter of the two."""
        starts, ends = self.days.T
        shared = np.minimum(ends, dates[-1]) - np.maximum(starts, dates[0])
        return np.asarray(2 * shared >= np.minimum(ends - starts, dates[-1] - dates[0]))


def _usual_season(days: Array) -> tuple[np.datetime64, np.datetime64]:
    """The start and the end of the commonest period, cut to a year."""
    is_closed = (days[:, 0] > _EARLIEST) & (days[:, 1] < _LATEST)
    if not is_closed.any():
        start = days[(days > _EARLIEST) & (days < _LATEST)][0]
        return start, start + 365
    distinct, counts = np.unique(days[is_closed].astype(int), axis=0, return_counts=True)
    start, end = distinct[counts.argmax()].astype("datetime64[D]")
    return start, min(end, start + 365)


def _in_year(day: np.datetime64, years_later: int) -> np.datetime64:
    return np.datetime64((pd.Timestamp(day) + pd.DateOffset(years=years_later)).date())


def seasons_of(cube: xr.DataArray, periods: Sequence[Periods]) -> list[xr.DataArray]:
    """A series of several years as one for each season, if labels have periods. Else the cube."""
    series = series_of(cube)
    if not series or not periods or np.ptp(series.dates).astype(int) <= _ONE_SEASON:
        return [cube]
    days = np.concatenate([some.days for some in periods])
    if np.all(days == [_EARLIEST, _LATEST]):
        return [cube]
    (start, end), dates, seasons = _usual_season(days), series.dates, []
    for shift in range(year_of(dates[0]) - year_of(end), year_of(dates[-1]) - year_of(start) + 1):
        is_in = (dates >= _in_year(start, shift)) & (dates <= _in_year(end, shift))
        is_in &= dates < _in_year(start, shift + 1)
        if is_in.sum() > 1 and np.ptp(dates[is_in]) >= _LEAST_COVERED * (end - start):
            seasons.append(series.on_dates(is_in).composite)
    if not seasons:
        raise InputError(
            f"{series.source} runs from {dates[0]} to {dates[-1]}, and in no year do its dates "
            f"cover the usual period of {periods[0].source}, from {start} to {end}."
        )
    return seasons

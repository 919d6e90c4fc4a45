"""A model's calendar: the days of its season, onto which the dates of any year are brought."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from qfl_dask.errors import InputError, few
from qfl_dask.io.dates import new_year, year_of
from qfl_dask.kernels import Array

MAX_STEPS = 24
YEAR = 365.25

_LEAST_CLEAR = 0.2  # of the clearest date's share, for a date to be a step
_MOST_MARGIN, _LEAST_END_WEIGHT = 31, 0.1
_MOST_AT_ENDS, _MOST_WITHIN = 0.3, 0.45  # the shares of the season that may have no date


def days_since(year: int, dates: Array) -> Array:
    """Dates as days from the first of January of a year."""
    return np.asarray((dates - new_year(year)).astype(float))


@dataclass(frozen=True)
class Calendar:
    """Days, counted from the first of January of the year in which a season starts."""

    year: int  # of a season that the model was trained on
    steps: tuple[float, ...]
    first: float  # of the dates in training, clear or not
    last: float

    def __post_init__(self) -> None:
        is_ordered = len(self.steps) > 1 and np.all(np.diff(self.steps) > 0)
        if not is_ordered or not -YEAR < self.first <= self.steps[0] or not self.last < 1e6:
            raise ValueError("its calendar is not in order")

    @classmethod
    def of(cls, year: int, days: Sequence[Array], clear_shares: Sequence[Array]) -> Self:
        """From the days of each training season, and the share of each day that is clear.

        The steps are the clear enough days of the season that has most, or evenly spaced if those
        are over `MAX_STEPS`.
        """
        seasons = zip(days, clear_shares, strict=True)
        usable = max((x[clear >= _LEAST_CLEAR * clear.max()] for x, clear in seasons), key=len)
        every_day = np.concatenate(days)
        usable = usable if len(usable) > 1 else np.unique(every_day)
        if len(usable) > MAX_STEPS:
            usable = np.linspace(usable[0], usable[-1], MAX_STEPS).round(2)
        return cls(year, tuple(usable.tolist()), float(every_day.min()), float(every_day.max()))

    @property
    def _spacing(self) -> float:
        return float(np.median(np.diff(self.steps)))

    @property
    def _margin(self) -> float:
        return min(max(self._spacing / 2, 8), _MOST_MARGIN)

    def holds(self, days: Array) -> Array:
        """Which days are in the season."""
        return np.asarray((days >= self.first - self._margin) & (days <= self.last + self._margin))

    def weights(self, days: Array) -> Array:
        """(steps, days): each day is shared between the steps on either side of it."""
        steps = np.array(self.steps)
        weights = np.array([np.interp(days, steps, own) for own in np.eye(len(steps))])
        beyond = np.maximum(steps[0] - days, days - steps[-1]).clip(0)
        tapers = (1 - beyond / (2 * self._spacing)).clip(_LEAST_END_WEIGHT)
        return np.asarray(weights * tapers * self.holds(days))

    def _lack(self, days: Array) -> float:
        """The season's time without a date, in units of what is allowed."""
        start, end = self.steps[0], self.steps[-1]
        days = days[self.holds(days)].clip(start, end)
        if not len(days):
            return np.inf
        allowed_at_ends = _MOST_AT_ENDS * (end - start) + self._margin
        at_ends = (days[0] - start + end - days[-1]) / allowed_at_ends
        longest = max(_MOST_WITHIN * (end - start), 1.5 * np.diff(self.steps).max())
        return float(max(at_ends, np.diff(days).max(initial=0) / longest))

    def years_covered(self, dates: Array) -> list[int]:
        """The years in which a season starts that these dates cover."""
        years = range(year_of(dates[0]) - int(self.last / YEAR) - 1, year_of(dates[-1]) + 2)
        lacks = {year: self._lack(days_since(year, dates)) for year in years}
        covered = [year for year, lack in lacks.items() if lack <= 1]
        if covered and self.steps[-1] - self.steps[0] > YEAR:  # such seasons overlap
            return [min(covered, key=lambda year: (lacks[year], abs(year - self.year)))]
        return covered

    def period(self, year: int) -> list[str]:
        """The first and the last date of the season that starts in a year."""
        return [str(new_year(year) + round(day)) for day in (self.first, self.last)]

    def days_of(self, dates: Array, source: str) -> Array:
        """The dates as days of the one season that they cover. Otherwise it is an error."""
        if len(years := self.years_covered(dates)) == 1:
            return days_since(years[0], dates)
        if years:
            raise InputError(
                f"{source} covers {len(years)} of the model's seasons, which start in "
                f"{few(years)}. Choose one with `period`, such as "
                f"{' '.join(self.period(years[-1]))}."
            )
        gaps = np.diff(dates).astype(int)
        gap = f", with up to {gaps.max()} days between two" if len(gaps) else ""
        first, last = self.period(self.year)
        raise InputError(
            f"{source} does not cover the model's season, which ran from {first} to {last} in "
            f"training. Its {len(dates)} dates run from {dates[0]} to {dates[-1]}{gap}. Add dates, "
            "or train on that part of the year with `period`."
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        steps = tuple(map(float, fields["steps"]))
        return cls(int(fields["year"]), steps, float(fields["first"]), float(fields["last"]))

"""Dates as people and files spell them, as days of `datetime64[D]`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError
from qfl_dask.kernels import Array

NO_DATE = np.datetime64("NaT", "D")

_DAY_OF_YEAR = re.compile(r"A?(\d{4})-?(\d{3})")
_YEAR_FIRST = re.compile(r"\d{4}([-/._]\d\d?){1,2}([T ].*)?|\d{8}(T.*)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})( .*)?")
_NAMED_MONTH = re.compile(r"(?=.*\b\d{4}\b).*[A-Za-z]{3}.*")
_YEARS = range(1900, 2200)


def _is_day_first(texts: list[str], source: str) -> bool:
    """Whether dates such as 03/04/2021 have the day first. One of them must show it."""
    found = [match for match in map(_YEAR_LAST.fullmatch, texts) if match]
    firsts, seconds = ([int(match[group]) for match in found] for group in (1, 3))
    if max(seconds, default=0) > 12:
        return False
    if firsts == seconds or max(firsts) > 12 or all(match[2] == "." for match in found):
        return True
    example = next(match[0] for match in found if int(match[1]) != int(match[3]))
    raise InputError(
        f"{source} has dates such as {example}, where the day or the month may come first. "
        "Write them as YYYY-MM-DD."
    )


def _parsed(text: str, is_day_first: bool) -> date | None:
    with suppress(ValueError, OverflowError):
        if match := _DAY_OF_YEAR.fullmatch(text):
            day = date(int(match[1]), 1, 1) + timedelta(int(match[2]) - 1)
            return day if day.year == int(match[1]) else None
        if match := _YEAR_LAST.fullmatch(text):
            first, second = int(match[1]), int(match[3])
            return date(int(match[4]), *((second, first) if is_day_first else (first, second)))
        if _YEAR_FIRST.fullmatch(text) or _NAMED_MONTH.fullmatch(text):
            stamp: datetime = pd.to_datetime(text.replace("_", "-"), yearfirst=True)
            return stamp.date()
    return None


def _as_text(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[D]"))
    if isinstance(value, float) and value.is_integer():  # 20210503 in a column that has blanks
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value).strip()


def as_dates(values: Iterable[Any], source: str) -> Array:
    """The day of each date, or `NO_DATE` where it is blank. Anything else is an error."""
    codes, distinct = pd.factorize(np.array(list(map(_as_text, values)), object))
    texts = distinct.tolist()
    is_day_first, days = _is_day_first(texts, source), []
    for text in texts:
        day = _parsed(text, is_day_first)
        if text and not (day and day.year in _YEARS):
            raise InputError(f"{source} has {text!r} for a date. Write dates as YYYY-MM-DD.")
        days.append(day)
    return np.asarray(np.array(days, "datetime64[D]")[codes])


def as_period(period: Any) -> tuple[np.datetime64, np.datetime64]:
    """The first and the last day of a pair of dates."""
    days = as_dates(np.ravel(np.array(period, object)), "`period`")
    if len(days) != 2 or not days[0] <= days[1]:
        raise InputError(f"`period` must be a first date and a last one, not {period!r}.")
    return days[0], days[1]


def year_of(day: np.datetime64) -> int:
    return int(day.astype("datetime64[Y]").astype(int)) + 1970


def new_year(year: int) -> np.datetime64:
    """The first of January."""
    return np.datetime64(f"{year:04}-01-01")

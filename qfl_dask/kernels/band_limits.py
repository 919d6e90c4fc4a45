"""What a sample says of each band's values: which are strays, and whether they span decades."""

from collections.abc import Sequence

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import at_most

_TRIMMED, _FEW_VALUES, _ROWS = 0.005, 12, 4000
_SPANS = 2  # how far a fence stands from the usual values, in units of their range
_LEAST_FILL = 0.02
_LONG_TAIL = 5  # the 99th percentile over the median


def sorted_columns(rows: Array) -> Array:
    """(columns, rows): each column in order, as floats. Those sort fastest where they are rows."""
    columns = rows.T.astype(np.result_type(rows, np.float32), order="C")
    columns.sort()
    return columns


def quantiles(rows: Array, levels: Sequence[float]) -> Array:
    """`np.quantile(rows, levels, axis=0)` of finite rows, in float64 and several times as fast."""
    columns, places = sorted_columns(rows), np.multiply(levels, len(rows) - 1)
    below, above = (columns[:, x(places).astype(int)].astype(float) for x in (np.floor, np.ceil))
    return np.asarray(below + (above - below) * (places % 1)).T


def fences_of(rows: Array) -> Array:
    """(2, columns): the limits past which a value is a stray, such as −9999 or a hot pixel.

    Each distinct value counts once, so a fill value sets no limit however often it comes.
    """
    columns = sorted_columns(at_most(_ROWS, rows))
    is_new = np.ones(columns.shape, bool)
    np.greater(columns[:, 1:], columns[:, :-1], out=is_new[:, 1:])
    places = np.flatnonzero(is_new)
    ends = places.searchsorted(np.arange(1, len(columns) + 1) * columns.shape[1])
    counts = np.diff(ends, prepend=0)
    is_fenced = counts >= _FEW_VALUES
    trimmed = ((_TRIMMED * counts).astype(int) + 1) * is_fenced
    low, high = columns.take(places[[ends - counts + trimmed, ends - 1 - trimmed]]).astype(float)
    margins = np.where(is_fenced, _SPANS * (high - low), np.inf)
    return np.array([low - margins, high + margins])


def within(rows: Array, fences: Array) -> Array:
    """A mask of the rows that have no stray value."""
    low, high = fences.astype(np.result_type(rows, np.float32))
    return np.asarray(((rows >= low) & (rows <= high)).all(axis=1))


def _without_fill(rows: Array) -> Array:
    """A mask of the rows that are not undeclared fill.

    Fill is the least or the greatest value in every band at once, at many pixels.
    """
    is_fill = np.zeros(len(rows), bool)
    for value in rows.min(), rows.max():
        is_flat = rows[:, 0] == value
        is_flat[is_flat] = (rows[is_flat] == value).all(axis=1)
        is_fill |= is_flat & (is_flat.mean() > _LEAST_FILL)
    if is_fill.any() and len(np.unique(rows[~is_fill, 0])) < _FEW_VALUES:  # those are the data
        is_fill[:] = False
    return ~is_fill


def usual_rows(rows: Array) -> tuple[Array, Array]:
    """A mask of the rows that are neither fill nor have a stray value; and the fences."""
    is_data = _without_fill(rows)
    fences = fences_of(rows[at_most(_ROWS, np.flatnonzero(is_data))])
    is_usual = is_data & within(rows, fences)
    if is_usual.sum() < is_data.sum() / 20:  # nearly every row has a stray, so none is left out
        return is_data, fences_of(rows[:1])
    return is_usual, fences


def log_floors(rows: Array) -> Array:
    """For each column, a small value to add before taking its logarithm; or 0 to leave it linear.

    Only a column with a long tail, as radar's intensity has, gets one.
    """
    lowest, median, highest = quantiles(at_most(_ROWS, rows), [0.01, 0.5, 0.99])
    is_skewed = (lowest >= 0) & (highest > _LONG_TAIL * median)
    # A few such among many are the dark, noisy ends of a spectrum, which is better left linear.
    return np.where(is_skewed & (is_skewed.mean() > 0.1), median / 20, 0)


def logged(bands: Array, floors: Array | None) -> Array:
    """(band, ...) with log(value + floor) in the bands whose floor is above 0."""
    if floors is None or not floors.any():
        return bands
    result = bands.astype(np.result_type(bands, np.float32))
    for number in np.flatnonzero(floors):
        result[number] = np.log(result[number].clip(0) + result.dtype.type(floors[number]))
    return result

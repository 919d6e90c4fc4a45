"""What a sample says of each band's values: which are strays, and whether they span decades."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import at_most

_TRIMMED, _FEW_VALUES, _ROWS = 0.005, 12, 4000
_SPANS = 2  # how far a fence stands from the usual values, in units of their range
_LEAST_FILL = 0.02
_LONG_TAIL = 5  # the 99th percentile over the median


def fences_of(rows: Array) -> Array:
    """(2, columns): the limits past which a value is a stray, such as −9999 or a hot pixel.

    Each distinct value counts once, so a fill value sets no limit however often it comes.
    """
    fences = np.array([[-np.inf], [np.inf]]).repeat(rows.shape[1], axis=1)
    for number, column in enumerate(np.sort(at_most(_ROWS, rows).T.astype(float))):
        if len(values := column[np.append(True, np.diff(column) > 0)]) >= _FEW_VALUES:
            trimmed = int(_TRIMMED * len(values)) + 1
            low, high = values[trimmed], values[-1 - trimmed]
            fences[:, number] = low - _SPANS * (high - low), high + _SPANS * (high - low)
    return fences


def within(rows: Array, fences: Array) -> Array:
    """A mask of the rows that have no stray value."""
    return np.asarray(((rows >= fences[0]) & (rows <= fences[1])).all(axis=1))


def _without_fill(rows: Array) -> Array:
    """A mask of the rows that are not an undeclared border: the least or greatest value in every
    band, at many pixels."""
    is_fill = np.zeros(len(rows), bool)
    for value in rows.min(), rows.max():
        is_flat = (rows == value).all(axis=1)
        is_fill |= is_flat & (is_flat.mean() > _LEAST_FILL)
    has_more = len(np.unique(rows[~is_fill, 0])) >= _FEW_VALUES  # else those are the data
    return np.asarray(~(is_fill & has_more))


def usual_rows(rows: Array) -> tuple[Array, Array]:
    """A mask of the rows that are neither fill nor have a stray value; and the fences."""
    is_data = _without_fill(rows)
    is_usual = is_data & within(rows, fences := fences_of(rows[is_data]))
    if is_usual.sum() < is_data.sum() / 20:  # nearly every row has a stray, so none is left out
        return is_data, fences_of(rows[:1])
    return is_usual, fences


def log_floors(rows: Array) -> Array:
    """For each column with a long tail, as radar's intensity has, a small value to add before
    taking its logarithm; and 0 for the others."""
    lowest, median, highest = np.quantile(at_most(_ROWS, rows), [0.01, 0.5, 0.99], 0)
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

"""The temporal components of a pixel, from whichever of its dates are clear.

On calendar step k, a pixel's whitened bands are x_k = W_k z + noise. With z and the noise standard
normal, and step k seen with the weight w_k, the best estimate of z is

    (I + Σ w_k W_kᵀ W_k)⁻¹ Σ w_k W_kᵀ x_k.

A step that this estimate fits much worse than the others, as under missed cloud, then loses weight,
and z is estimated again. Each vector lane holds one pixel, so no result depends on the chunks.
"""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.products import TILE, tile_product
from qfl_dask.kernels.tables import aligned_empty, round_up, zero_padded
from qfl_dask.kernels.value_range import LARGEST_VALUE
from qfl_dask.kernels.vectors import (
    LANES,
    Vector,
    convert,
    load,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    rounded,
    splat,
    square_root,
    store,
    where_greater,
)

N_AXES, N_COMPONENTS = TILE, 2 * TILE  # of a step's bands; and of the season
WEIGHT, COUNT, N_PLANES = N_AXES, N_AXES + 1, N_AXES + 2  # the planes of a step, after its axes
LEVELS, WEIGHT_LEVELS = 64, 4096  # of int16, to a deviation of the noise and to a weight of 1

_AT_A_TIME = 129 * LANES  # pixels. Rows of a power of two would share lines of the cache
_FAR = 4  # times the usual squared distance from the mean, a date has half its weight in a step
_MISFIT = 3  # times a pixel's usual squared residual, a step has half its weight
_N_PAIRS = N_COMPONENTS * (N_COMPONENTS + 1) // 2
_ZERO, _ONE, _MOST_LEVEL = np.float32(0), np.float32(1), np.float32(32767)
_ZEROS = np.zeros(TILE, np.float32)

_product = tile_product(LANES)


@step
def _floats(levels: Array, row: int, first: int) -> Vector:
    return convert(load(levels, row, first, LANES), _ZERO)


class StepModel(NamedTuple):
    """How the bands of a date become a point on the axes of one calendar step."""

    is_rooted: Array  # (bands,): whether each is read as its square root
    centre: Array  # (bands,)
    axes: Array  # (N_AXES, bands)
    usual_square: float  # of a point's distance from the centre


@step
def _whiten(
    bands: Array, at: int, nodata: np.float32, model: StepModel, values: Array
) -> tuple[Vector, tuple[Vector, ...]]:
    """For some pixels of one date: 1 where all bands have data and else 0, and their points."""
    largest, clear = splat(np.float32(LARGEST_VALUE), LANES), splat(_ONE, LANES)
    for band in range(len(bands)):
        value = _floats(bands, band, at)
        clear = where_greater(largest, magnitude(value), clear, _ZERO)
        clear = where_greater(magnitude(value - nodata), _ZERO, clear, _ZERO)
        value = where_greater(clear, _ZERO, value, _ZERO)
        if model.is_rooted[band]:
            value = square_root(maximum(value, _ZERO))
        store(values, 0, band * LANES, value - model.centre[band])
    return clear, _product(_ZEROS, model.axes, 0, values, 0)


@kernel
def _join_dates(
    dates: Array, nodata: np.float32, model: StepModel, terms: Array, values: Array, out: Array
) -> None:
    zero, one = splat(_ZERO, LANES), splat(_ONE, LANES)
    sums, far = np.empty((N_AXES, LANES), np.float32), np.float32(1 / (_FAR * model.usual_square))
    for first in range(0, out.shape[1], LANES):
        at = min(first, out.shape[1] - LANES)
        weight = count = total = zero
        for axis in range(N_AXES):
            store(sums, axis, 0, zero)
        for date in range(len(dates)):
            clear, point = _whiten(dates[date], at, nodata, model, values)
            square = zero
            for axis in range(N_AXES):
                square = multiply_add(point[axis], point[axis], square)
            excess = minimum(square * far, np.float32(1e6))
            own = clear * terms[date, 0] / multiply_add(excess, excess, one)
            for axis in range(N_AXES):
                store(sums, axis, 0, multiply_add(own, point[axis], load(sums, axis, 0, LANES)))
            weight, count = weight + clear * terms[date, 0], count + clear * terms[date, 1]
            total = total + own
        factor = one * np.float32(LEVELS) / maximum(total, np.float32(1e-30))
        for axis in range(N_AXES):
            mean = load(sums, axis, 0, LANES) * factor
            store(out, axis, at, rounded(minimum(maximum(mean, -_MOST_LEVEL), _MOST_LEVEL)))
        store(out, WEIGHT, at, rounded(minimum(weight, _ONE) * np.float32(WEIGHT_LEVELS)))
        store(out, COUNT, at, count)


def step_levels(dates: Array, nodata: float | None, model: StepModel, terms: Array) -> Array:
    """int16 (N_PLANES, pixels) of a step: the mean of its clear dates, their weight and count.

    `dates` is (dates, bands, pixels), and `terms` has each date's weight and what it adds to the
    count. Among the dates, one that is far from the scene's mean counts less, as cloud is.
    """
    n_pixels = dates.shape[2]
    if n_pixels < LANES:
        dates = np.pad(dates, [(0, 0), (0, 0), (0, LANES - n_pixels)])
    out = np.empty((N_PLANES, dates.shape[2]), np.int16)
    values = np.empty((1, dates.shape[1] * LANES), np.float32)
    marker = np.float32(np.inf if nodata is None or abs(nodata) > LARGEST_VALUE else nodata)
    _join_dates(np.ascontiguousarray(dates), marker, model, terms.astype(np.float32), values, out)
    return out[:, :n_pixels]


@step
def _multiply(starts: Array, left: Array, right: Array, out: Array) -> None:
    """`out = starts + left @ right`, where `right` and `out` are rows of lanes, end to end."""
    for row in range(0, len(left), TILE):
        sums = _product(starts, left, row, right, 0)
        for number in range(TILE):
            store(out, 0, (row + number) * LANES, sums[number])


@step
def _at(rows: Array, row: int) -> Vector:
    return load(rows, 0, row * LANES, LANES)


@step
def _solve(lower: Array, z: Array) -> None:
    """Solve in place by Gaussian elimination. `lower` is a symmetric matrix's triangle, by rows."""
    for last in range(N_COMPONENTS - 1, -1, -1):
        start = last * (last + 1) // 2
        minus_inverse = splat(np.float32(-1), LANES) / _at(lower, start + last)
        for row in range(last):
            factor, own = _at(lower, start + row) * minus_inverse, row * (row + 1) // 2
            for column in range(row + 1):
                entry = multiply_add(factor, _at(lower, start + column), _at(lower, own + column))
                store(lower, 0, (own + column) * LANES, entry)
            store(z, 0, row * LANES, multiply_add(factor, _at(z, last), _at(z, row)))
    for row in range(N_COMPONENTS):
        start, rest = row * (row + 1) // 2, _at(z, row)
        for column in range(row):
            rest = rest - _at(lower, start + column) * _at(z, column)
        store(z, 0, row * LANES, rest / _at(lower, start + row))


@step
def _weigh_by_fit(x: Array, fit: Array, weights: Array, squares: Array, n_axes: int) -> None:
    """Lower the weights of steps that fit badly. A pixel that is unusual all season keeps all."""
    one, total = splat(np.float32(1), LANES), splat(np.float32(1e-6), LANES)
    inverses = total
    for k in range(weights.shape[1] // LANES):
        square = splat(np.float32(0), LANES)
        for row in range(k * N_AXES, (k + 1) * N_AXES):
            residual = _at(x, row) - _at(fit, row)
            square = multiply_add(residual, residual, square)
        square = square * np.float32(1 / n_axes)
        store(squares, 0, k * LANES, square)
        total = total + _at(weights, k)
        inverses = inverses + _at(weights, k) / maximum(square, one)
    scale = inverses / total * np.float32(1 / _MISFIT)  # by their harmonic mean
    for k in range(weights.shape[1] // LANES):
        misfit = _at(squares, k) * scale
        store(weights, 0, k * LANES, _at(weights, k) / multiply_add(misfit, misfit, one))


class _Tables(NamedTuple):
    """The left-hand sides of the products that estimate z."""

    loadings: Array  # (steps × N_AXES, N_COMPONENTS): all W_k
    transposed: Array
    pairs: Array  # (_N_PAIRS, steps): the lower triangle of each W_kᵀ W_k
    identity: Array  # (_N_PAIRS,): that of I
    mixing: Array  # (N_COMPONENTS, N_COMPONENTS)
    zeros: Array


@kernel
def _components(planes: Array, tables: _Tables, n_axes: int, work: Array, out: Array) -> None:
    n_steps, n_rows, zeros = tables.pairs.shape[1], len(tables.loadings), tables.zeros
    x, other = work[:1, : n_rows * LANES], work[1:2, : n_rows * LANES]
    weights, squares = work[2:3, : n_steps * LANES], work[3:4]
    z, lower = work[4:5, : N_COMPONENTS * LANES], work[5:]
    for first in range(0, planes.shape[1], LANES):
        for k in range(n_steps):
            for axis in range(N_AXES):
                levels = _floats(planes, k * N_PLANES + axis, first)
                store(x, 0, (k * N_AXES + axis) * LANES, levels * np.float32(1 / LEVELS))
            levels = _floats(planes, k * N_PLANES + WEIGHT, first)
            store(weights, 0, k * LANES, levels * np.float32(1 / WEIGHT_LEVELS))
        for is_second in range(2):
            if is_second:
                _multiply(zeros, tables.loadings, z, other)
                _weigh_by_fit(x, other, weights, squares, n_axes)
            for row in range(n_rows):
                store(other, 0, row * LANES, _at(x, row) * _at(weights, row // N_AXES))
            _multiply(zeros, tables.transposed, other, z)
            _multiply(tables.identity, tables.pairs, weights, lower)
            _solve(lower, z)
        _multiply(zeros, tables.mixing, z, other)
        for row in range(N_COMPONENTS):
            store(out, row, first, _at(other, row))


def components(steps: list[Array], loadings: Array, mixing: Array, n_axes: int) -> Array:
    """float32 `mixing @ z` as (features, pixels), from each step's levels as (N_PLANES, pixels).

    `loadings` is float32 (steps, N_AXES, N_COMPONENTS), of which `n_axes` are not all zero.
    """
    rows, columns = np.tril_indices(N_COMPONENTS)
    flat = loadings.reshape(-1, N_COMPONENTS)
    depth = max(len(flat), _N_PAIRS)
    tables = _Tables(
        flat,
        np.ascontiguousarray(flat.T),
        np.einsum("kap,kap->kp", loadings[:, :, rows], loadings[:, :, columns]).T.copy(),
        (rows == columns).astype(np.float32),
        zero_padded(mixing, N_COMPONENTS, N_COMPONENTS),
        np.zeros(depth, np.float32),
    )
    n_pixels, work = steps[0].shape[1], aligned_empty(6, depth * LANES)
    out = np.empty((len(mixing), n_pixels), np.float32)
    part = np.zeros((len(steps), N_PLANES, min(_AT_A_TIME, round_up(n_pixels, LANES))), np.int16)
    found = np.empty((N_COMPONENTS, part.shape[2]), np.float32)
    for first in range(0, n_pixels, _AT_A_TIME):
        size = min(_AT_A_TIME, n_pixels - first)
        for number, levels in enumerate(steps):
            part[number, :, :size] = levels[:, first : first + size]
        _components(part.reshape(-1, part.shape[2]), tables, n_axes, work, found)
        out[:, first : first + size] = found[: len(mixing), :size]
    return out

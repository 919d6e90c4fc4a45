"""The temporal components of a pixel, from whichever of its dates are clear.

On calendar step k, a pixel's whitened bands are x_k = W_k z + noise. With z and the noise standard
normal, and step k seen with the weight w_k, the best estimate of z is

    (I + Σ w_k W_kᵀ W_k)⁻¹ Σ w_k W_kᵀ x_k.

A step that this estimate fits much worse than the others, as under missed cloud, then loses weight,
and z is estimated again. Each vector lane holds one pixel, so no result depends on the chunks.
"""

from typing import Any

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.products import TILE, tile_product
from qfl_dask.kernels.value_range import LARGEST_VALUE
from qfl_dask.kernels.vectors import LANES, convert, load, maximum, multiply_add, splat, store

N_AXES, N_COMPONENTS = TILE, 2 * TILE  # of a step's bands; and of the season
WEIGHT, COUNT, N_PLANES = N_AXES, N_AXES + 1, N_AXES + 2  # the planes of a step, after its axes
LEVELS, WEIGHT_LEVELS = 64, 4096  # of int16, to a deviation of the noise and to a weight of 1

_RUN, _A_PART = 512, 129 * LANES  # pixels. Rows of a power of two would share lines of the cache
_FAR = 4  # times the usual squared distance from the mean, a date has half its weight in a step
_MISFIT = 3  # times a pixel's usual squared residual, a step has half its weight
_N_PAIRS = N_COMPONENTS * (N_COMPONENTS + 1) // 2

_product = tile_product(LANES)


@kernel
def add_date(
    bands: Array,
    nodata: float,
    is_rooted: Array,
    centre: Array,
    axes: Array,
    usual_square: float,
    weight: float,
    count: float,
    sums: Array,
) -> None:
    """Add the clear pixels of (bands, pixels) to a step's float32 sums, (N_PLANES + 1, pixels).

    Among the dates of a step, one that is far from the scene's mean counts less, as cloud is. The
    last plane sums the weights after that.
    """
    one, zero = np.float32(1), np.float32(0)
    far = np.float32(1 / (_FAR * usual_square))
    points, values = np.empty((N_AXES, _RUN), np.float32), np.empty(_RUN, np.float32)
    clear = np.empty(_RUN, np.float32)
    for first in range(0, bands.shape[1], _RUN):
        size = min(_RUN, bands.shape[1] - first)
        points[:], clear[:] = 0, 1
        for band in range(len(bands)):
            stored, root, middle = bands[band, first : first + size], is_rooted[band], centre[band]
            for i in range(size):
                value = np.float32(stored[i])
                is_data = (stored[i] != nodata) & (abs(value) < np.float32(LARGEST_VALUE))
                value = value if is_data else zero
                clear[i] = clear[i] if is_data else zero
                values[i] = (np.sqrt(max(value, zero)) if root else value) - middle
            for axis in range(N_AXES):
                factor, point = axes[axis, band], points[axis]
                for i in range(size):
                    point[i] += factor * values[i]
        for i in range(size):
            square = zero
            for axis in range(N_AXES):
                square += points[axis, i] * points[axis, i]
            excess = min(square * far, np.float32(1e6))
            values[i] = np.float32(weight) * clear[i] / (one + excess * excess)
        for axis in range(N_AXES):
            total, point = sums[axis, first : first + size], points[axis]
            for i in range(size):
                total[i] += values[i] * point[i]
        for plane, factor, terms in (
            (WEIGHT, np.float32(weight), clear),
            (COUNT, np.float32(count), clear),
            (N_PLANES, one, values),
        ):
            total = sums[plane, first : first + size]
            for i in range(size):
                total[i] += factor * terms[i]


@step
def _rounded(value: Any) -> Any:
    """The nearest integer, in a form that the compiler vectorises."""
    return np.int32(value + np.copysign(np.float32(0.5), value))


@kernel
def step_levels(sums: Array) -> Array:
    """int16 (N_PLANES, pixels) from a step's sums: the mean on each axis, weight and count."""
    out, most = np.empty((N_PLANES, sums.shape[1]), np.int16), np.float32(32767)
    factors = np.float32(LEVELS) / np.maximum(sums[N_PLANES], np.float32(1e-30))
    for axis in range(N_AXES):
        total, levels = sums[axis], out[axis]
        for i in range(len(total)):
            levels[i] = _rounded(min(max(total[i] * factors[i], -most), most))
    weights, counts = sums[WEIGHT], sums[COUNT]
    for i in range(len(weights)):
        out[WEIGHT, i] = _rounded(min(weights[i], np.float32(1)) * np.float32(WEIGHT_LEVELS))
        out[COUNT, i] = _rounded(counts[i])
    return out


@step
def _multiply(starts: Array, left: Array, right: Array, out: Array) -> None:
    """`out = starts + left @ right`, where `right` and `out` are rows of lanes, end to end."""
    for row in range(0, len(left), TILE):
        sums = _product(starts, left, row, right, 0)
        for number in range(TILE):
            store(out, 0, (row + number) * LANES, sums[number])


@step
def _at(rows: Array, row: int) -> Any:
    return load(rows, 0, row * LANES, LANES)


@step
def _floats(levels: Array, row: int, first: int) -> Any:
    return convert(load(levels, row, first, LANES), np.float32(0))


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


@kernel
def _components(
    steps: Array, loadings: Array, pairs: Array, diagonal: Array, mixing: Array, n_axes: int
) -> Array:
    n_steps, _, n_pixels = steps.shape
    transposed, zeros = np.ascontiguousarray(loadings.T), np.zeros(len(loadings) + 2 * TILE, "f4")
    x = np.empty((1, len(loadings) * LANES), "f4")
    other, mixed = np.empty_like(x), np.empty((1, N_COMPONENTS * LANES), "f4")
    weights, squares = np.empty((1, n_steps * LANES), "f4"), np.empty((1, n_steps * LANES), "f4")
    lower, z = np.empty((1, _N_PAIRS * LANES), "f4"), np.empty((1, N_COMPONENTS * LANES), "f4")
    out, planes = np.empty((N_COMPONENTS, n_pixels), "f4"), steps.reshape(-1, n_pixels)
    for first in range(0, n_pixels, LANES):
        for k in range(n_steps):
            for axis in range(N_AXES):
                levels = _floats(planes, k * N_PLANES + axis, first)
                store(x, 0, (k * N_AXES + axis) * LANES, levels * np.float32(1 / LEVELS))
            levels = _floats(planes, k * N_PLANES + WEIGHT, first)
            store(weights, 0, k * LANES, levels * np.float32(1 / WEIGHT_LEVELS))
        for is_second in range(2):
            if is_second:
                _multiply(zeros, loadings, z, other)
                _weigh_by_fit(x, other, weights, squares, n_axes)
            for row in range(len(loadings)):
                store(other, 0, row * LANES, _at(x, row) * _at(weights, row // N_AXES))
            _multiply(zeros, transposed, other, z)
            _multiply(diagonal, pairs, weights, lower)
            _solve(lower, z)
        _multiply(zeros, mixing, z, mixed)
        for row in range(N_COMPONENTS):
            store(out, row, first, _at(mixed, row))
    return out


def components(steps: list[Array], loadings: Array, mixing: Array, n_axes: int) -> Array:
    """float32 `mixing @ z` as (features, pixels), from each step's levels as (N_PLANES, pixels).

    `loadings` is float32 (steps, N_AXES, N_COMPONENTS), of which `n_axes` are not all zero.
    """
    rows, columns = np.tril_indices(N_COMPONENTS)
    pairs = np.einsum("kap,kap->pk", loadings[:, :, rows], loadings[:, :, columns])
    tables = loadings.reshape(-1, N_COMPONENTS), np.ascontiguousarray(pairs)
    diagonal, n_pixels = (rows == columns).astype(np.float32), steps[0].shape[1]
    square = np.pad(mixing, [(0, N_COMPONENTS - len(mixing)), (0, 0)])
    out = np.empty((len(mixing), n_pixels), np.float32)
    part = np.zeros((len(steps), N_PLANES, _A_PART), np.int16)
    for first in range(0, n_pixels, _A_PART):
        size = min(_A_PART, n_pixels - first)
        for number, levels in enumerate(steps):
            part[number, :, :size] = levels[:, first : first + size]
        found = _components(part, *tables, diagonal, square, n_axes)
        out[:, first : first + size] = found[: len(mixing), :size]
    return out

"""Cosines among many rows. Rows are held as codes: centred, of unit length, and in int16.

A code takes half the memory of float32, and a cosine between codes is right to about 1e-5.
"""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, reordering_kernel
from qfl_dask.kernels.vectors import LANES, lanes_at_least, load

ONE = 32767  # the length of a code

_VALUES_AT_A_TIME = 1 << 20
_FEW_QUERIES = 4  # above this, BLAS is faster though it needs floats
_WIDEST_EXACT = 1024  # columns, for principal axes


@kernel
def _from_halves(bits: Array, out: Array) -> None:
    """float16 to float32. numba has no such type, and NumPy's own cast is not vectorised."""
    for i in range(len(bits)):
        size, sign = np.uint32(bits[i] & 0x7FFF), np.uint32(bits[i] & 0x8000)
        bias = np.uint32(224 << 23) if size >= 0x7C00 else np.uint32(112 << 23)
        normal = np.uint32((size << 13) + bias).view(np.float32)
        value = normal if size >= 0x400 else np.float32(np.int32(size)) * np.float32(2**-24)
        out[i] = -value if sign else value


def as_floats(rows: Array) -> Array:
    """C-ordered float32 or float64, whichever holds these values."""
    if rows.dtype != np.float16:
        return np.ascontiguousarray(rows, np.result_type(rows, np.float32))
    out = np.empty(rows.shape, np.float32)
    _from_halves(rows.ravel().view(np.uint16), out.ravel())
    return out


@reordering_kernel
def write_codes(rows: Array, centre: Array, codes: Array, lengths: Array) -> None:
    """Fill in each row's code, and its distance from the centre: NaN if it is not finite."""
    offsets = np.empty_like(centre)
    for i in range(len(rows)):
        row, code, total = rows[i], codes[i], centre.dtype.type(0)
        for j in range(len(centre)):
            offsets[j] = row[j] - centre[j]
            total += offsets[j] * offsets[j]
        lengths[i] = np.sqrt(total) if np.isfinite(total) else np.nan
        if 0 < total < np.inf:
            scale = centre.dtype.type(ONE / np.sqrt(total))
            for j in range(len(centre)):
                code[j] = np.int32(np.rint(offsets[j] * scale))
        else:
            for j in range(len(centre)):
                code[j] = 0


def unit_rows(rows: Array) -> Array:
    """float32 rows of length 1. A row of zeros stays one."""
    table = rows.astype(np.float32)
    table /= np.sqrt(np.vecdot(table, table)).clip(1e-30)[:, None]
    return table


def row_slices(n_rows: int, width: int, n_values: int = _VALUES_AT_A_TIME) -> list[slice]:
    """Runs of rows that each hold about `n_values`."""
    step = max(n_values // max(width, 1), 1)
    return [slice(first, first + step) for first in range(0, n_rows, step)]


@reordering_kernel
def _dots(codes: Array, vectors: Array, out: Array) -> None:
    for i in range(len(codes)):
        for v in range(len(vectors)):
            code, vector, total = codes[i], vectors[v], np.float32(0)
            for j in range(len(code)):
                total += np.float32(code[j]) * vector[j]
            out[v, i] = total


def dots(vectors: Array, codes: Array) -> Array:
    """float32 (vectors, codes): dot products with the unit rows that the codes stand for."""
    out, width = np.empty((len(vectors), len(codes)), np.float32), codes.shape[1]
    scaled = np.ascontiguousarray(vectors / ONE, np.float32)
    if len(vectors) <= _FEW_QUERIES:
        _dots(codes, scaled, out)
        return out
    for some in row_slices(len(codes), width, max(_VALUES_AT_A_TIME, 256 * width)):
        out[:, some] = scaled @ codes[some].astype(np.float32).T
    return out


class Axes(NamedTuple):
    vectors: Array  # (axes, columns), orthonormal
    variances: Array  # falling


def principal_axes(rows: Array, count: int) -> Axes:
    """Up to `count` leading axes of float32 rows, about zero. Those with no variance are left out.

    Wide rows take a step of subspace iteration, in place of a covariance of all their columns.
    """
    basis = None
    if rows.shape[1] > _WIDEST_EXACT:
        span = rows
        if len(rows) > 2 * count:
            mixes = np.random.default_rng(0).standard_normal((2 * count, len(rows)), np.float32)
            span = np.linalg.qr(rows @ (mixes @ rows).T)[0].T @ rows
        squares, turns = np.linalg.eigh((span @ span.T).astype(float))
        is_kept = squares > 1e-6 * squares[-1]
        basis = (turns[:, is_kept] / np.sqrt(squares[is_kept])).T.astype(np.float32) @ span
        rows = rows @ basis.T
    variances, vectors = np.linalg.eigh(rows.T @ rows / len(rows))
    kept = np.flatnonzero(variances > 1e-6 * variances.max(initial=0))[::-1][:count]
    axes = vectors[:, kept].T
    return Axes(axes if basis is None else axes @ basis, variances[kept])


class Neighbours(NamedTuple):
    """Of each of some rows, nearest first. Where there are too few, the rest are -1 and -inf."""

    rows: Array  # int32 (rows, count)
    cosines: Array  # float32 (rows, count)

    @classmethod
    def none(cls, n_rows: int, count: int) -> "Neighbours":
        shape = n_rows, count
        return cls(np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32))


@kernel
def keep_nearest(cosines: Array, own: Array, others: Array, rows: Array, best: Array) -> None:
    """Merge `cosines (own, others)` into the lists of neighbours `rows[own]` and `best[own]`."""
    last = rows.shape[1] - 1
    for i in range(len(own)):
        line, listed, values = cosines[i], rows[own[i]], best[own[i]]
        least = values[last]
        for first in range(0, len(others), LANES):
            is_whole = first + LANES <= len(others)
            if is_whole and not lanes_at_least(load(cosines, i, first, LANES), least):
                continue
            for j in range(first, min(first + LANES, len(others))):
                if line[j] > least:
                    at = last
                    while at and values[at - 1] < line[j]:
                        listed[at], values[at] = listed[at - 1], values[at - 1]
                        at -= 1
                    listed[at], values[at] = others[j], line[j]
                    least = values[last]


def nearest_rows(asked: Array, among: Array, count: int) -> Neighbours:
    """For each unit row that is `asked`, the nearest of those `among`, by a full comparison."""
    found = Neighbours.none(len(asked), min(count, len(among)))
    own, others = np.arange(len(asked)), np.arange(len(among))
    for some in row_slices(len(asked), len(among), max(_VALUES_AT_A_TIME, 256 * len(among))):
        keep_nearest(asked[some] @ among.T, own[some], others, *found)
    return found

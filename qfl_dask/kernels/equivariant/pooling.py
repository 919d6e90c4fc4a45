"""From second moments to features that a linear classifier can use.

A moment's large eigenvalues would drown its small ones, so each block goes through a concave
matrix function. A feature is one entry of the result's upper triangle.
"""

import functools

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.harmonics import PARTS
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.tables import round_up
from qfl_dask.kernels.vectors import LANES, load, multiply_add, store

_POWER = 0.25
_NOISE = 1e-6  # of the largest eigenvalue: the power must not lift float32's rounding
# The sum of x / (x + c) over these rises as log x does, over the range that eigenvalues take.
_KNEES = np.array([0.15, 1.2, 10], np.float32)


@functools.cache
def _triangle(width: int, parts: int) -> tuple[Array, Array]:
    """The flat indices of an upper triangle, and the weights that keep the matrix's length."""
    rows, columns = np.triu_indices(width)
    return rows * width + columns, np.sqrt(parts * (1 + (rows != columns)))


def fourth_roots(blocks: list[Array]) -> Array:
    """(windows, features) of unit length, from the seven blocks, each (windows, width, width)."""
    spectra = [
        np.linalg.eigh(block.astype(float) / n) for block, n in zip(blocks, PARTS, strict=True)
    ]
    noise = _NOISE * np.hstack([values for values, _ in spectra]).max(axis=1, keepdims=True)
    triangles = []
    for (values, vectors), parts in zip(spectra, PARTS, strict=True):
        powers = (values.clip(0) + noise) ** _POWER - noise**_POWER
        indices, weights = _triangle(values.shape[1], parts)
        root = (vectors * powers[:, None]) @ vectors.mT
        triangles.append(root.reshape(len(root), -1).take(indices, axis=1) * weights)
    features = np.hstack(triangles)
    return np.asarray(features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-30), "f4")


@kernel
def _invert(matrix: Array, pivot_row: Array) -> None:
    """Gauss–Jordan in place, for a positive definite matrix whose rows fill whole vectors."""
    width, padded = matrix.shape
    for pivot in range(width):
        inverse = np.float32(1) / matrix[pivot, pivot]
        for x in range(padded):
            pivot_row[0, x] = matrix[pivot, x] * inverse
        pivot_row[0, pivot] = inverse + np.float32(1)  # which leaves −factor × inverse there
        for y in range(width):
            factor = -matrix[y, pivot]
            for x in range(0, padded, LANES):
                row = load(matrix, y, x, LANES)
                store(matrix, y, x, multiply_add(load(pivot_row, 0, x, LANES), factor, row))
        for x in range(padded):
            matrix[pivot, x] = pivot_row[0, x]
        matrix[pivot, pivot] = inverse


@kernel
def _add_logarithms(blocks: Array, gains: Array, parts: int, work: Array, out: Array) -> None:
    width, (matrix, pivot_row) = blocks.shape[1], (work[1:], work[:1])
    for window in range(len(blocks)):
        for knee in _KNEES:
            for y in range(width):
                for x in range(width):
                    matrix[y, x] = blocks[window, y, x] * gains[window]
                matrix[y, y] += knee
            _invert(matrix, pivot_row)
            on, off, at = knee * np.float32(parts**0.5), knee * np.float32((2 * parts) ** 0.5), 0
            for y in range(width):
                out[window, at] -= on * matrix[y, y]
                for x in range(1, width - y):
                    out[window, at + x] -= off * matrix[y, y + x]
                at += width - y


def logarithms(blocks: list[Array]) -> Array:
    """(windows, features): a smooth logarithm of the seven blocks, each (windows, width, width).

    They are scaled to a mean eigenvalue of 1. A few inverses stand in for the eigenvectors, at a
    tenth of their cost.
    """
    widths = [block.shape[1] for block in blocks]
    traces = sum(np.trace(x, axis1=1, axis2=2) / n for x, n in zip(blocks, PARTS, strict=True))
    gains = np.asarray(sum(widths) / np.maximum(traces, 1e-30), np.float32)
    triangles = [np.zeros((len(gains), n * (n + 1) // 2), np.float32) for n in widths]
    for block, width, parts, out in zip(blocks, widths, PARTS, triangles, strict=True):
        work = np.zeros((width + 1, round_up(width, LANES)), np.float32)
        _add_logarithms(block, gains / np.float32(parts), parts, work, out)
    return np.hstack(triangles)

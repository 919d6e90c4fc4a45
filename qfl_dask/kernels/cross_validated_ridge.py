"""Ridge regression in float32, in which each fold is scored by a fit without it."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.extending import get_cython_function_address

from qfl_dask.kernels import Array

_JITTERS = 1e-5, 1e-4, 1e-3, 1e-2  # shares of the diagonal. The first nearly always covers rounding


@cache
def _sposv() -> Any:
    """LAPACK's Cholesky solver. SciPy's own wrapper holds the GIL, and ctypes does not."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", "sposv")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 8)(address)


def _solve(normal: Array, held_out: Array | float, moments: Array) -> Array:
    """`moments @ inverse(normal − held_out)`, in float32."""
    count, size, status = (ctypes.pointer(ctypes.c_int(x)) for x in (*moments.shape, 0))
    for jitter in _JITTERS:
        matrix = np.subtract(normal, held_out, dtype=np.float32)
        solution = moments.astype(np.float32, order="C")
        matrix.flat[:: len(matrix) + 1] += jitter * normal.diagonal()
        _sposv()(b"L", size, count, matrix.ctypes.data, size, solution.ctypes.data, size, status)
        if not status.contents:
            return solution
    raise np.linalg.LinAlgError("The normal equations are not positive definite.")


class RidgeFit(NamedTuple):
    coefficients: Array  # (scores, terms)
    held_out_scores: Array  # (rows, scores), with 0 for a row that is in no fold


class Fold(NamedTuple):
    """Some rows, and their part of the normal equations."""

    rows: Array
    terms: Array  # (terms, rows) float32, as are the rest
    gram: Array  # (terms, terms)
    moments: Array  # (scores, terms)

    @classmethod
    def of(cls, rows: Array, terms: Array, weights: Array, truth: Array) -> "Fold":
        """From the terms of these `rows`, and the weights and the truth of all rows."""
        roots = np.sqrt(weights[rows]).astype(np.float32)
        weighted = terms * roots
        moments = (truth[rows].T * roots).astype(np.float32) @ weighted.T
        return cls(rows, terms, weighted @ weighted.T, moments)


def best_ridge_fit(
    folds: Sequence[Fold],
    n_tested: int,
    penalty: Array,
    ridges: Sequence[float],
    weights: Array,
    truth: Array,
) -> RidgeFit:
    """The regression onto `truth`, (rows, scores), with the ridge that errs least when held out.

    Only the first `n_tested` folds are held out, by subtracting each from the normal equations.
    Ridges are tried from the largest, until the error rises.
    """
    gram, moments = folds[0].gram.copy(), folds[0].moments.copy()
    for fold in folds[1:]:
        gram += fold.gram
        moments += fold.moments
    least = np.inf
    for ridge in sorted(ridges, reverse=True):
        normal, scores = gram + np.float32(ridge) * penalty, np.zeros(truth.shape)
        for fold in folds[:n_tested]:
            scores[fold.rows] = (_solve(normal, fold.gram, moments - fold.moments) @ fold.terms).T
        if (error := np.sum(weights @ (scores - truth) ** 2)) > least:
            break
        least, best_normal, best_scores = error, normal, scores
    return RidgeFit(_solve(best_normal, 0, moments), best_scores)

"""Ridge regression on a Gaussian kernel between rows and some landmarks (Nyström's method)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from qfl_dask.kernels import Array
from qfl_dask.kernels.packed_matrix import PackedMatrix

_GAMMA = np.float32(0.6)  # for rows that lie about 1 from their mean
_JITTER = 2e-3  # lets float32 factorise landmarks that are nearly the same
_PANEL = 256  # columns of a triangular matrix


def _inverse_factor(matrix: Array, ridge: float) -> Array:
    """The lower triangular W for which WᵀW is the inverse of the symmetric `matrix` + `ridge`·I.

    A ridge under `_JITTER` is raised to that.
    """
    ridged = matrix.copy()
    ridged.flat[:: len(ridged) + 1] += max(ridge, _JITTER)
    upper = linalg.cholesky(ridged.T, overwrite_a=True, check_finite=False)
    return np.asarray(linalg.lapack.strtri(upper, overwrite_c=True)[0].T)


def _whitened(rows: Array, lower: Array) -> Array:
    """rows · lowerᵀ, past most of its zeros. SciPy's triangular routines would hold the GIL."""
    result = np.empty(rows.shape, np.float32)
    for first in range(0, len(lower), _PANEL):
        stop = first + _PANEL
        np.matmul(rows[:, :stop], lower[first:stop, :stop].T, out=result[:, first:stop])
    return result


def exact_regression(matrix: Array, ridge: float, targets: Array) -> tuple[Array, Array]:
    """From the kernel between all rows: their coefficients, and each one's scores if left out."""
    lower = _inverse_factor(matrix, ridge)
    coefficients = lower.T @ (lower @ targets)
    return coefficients, targets - coefficients / np.einsum("ij,ij->j", lower, lower)[:, None]


@dataclass(frozen=True, eq=False)
class GaussianKernel:
    landmarks: Array  # (landmarks, columns) float32

    @cached_property
    def _packed(self) -> tuple[PackedMatrix, Array]:
        lengths = np.sum(self.landmarks**2, axis=1)
        return PackedMatrix.of(2 * _GAMMA * self.landmarks), _GAMMA * lengths

    def __call__(self, rows: Array) -> Array:
        """exp(−γ |row − landmark|²) for float32 rows, as (rows, landmarks)."""
        directions, lengths = self._packed
        powers = directions.times(rows) - lengths
        powers -= _GAMMA * np.vecdot(rows, rows)[:, None]
        return np.asarray(np.exp(powers.clip(-30, 0, out=powers), out=powers))  # no denormals


class FeatureMap(NamedTuple):
    """Features of rows whose dot products are the kernel, as far as the landmarks span it."""

    kernel: GaussianKernel
    lower: Array

    @classmethod
    def of(cls, landmarks: Array) -> "FeatureMap":
        kernel = GaussianKernel(landmarks)
        return cls(kernel, _inverse_factor(kernel(landmarks), _JITTER))

    def __call__(self, rows: Array) -> Array:
        return _whitened(self.kernel(rows), self.lower)

    def coefficients(self, weights: Array) -> Array:
        """(landmarks, scores) for the kernel, from (features, scores) for the features."""
        return np.asarray(self.lower.T @ weights)


class Ridge(NamedTuple):
    """A ridge regression, ready for any targets, and what it makes of some of its own rows."""

    lower: Array
    basis: Array  # (rows, features): the fitted values are basis · basisᵀ · targets
    leverages: Array  # (rows, 1): how much of its own target each row is given back

    @classmethod
    def of(cls, gram: Array, ridge: float, features: Array) -> "Ridge":
        """`gram` is featuresᵀ · features over all rows, of which `features` may be only some."""
        lower = _inverse_factor(gram, ridge)
        basis = _whitened(features, lower)
        return cls(lower, basis, np.vecdot(basis, basis)[:, None].clip(0, 0.999))

    def solved(self, products: Array) -> Array:
        """The weights (features, scores), from featuresᵀ · targets over all rows."""
        return np.asarray(self.lower.T @ (self.lower @ products))

    def weights(self, targets: Array) -> Array:
        """The weights (features, scores), if the rows are all the rows."""
        return np.asarray(self.lower.T @ (self.basis.T @ targets))

    def fitted(self, targets: Array) -> Array:
        """The scores of the rows, if they are all the rows."""
        return np.asarray(self.basis @ (self.basis.T @ targets))

    def left_out(self, fitted: Array, targets: Array) -> Array:
        """The scores that each row would get from a regression without it."""
        return np.asarray((fitted - self.leverages * targets) / (1 - self.leverages))

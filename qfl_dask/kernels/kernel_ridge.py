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


def _lower_factor(matrix: Array, ridge: float) -> Array:
    ridged = matrix + np.diag(np.full(len(matrix), ridge, np.float32))
    return np.asarray(linalg.cholesky(ridged, lower=True, overwrite_a=True, check_finite=False))


def _solved(lower: Array, columns: Array, transposed: bool = False) -> Array:
    trans = "T" if transposed else "N"
    return np.asarray(linalg.solve_triangular(lower, columns, trans, True, check_finite=False))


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
        powers -= _GAMMA * np.sum(rows**2, axis=1, keepdims=True)
        return np.asarray(np.exp(powers.clip(-30, 0, out=powers), out=powers))  # no denormals


class FeatureMap(NamedTuple):
    """Features of rows whose dot products are the kernel, as far as the landmarks span it."""

    kernel: GaussianKernel
    lower: Array

    @classmethod
    def of(cls, landmarks: Array) -> "FeatureMap":
        kernel = GaussianKernel(landmarks)
        return cls(kernel, _lower_factor(kernel(landmarks), _JITTER))

    def __call__(self, rows: Array) -> Array:
        return _solved(self.lower, self.kernel(rows).T).T

    def coefficients(self, weights: Array) -> Array:
        """(scores, landmarks) for the kernel, from (features, scores) for the features."""
        return np.ascontiguousarray(_solved(self.lower, weights, transposed=True).T)


class Ridge(NamedTuple):
    """A ridge regression, ready for any targets, and what it makes of some of its own rows."""

    lower: Array
    basis: Array  # (rows, features): the fitted values are basis · basisᵀ · targets
    leverages: Array  # (rows, 1): how much of its own target each row is given back

    @classmethod
    def of(cls, gram: Array, ridge: float, features: Array) -> "Ridge":
        """`gram` is featuresᵀ · features over all rows, of which `features` may be only some."""
        lower = _lower_factor(gram, ridge)
        basis = _solved(lower, features.T).T
        return cls(lower, basis, np.einsum("ij,ij->i", basis, basis)[:, None].clip(0, 0.999))

    def weights(self, products: Array) -> Array:
        """(features, scores), from featuresᵀ · targets over all rows."""
        return _solved(self.lower, _solved(self.lower, products), transposed=True)

    def fitted(self, targets: Array) -> Array:
        """The scores of the rows, if they are all the rows."""
        return np.asarray(self.basis @ (self.basis.T @ targets))

    def left_out(self, fitted: Array, targets: Array) -> Array:
        """The scores that each row would get from a regression without it."""
        return np.asarray((fitted - self.leverages * targets) / (1 - self.leverages))

"""The five data transformations of Xia and others. Each gives directions, (features, d).

All work within the span of the samples, and the graph methods carry a ridge, so they are stable
with fewer samples than features. Where the span is smaller than d, fewer directions come back.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from qfl_dask.kernels import Array
from qfl_dask.kernels.neighbours import laplacians, reconstruction_cost, tangent_cost
from qfl_dask.kernels.patch_basis import principal_components

_MLPA_POWER = 5  # r
_MLPA_ROUNDS = 10
_MLPA_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Rotation:
    method: str
    n_components: int  # d
    n_neighbours: int | None = None
    ridge: float = 3.0  # in units of the mean diagonal of the matrix that it steadies

    def directions(self, samples: Array, kinds: Array) -> Array:
        """(features, components) from float64 (rows, features). `kinds` has each feature's."""
        centred = samples - samples.mean(axis=0)
        variances, axes = principal_components(centred.T @ centred)
        axes = axes[:, variances > 1e-12 * np.sum(samples**2)]
        count = min(self.n_components, axes.shape[1])
        if self.method == "pca" or not count:
            return axes[:, :count]
        points = centred @ axes
        if self.method == "mlpa":
            views = [centred[:, kinds == kind] for kind in np.unique(kinds)]
            return np.asarray(axes @ self._regress(points, self.embed(views, count)[0]))
        return np.asarray(axes @ self._preserve(points, count))

    def _steadied(self, matrix: Array, floor: float) -> Array:
        return matrix + max(self.ridge * matrix.diagonal().mean(), floor) * np.eye(len(matrix))

    def _preserve(self, points: Array, count: int) -> Array:
        """The a that minimise aᵀXᵀMXa / aᵀXᵀBXa."""
        scatter = points.T @ points
        if self.method == "lpp":
            [alignment] = laplacians([points], self.n_neighbours or 12)
            scatter = points.T @ (alignment.diagonal()[:, None] * points)
        elif self.method == "npe":
            alignment = reconstruction_cost(points, self.n_neighbours or 12)
        else:
            alignment = tangent_cost(points, self.n_neighbours or max(20, 2 * count), count)
        cost = self._steadied(points.T @ (alignment @ points), 1e-10 * np.sum(points**2))
        size = len(cost)
        _, vectors = linalg.eigh(scatter, cost, subset_by_index=(size - count, size - 1))
        return np.asarray(vectors[:, ::-1])

    def embed(self, views: list[Array], count: int) -> tuple[Array, Array]:
        """MLPA's embedding Z (samples, d) and the weight ω of each kind, by alternation."""
        varying = [view for view in views if np.ptp(view, axis=0).any()]
        alignments = laplacians(varying, self.n_neighbours or 12)
        weights = np.full(len(varying), 1 / len(varying))
        for _ in range(_MLPA_ROUNDS):
            powers = (weights / weights.max()) ** _MLPA_POWER
            mixed: sparse.csr_array = sum(map(sparse.csr_array.multiply, alignments, powers))
            # Lifting the constant vector above every eigenvalue leaves exactly the others.
            lifted = mixed.toarray() + 3 * mixed.diagonal().max() / mixed.shape[0]
            _, embedding = linalg.eigh(lifted, subset_by_index=(0, count - 1))
            costs = np.array([np.sum(embedding * (each @ embedding)) for each in alignments])
            previous, weights = weights, costs.clip(1e-12) ** (-1 / (_MLPA_POWER - 1))
            weights /= weights.sum()
            if np.abs(weights - previous).max() < _MLPA_TOLERANCE:
                break
        return embedding, weights

    def _regress(self, points: Array, embedding: Array) -> Array:
        scatter = self._steadied(points.T @ points, 0)
        return np.asarray(np.linalg.solve(scatter, points.T @ embedding))

"""Distances between points, and the graph methods' alignment matrices on their neighbours.

Such a matrix is the sparse M for which tr(Zᵀ·M·Z) is the method's cost of an embedding Z.
"""

import numpy as np
from scipy import sparse

from qfl_dask.kernels import Array

_LLE_RIDGE = 1e-3


def squared_distances_to(points: Array, others: Array) -> Array:
    """(points, others), from two tables with the same columns."""
    # The squared lengths are two more columns of one product, which spares two passes over it.
    left, right = (np.hstack([x, np.ones((len(x), 2), x.dtype)]) for x in (points, -2 * others))
    left[:, -1], right[:, -2] = (np.einsum("ij,ij->i", x, x) for x in (points, others))
    distances: Array = left @ right.T
    return np.abs(distances, out=distances)  # which rounding may take below 0


def squared_distances(points: Array) -> Array:
    """Between all pairs. A point is infinitely far from itself, so it is not its own neighbour."""
    distances = squared_distances_to(points, points)
    np.fill_diagonal(distances, np.inf)
    return distances


def distances_across_regions(points: Array, regions: Array) -> Array:
    """The squared distance between each two points, or infinity if they share a region."""
    distances = squared_distances(points)
    distances[regions[:, None] == regions] = np.inf
    return distances


def nearest(points: Array, count: int) -> tuple[Array, Array]:
    """The rows of each point's nearest other points, (points, count), and squared distances."""
    distances = squared_distances(points)
    count = min(count, len(points) - 1)
    rows = np.argpartition(distances, count - 1, axis=1)[:, :count]
    return rows, np.take_along_axis(distances, rows, axis=1)


def _graph(rows: Array, weights: Array) -> sparse.csr_array:
    n, count = rows.shape
    return sparse.csr_array((weights.ravel(), rows.ravel(), np.arange(n + 1) * count), (n, n))


def laplacians(views: list[Array], n_neighbours: int) -> list[sparse.csr_array]:
    """D − W for each view of the samples, with W = exp(−|xᵢ − xⱼ|² / t) on its neighbour graph.

    They share t: the mean squared distance between neighbours, summed over the views.
    """
    found = [nearest(view, n_neighbours) for view in views]
    t = sum(distances.mean() for _, distances in found) or 1
    one_way = (_graph(rows, np.exp(-distances / t)) for rows, distances in found)
    both_ways = (heat.maximum(heat.T) for heat in one_way)
    return [sparse.diags_array(heat.sum(axis=1)) - heat for heat in both_ways]


def _grams(offsets: Array) -> Array:
    return np.asarray(offsets @ offsets.swapaxes(1, 2))


def reconstruction_cost(points: Array, n_neighbours: int) -> sparse.csr_array:
    """(I − W)ᵀ(I − W), where W rebuilds each point from its neighbours, as in LLE."""
    rows, _ = nearest(points, n_neighbours)
    grams = _grams(points[rows] - points[:, None])
    traces = np.einsum("nii->n", grams)
    grams += np.where(traces > 0, _LLE_RIDGE * traces, 1)[:, None, None] * np.eye(rows.shape[1])
    weights = np.linalg.solve(grams, np.ones(rows.shape[1]))
    residual = sparse.eye_array(len(points)) - _graph(rows, weights / weights.sum(axis=1)[:, None])
    return residual.T @ residual


def tangent_cost(points: Array, n_neighbours: int, dimensions: int) -> sparse.csr_array:
    """Σ Sᵢ·Wᵢ·Wᵢᵀ·Sᵢᵀ, where Wᵢ = H(I − VᵢVᵢᵀ) for the tangent coordinates Vᵢ, as in LTSA."""
    rows = np.column_stack([np.arange(len(points)), nearest(points, n_neighbours)[0]])
    size = rows.shape[1]
    patches = points[rows]
    values, vectors = np.linalg.eigh(_grams(patches - patches.mean(axis=1, keepdims=True)))
    spanned = values[:, -dimensions:] > 1e-10 * values[:, -1:].clip(1e-10 * values.max())
    tangents = vectors[:, :, -dimensions:] * spanned[:, None]
    costs = _grams((np.eye(size) - 1 / size) @ (np.eye(size) - _grams(tangents)))
    indices = np.repeat(rows, size, axis=1).ravel(), np.tile(rows, size).ravel()
    return sparse.csr_array((costs.ravel(), indices), (len(points), len(points)))

"""A few points that stand for many."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import reordering_kernel
from qfl_dask.kernels.neighbours import squared_distances_to

_PASSES = 3


@reordering_kernel
def _farthest_first(columns: Array, weights: Array, count: int) -> Array:
    """Each next point is the one whose squared distance from those before weighs most."""
    chosen, nearest = [0], np.full(len(weights), np.inf, np.float32)
    squares = np.empty(len(weights), np.float32)
    while len(chosen) < count:
        squares[:] = 0
        for column in columns:
            last = column[chosen[-1]]
            for i in range(len(column)):
                squares[i] += (column[i] - last) * (column[i] - last)
        best, most = -1, 0.0
        for i in range(len(weights)):
            nearest[i] = min(nearest[i], squares[i])
            if weights[i] * nearest[i] > most:
                best, most = i, weights[i] * nearest[i]
        if best < 0:
            break
        chosen.append(best)
    return np.array(chosen)


def kmeans(
    points: Array, weights: Array, count: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """Up to `count` distinct centres, and each point's squared distance from the nearest.

    Seeds are drawn from a few times as many points, each where it is needed most. So a lone point
    of much weight gets a centre, and a rare outlier seldom does.
    """
    keys = random.exponential(size=len(points)) / weights
    candidates = np.argsort(keys)[: 4 * count]
    columns = np.ascontiguousarray(points[candidates].T, np.float32)
    centres = points[candidates[_farthest_first(columns, weights[candidates], count)]]
    for _ in range(_PASSES):
        nearest = squared_distances_to(points, centres).argmin(axis=1)
        totals = np.bincount(nearest, weights)
        sums = np.column_stack([np.bincount(nearest, weights * column) for column in points.T])
        centres = (sums[totals > 0] / totals[totals > 0, None]).astype(points.dtype)
    return centres, squared_distances_to(points, centres).min(axis=1)

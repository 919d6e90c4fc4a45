"""A few points that stand for many: weighted k-means."""

import numpy as np
from scipy import sparse

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import reordering_kernel

_PASSES = 3
_ROWS_AT_A_TIME = 512  # whose distances stay in the cache


@reordering_kernel
def _farthest_first(columns: Array, weights: Array, work: Array, chosen: Array) -> int:
    """Each next point is the one whose squared distance from those before weighs most.

    It fills `chosen` from its second place, and returns how many points are distinct.
    """
    nearest, gains = work[0], work[1]
    ranks = gains.view(np.int32)  # in the same order, and a maximum of integers is vectorised
    for count in range(1, len(chosen)):
        for i in range(len(gains)):
            gains[i] = 0
        for axis in range(len(columns)):
            column, last = columns[axis], columns[axis, chosen[count - 1]]
            for i in range(len(gains)):
                gains[i] += (column[i] - last) * (column[i] - last)
        for i in range(len(gains)):
            nearest[i] = gains[i] if gains[i] < nearest[i] else nearest[i]
            gains[i] = weights[i] * nearest[i]
        most = ranks[0]
        for i in range(len(ranks)):
            most = max(most, ranks[i])
        if not most:
            return count
        best = 0
        while ranks[best] != most:
            best += 1
        chosen[count] = best
    return len(chosen)


def _seeds(points: Array, weights: Array, count: int, random: np.random.Generator) -> Array:
    """The indices of up to `count` distinct points, each where it is needed most."""
    candidates = np.argsort(random.exponential(size=len(points)) / weights)[: 4 * count]
    columns = np.ascontiguousarray(points[candidates].T, np.float32)
    shares = (weights[candidates] / weights.max()).astype(np.float32)
    work, chosen = np.full((2, len(candidates)), np.inf, np.float32), np.zeros(count, np.int64)
    return np.asarray(candidates[chosen[: _farthest_first(columns, shares, work, chosen)]])


def _nearest(points: Array, centres: Array) -> Array:
    """The index of each point's nearest centre."""
    padded = np.column_stack([points, np.ones(len(points), points.dtype)])
    terms = np.vstack([-2 * centres.T, np.sum(centres**2, axis=1)])
    parts = np.split(padded, range(_ROWS_AT_A_TIME, len(points), _ROWS_AT_A_TIME))
    return np.concatenate([(part @ terms).argmin(axis=1) for part in parts])


def cluster_centres(
    points: Array, weights: Array, count: int, random: np.random.Generator
) -> Array:
    """Up to `count` distinct centres, the first of which lie far apart.

    Seeds are drawn from a few times as many points. So a lone point of much weight gets a centre,
    and a rare outlier seldom does.
    """
    centres, starts = points[_seeds(points, weights, count, random)], np.arange(len(points) + 1)
    for _ in range(_PASSES if len(centres) < len(points) else 0):
        nearest = _nearest(points, centres)
        totals = np.bincount(nearest, weights)
        sums = sparse.csc_array((weights, nearest, starts)) @ points
        centres = (sums[totals > 0] / totals[totals > 0, None]).astype(points.dtype)
    return np.asarray(centres)


def kmeans(
    points: Array, weights: Array, count: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """The `cluster_centres`, and each point's squared distance from the nearest."""
    centres = cluster_centres(points, weights, count, random)
    return centres, np.square(points - centres[_nearest(points, centres)]).sum(axis=1)

"""One-against-all linear SVMs, by dual coordinate descent (Hsieh and others 2008).

Each minimises ½(|w|² + b²) + C·Σ max(0, 1 − y(w·x + b))². All classes share a sweep over the
rows, so a row is fetched once, and each C of a path starts from the solution of the one before.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import reordering_kernel

_TOLERANCE = 0.01  # on the margins, which are about 1
_MAX_SWEEPS = 1000


@reordering_kernel
def _dot(left: Array, right: Array) -> np.float32:
    total = np.float32(0)
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@reordering_kernel
def _sweep(
    table: Array,
    targets: Array,
    rows: Array,
    ridge: float,
    rest_above: float,
    active: Array,
    duals: Array,
    weights: Array,
    intercepts: Array,
) -> float:
    """Update each active dual once, and return the largest violation of optimality.

    A row that clears a class's margin by more than `rest_above` becomes inactive for that class.
    """
    worst = 0.0
    for row in rows:
        x = table[row]
        curvature = 0.0
        for label in range(len(weights)):
            if not active[row, label]:
                continue
            w, dual = weights[label], duals[row, label]
            sign = 1.0 if targets[row] == label else -1.0
            gradient = sign * (_dot(w, x) + intercepts[label]) - 1 + ridge * dual
            if dual == 0 and gradient >= 0:
                active[row, label] = gradient <= rest_above
                continue
            worst = max(worst, abs(gradient))
            if curvature == 0:
                curvature = _dot(x, x) + 1 + ridge
            duals[row, label] = max(dual - gradient / curvature, 0.0)
            change = np.float32(sign * (duals[row, label] - dual))
            intercepts[label] += change
            for i in range(len(x)):
                w[i] += change * x[i]
    return worst


def svm_path(
    table: Array, targets: Array, rows: Array, costs: Sequence[float], seed: int
) -> Iterator[tuple[Array, Array]]:
    """Weights (classes, columns) and intercepts for each C, trained on `rows` of a float32 table.

    `targets` numbers the classes from zero. Centre the table first: descent is far faster.
    """
    random = np.random.default_rng(seed)
    n_classes = targets.max() + 1
    duals = np.zeros((len(table), n_classes))
    weights, intercepts = np.zeros((n_classes, table.shape[1]), np.float32), np.zeros(n_classes)
    active = np.ones(duals.shape, bool)
    for cost in costs:
        worst, everyone = 1.0, True
        for _ in range(_MAX_SWEEPS):
            active |= everyone
            order = random.permutation(rows)
            worst = _sweep(
                table, targets, order, 0.5 / cost, worst, active, duals, weights, intercepts
            )
            if worst < _TOLERANCE and everyone:
                break
            everyone = worst < _TOLERANCE
        yield weights.copy(), intercepts.copy()


@reordering_kernel
def decision_scores(table: Array, weights: Array, intercepts: Array) -> Array:
    """w·x + b. Unlike BLAS, it rounds a row the same way whatever rows come with it."""
    scores = np.empty((len(table), len(weights)))
    for row in range(len(table)):
        for label in range(len(weights)):
            scores[row, label] = _dot(table[row], weights[label]) + intercepts[label]
    return scores

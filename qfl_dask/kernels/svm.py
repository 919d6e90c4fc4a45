"""One-against-all linear SVMs, by dual coordinate descent (Hsieh and others 2008).

Each minimises ½|w|² + ½(b / s)² + C·Σ max(0, 1 − y(w·x + b))², with s = INTERCEPT_SCALE. All
classes share a sweep over the rows, so a row is fetched once, and each C of a path starts from
the solution for the one before.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import reordering_kernel

INTERCEPT_SCALE = 0.3  # near the length of a centred χ² feature vector, where descent is fastest

_INTERCEPT_GAIN = INTERCEPT_SCALE**2
_TOLERANCE = 0.02  # on the margins, which are about 1
# The more rows, the fewer sweeps a good solution takes, and the more an exact one would cost.
_FEWEST_SWEEPS, _MOST_SWEEPS, _ROW_VISITS = 15, 1000, 1_500_000
_FINAL_EFFORT = 4
_STREAMED_VALUES = 1 << 20


@reordering_kernel
def _dot(left: Array, right: Array) -> Any:
    total = np.float32(0)
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@reordering_kernel
def _sweep(
    table: Array,
    is_gram: bool,
    targets: Array,
    rows: Array,
    indices: Array,
    ridge: float,
    rest_above: float,
    active: Array,
    duals: Array,
    sums: Array,
    intercepts: Array,
) -> float:
    """Update each active dual once, and return the largest violation of optimality.

    `sums` is Σ y·dual·(row of the table): w itself, or w·x for every x if the table is the Gram
    matrix. A row that clears a class's margin by over `rest_above` becomes inactive for it.
    `indices` says where the table has each of the rows.
    """
    worst = 0.0
    for row, index in zip(rows, indices):  # noqa: B905 (numba has no `strict`)
        x = table[index]
        curvature = 0.0
        for label in range(len(sums)):
            if not active[row, label]:
                continue
            w, dual = sums[label], duals[row, label]
            sign = 1.0 if targets[row] == label else -1.0
            score = (w[row] if is_gram else _dot(w, x)) + intercepts[label]
            gradient = sign * score - 1 + ridge * dual
            if dual == 0 and gradient >= 0:
                active[row, label] = gradient <= rest_above
                continue
            worst = max(worst, abs(gradient))
            if abs(gradient) < _TOLERANCE / 2:
                continue
            if curvature == 0:
                curvature = (x[row] if is_gram else _dot(x, x)) + _INTERCEPT_GAIN + ridge
            duals[row, label] = max(dual - gradient / curvature, 0.0)
            change = np.float32(sign * (duals[row, label] - dual))
            intercepts[label] += change * _INTERCEPT_GAIN
            for i in range(len(x)):
                w[i] += change * x[i]
    return worst


@reordering_kernel
def decision_scores(table: Array, weights: Array, intercepts: Array) -> Array:
    """w·x + b. Unlike BLAS, it rounds a row the same way whatever rows come with it."""
    scores = np.empty((len(table), len(weights)))
    for row in range(len(table)):
        for label in range(len(weights)):
            scores[row, label] = _dot(table[row], weights[label]) + intercepts[label]
    return scores


class SvmProblem:
    """A float32 table (rows, columns), and class numbers from zero.

    An array is centred in place. Any other table need only give rows when indexed, and is streamed.
    """

    def __init__(self, table: Any, targets: Array, seed: int) -> None:
        self.table, self.targets, self.seed, self.gram = table, targets, seed, None
        self.is_streamed = not isinstance(table, np.ndarray)
        parts = self._runs(np.arange(len(targets)))
        total = sum(table[rows].sum(axis=0, dtype=np.float64) for rows in parts)
        self.centre = np.asarray(total / len(targets), np.float32)
        if not self.is_streamed:
            table -= self.centre
            self.gram = table @ table.T if len(table) <= table.shape[1] else None

    def _runs(self, rows: Array) -> list[Array]:
        size = max(_STREAMED_VALUES // self.table.shape[1], 1)
        return np.split(rows, range(size, len(rows), size))

    def _centred(self, rows: Array) -> Array:
        block: Array = self.table[rows]
        return np.subtract(block, self.centre, out=block) if self.is_streamed else block

    def _sweep(self, order: Array, *state: Any) -> float:
        if self.is_streamed:
            return max(
                _sweep(self._centred(rows), False, self.targets, rows, np.arange(len(rows)), *state)
                for rows in self._runs(order)
            )
        table = self.table if self.gram is None else self.gram
        return _sweep(table, self.gram is not None, self.targets, order, order, *state)

    def _path(
        self, rows: Array, costs: Sequence[float], effort: int = 1
    ) -> Iterator[tuple[Array, Array, Array]]:
        random = np.random.default_rng(self.seed)
        table = self.table if self.gram is None else self.gram
        n_classes = self.targets.max() + 1
        duals, intercepts = np.zeros((len(self.targets), n_classes)), np.zeros(n_classes)
        sums = np.zeros((n_classes, table.shape[1]), np.float32)
        active = np.ones(duals.shape, bool)
        state = active, duals, sums, intercepts
        for cost in costs:
            worst, everyone = 1.0, True
            for _ in range(
                min(effort * max(_ROW_VISITS // len(rows), _FEWEST_SWEEPS), _MOST_SWEEPS)
            ):
                active |= everyone
                order = random.permutation(rows)
                worst = self._sweep(order[active[order].any(axis=1)], 0.5 / cost, worst, *state)
                if worst < _TOLERANCE and everyone:
                    break
                everyone = worst < _TOLERANCE
            yield duals, sums, intercepts

    def held_out_scores(self, held_out: Array, costs: Sequence[float]) -> Iterator[Array]:
        """(held-out rows, classes) for each cost, from training on the other rows. Costs ascend."""
        runs = self._runs(np.flatnonzero(held_out))
        for _, sums, intercepts in self._path(np.flatnonzero(~held_out), costs):
            if self.gram is not None:
                yield sums[:, held_out].T + intercepts
            else:
                yield np.vstack([decision_scores(self._centred(x), sums, intercepts) for x in runs])

    def solve(self, cost: float) -> tuple[Array, Array]:
        """Weights (classes, columns) and intercepts, for rows that are not centred."""
        [(duals, weights, intercepts)] = self._path(
            np.arange(len(self.targets)), [cost], _FINAL_EFFORT
        )
        if self.gram is not None:
            signs = np.where(self.targets[:, None] == np.arange(duals.shape[1]), 1, -1)
            weights = (signs * duals).astype(np.float32).T @ self.table
        return weights, decision_scores(-self.centre[None], weights, intercepts)[0]

"""Trees with random thresholds (Geurts and others 2006), grown until their leaves are pure.

scikit-learn grows these a column at a time. Here a node tries all columns at once, across vector
lanes, which is over ten times as fast.
"""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.forest import LEAF, Tree
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.tables import round_up, zero_padded
from qfl_dask.kernels.vectors import LANES, load, maximum, minimum, splat, store, where_greater

_DRAWS = 127  # sets of thresholds, as fractions of a range, that the nodes take in turn
_WIDTH = 2 * LANES
_ZERO, _ONE = np.float32(0), np.float32(1)


@step
def _try_columns(
    table: Array, targets: Array, rows: Array, at: int, fractions: Array, trials: Array
) -> None:
    """Rows of `trials`: thresholds, and the purity that each gives. `rows` run class by class.

    The least Gini impurity is the greatest Σ count² / size over both sides.
    """
    low = high = load(table, rows[0], at, _WIDTH)
    for row in rows[1:]:
        values = load(table, row, at, _WIDTH)
        low, high = minimum(low, values), maximum(high, values)
    thresholds = (high - low) * load(fractions, 0, at, _WIDTH) + low
    thresholds = where_greater(thresholds, low, minimum(thresholds, high), high)
    none = lefts = n_left = left_squares = right_squares = splat(_ZERO, _WIDTH)
    size = _ZERO
    for i in range(len(rows)):
        lefts = lefts + where_greater(thresholds, load(table, rows[i], at, _WIDTH), _ONE, _ZERO)
        size += _ONE
        if i + 1 == len(rows) or targets[rows[i + 1]] != targets[rows[i]]:
            left_squares = left_squares + lefts * lefts
            right_squares = right_squares + (lefts - size) * (lefts - size)
            n_left, lefts, size = n_left + lefts, none, _ZERO
    purity = left_squares / n_left - right_squares / (n_left - np.float32(len(rows)))
    store(trials, 0, at, thresholds)
    store(trials, 1, at, where_greater(high, low, purity, _ZERO))


@step
def _commonest(targets: Array, rows: Array) -> int:
    best, most, count = targets[rows[0]], 0, 0
    for i in range(len(rows)):
        count = count + 1 if i and targets[rows[i]] == targets[rows[i - 1]] else 1
        if count > most:
            best, most = targets[rows[i]], count
    return int(best)


@step
def _partition(table: Array, rows: Array, column: int, threshold: float, spare: Array) -> int:
    """Those under the threshold first, each side in its old order. Returns how many they are."""
    n_left = n_right = 0
    for i in range(len(rows)):
        row = rows[n_left] = spare[n_right] = rows[i]
        is_left = table[row, column] < threshold
        n_left, n_right = n_left + is_left, n_right + (not is_left)
    for i in range(n_right):
        rows[n_left + i] = spare[i]
    return n_left


@kernel
def _grow(table: Array, targets: Array, fractions: Array, orders: Array) -> tuple[Array, ...]:
    most = 2 * len(table)
    columns, thresholds = np.full(most, LEAF), np.zeros(most, np.float32)
    children, spans = np.empty((most, 2), np.int64), np.empty((most, 2), np.int64)
    all_rows, spare = np.arange(len(table)), np.empty(len(table), np.int64)
    trials = np.empty((2, table.shape[1]), np.float32)
    spans[0, 0], spans[0, 1], node, n_nodes = 0, len(table), 0, 1
    while node < n_nodes:
        start, stop = spans[node, 0], spans[node, 1]
        rows, draw, purest = all_rows[start:stop], node % len(fractions), _ZERO
        if targets[rows[0]] != targets[rows[-1]]:
            for at in range(0, table.shape[1], _WIDTH):
                _try_columns(table, targets, rows, at, fractions[draw:], trials)
            for column in orders[draw]:  # small nodes are full of ties, and no column is favoured
                if trials[1, column] > purest:
                    purest, columns[node] = trials[1, column], column
        if columns[node] == LEAF:
            children[node, 0] = children[node, 1] = _commonest(targets, rows)
        else:
            thresholds[node] = trials[0, columns[node]]
            middle = start + _partition(table, rows, columns[node], thresholds[node], spare)
            children[node, 0], spans[n_nodes, 0], spans[n_nodes, 1] = n_nodes, start, middle
            children[node, 1], spans[n_nodes + 1, 0] = n_nodes + 1, middle
            spans[n_nodes + 1, 1] = stop
            n_nodes += 2
        node += 1
    return columns[:n_nodes], thresholds[:n_nodes], children[:n_nodes]


def grow_random_tree(
    table: Array, rotation: Array, targets: Array, random: np.random.Generator
) -> Tree:
    """On the components `table @ rotation.T`. The rows of each class must be consecutive."""
    padded = zero_padded(rotation, round_up(len(rotation), _WIDTH), table.shape[1])
    n_draws = min(_DRAWS, len(table) // 4 + 1)
    fractions = random.random((n_draws, len(padded)), np.float32)
    orders = random.permuted(np.tile(np.arange(len(rotation)), (n_draws, 1)), axis=1)
    return Tree(*map(np.copy, _grow(table @ padded.T, targets, fractions, orders)))

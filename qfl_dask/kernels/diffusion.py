"""Diffusion of rows over the graph of their near neighbours.

Rows that a chain of neighbours joins end up close, so a cosine between diffused rows follows the
shape of the archive. With S the normalised graph, rows X become (I − αS)⁻¹X (Zhou and others 2004).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.cosines import Neighbours, dots, nearest_rows, principal_axes, unit_rows
from qfl_dask.kernels.jit import reordering_kernel
from qfl_dask.kernels.strata import at_most

_N_NEIGHBOURS, _ROWS_A_NEIGHBOUR = 16, 8
_ONE_WAY = 0.1  # the weight of a link that only one of its ends has, beside one that both have
_ALPHAS = 0.6, 0.9  # of each round. The second finds its neighbours among the rows of the first
_N_AXES, _MOST_FOR_AXES = 256, 2048
_WHITENING = 1 / 3  # the power of its deviation that an axis is divided by
_TOLERANCE = 0.02


class _Graph(NamedTuple):
    """A symmetric sparse matrix, by rows."""

    starts: Array
    columns: Array
    weights: Array


def _graph(neighbours: Array) -> _Graph:
    """D^-½ W D^-½. A link weighs 1 / rank, so no scale of distances is assumed."""
    n, count = neighbours.shape
    own, ranks = np.repeat(np.arange(n), count), np.tile(np.arange(count).clip(1), n)
    is_link = neighbours.ravel() != own
    own, other, weight = own[is_link], neighbours.ravel()[is_link].astype(int), 1 / ranks[is_link]
    pairs, at = np.unique(np.r_[own * n + other, other * n + own], return_inverse=True)
    ways = np.zeros((2, len(pairs)))
    ways[0, at[: len(own)]] = ways[1, at[len(own) :]] = weight
    weights = ways.min(axis=0) + _ONE_WAY * ways.max(axis=0)
    rows, columns = np.divmod(pairs, n)
    degrees = np.bincount(rows, weights, n)
    weights /= np.sqrt(degrees[rows] * degrees[columns])
    return _Graph(np.searchsorted(rows, np.arange(n + 1)), columns, weights.astype(np.float32))


@reordering_kernel
def _sweep(starts: Array, columns: Array, weights: Array, x: Array, y: Array, over: float) -> None:
    """A sweep of successive over-relaxation on y = x + weights · y."""
    total, rate = np.empty(x.shape[1], np.float32), np.float32(over)
    for i in range(len(x)):
        for j in range(len(total)):
            total[j] = x[i, j]
        for link in range(starts[i], starts[i + 1]):
            other, weight = y[columns[link]], weights[link]
            for j in range(len(total)):
                total[j] += weight * other[j]
        own = y[i]
        for j in range(len(total)):
            own[j] += rate * (total[j] - own[j])


def _diffused(rows: Array, neighbours: Array, alpha: float) -> Array:
    starts, columns, weights = _graph(neighbours)
    over, result = 2 / (1 + np.sqrt(1 - alpha**2)), rows.copy()
    for _ in range(int(np.log(_TOLERANCE) / np.log(over - 1)) + 3):
        _sweep(starts, columns, weights * np.float32(alpha), rows, result, over)
    return unit_rows(result)


@reordering_kernel
def _add_neighbours(table: Array, neighbours: Array, weights: Array, totals: Array) -> None:
    """Add to each row of `totals` the weighted rows of the table that are its neighbours."""
    for i in range(len(totals)):
        total = totals[i]
        for rank in range(neighbours.shape[1]):
            other, weight = table[neighbours[i, rank]], weights[i, rank]
            for j in range(len(total)):
                total[j] += weight * other[j]


def _read_off(diffused: Array, neighbours: Neighbours, undiffused: Array) -> Array:
    """Points as if diffused: their own rows, plus their nearest nodes' by inverse distance.

    A point that is a node gets that node's row, as do its exact copies.
    """
    distances = (1 - neighbours.cosines).clip(1e-6)
    by_rank = np.arange(1, distances.shape[1] + 1, dtype=np.float32) ** -0.5
    total = undiffused * (by_rank.sum() / distances[:, -1:])
    _add_neighbours(diffused, neighbours.rows, by_rank / distances, total)
    return unit_rows(total)


def whitening_axes(codes: Array) -> Array:
    """(axes, columns): the leading principal axes of some codes, scaled to partly whiten them."""
    vectors, variances = principal_axes(unit_rows(at_most(_MOST_FOR_AXES, codes)), _N_AXES)
    return np.asarray(vectors * variances[:, None] ** (-_WHITENING / 2))


class _Round(NamedTuple):
    nodes: Array  # where neighbours are looked for
    diffused: Array


@dataclass(frozen=True)
class Diffusion:
    """The diffusion among some codes, which places any other code beside them."""

    axes: Array  # (axes, columns), scaled
    rounds: list[_Round]
    n_neighbours: int
    rows: Array  # the codes' own places, as `place` would give them

    @classmethod
    def of(cls, codes: Array, axes: Array | None = None) -> Self:
        """Diffuse along `whitening_axes`, by default those of these codes."""
        axes = whitening_axes(codes) if axes is None else axes
        start = places = _projected(axes, codes)
        count, rounds = 1 + min(_N_NEIGHBOURS, len(codes) // _ROWS_A_NEIGHBOUR), []
        for alpha in _ALPHAS:
            neighbours = nearest_rows(places, places, count)
            rounds.append(_Round(places, _diffused(start, neighbours.rows, alpha)))
            places = _read_off(rounds[-1].diffused, neighbours, start)
        return cls(axes, rounds, count, places)

    def place(self, codes: Array) -> Array:
        """Unit rows, to compare with `rows`. No code affects the place of another."""
        start = places = _projected(self.axes, codes)
        for nodes, diffused in self.rounds:
            places = _read_off(diffused, nearest_rows(places, nodes, self.n_neighbours), start)
        return places


def _projected(axes: Array, codes: Array) -> Array:
    return unit_rows(np.ascontiguousarray(dots(axes, codes).T))

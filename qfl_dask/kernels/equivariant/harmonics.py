"""Second moments, averaged over all flips and turns, without making any.

In a basis of angular harmonics that average is block diagonal, with a block for each of the
group's seven irreducible representations. The rows of a two-dimensional one come in pairs, cosine
and sine, which share their block.
"""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.symmetry import FLIP, N_POSES, TURN
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.vectors import load, multiply_add, splat, store

# The frequency of each block, and its sign under a flip. The first is what no move changes.
_BLOCKS = ((0, 1), (0, -1), (4, 1), (4, -1), (1, 1), (2, 1), (3, 1))
PARTS = (1, 1, 1, 1, 2, 2, 2)
LANES = 32


class Harmonics(NamedTuple):
    """A sparse orthogonal change of basis."""

    terms: Array  # (rows, 16) int32: the inputs that each row mixes
    weights: Array  # (rows, 16) float32
    widths: Array  # (7,) int32, of the blocks

    @classmethod
    def of(cls, group: Array) -> "Harmonics":
        from scipy.sparse.csgraph import connected_components

        count, orbits = connected_components((np.abs(group) > 1e-4).any(axis=0))
        blocks: list[list[tuple[Array, Array]]] = [[] for _ in _BLOCKS]
        for orbit in (np.flatnonzero(orbits == number) for number in range(count)):
            turn, flip = (group[move][np.ix_(orbit, orbit)] for move in (TURN, FLIP))
            values, vectors = np.linalg.eigh((turn + turn.T) / 2 + 4 * flip)
            for block, (frequency, sign), parts in zip(blocks, _BLOCKS, PARTS, strict=True):
                angle = frequency * np.pi / 4
                for cosine in vectors.T[np.abs(values - np.cos(angle) - 4 * sign) < 0.02]:
                    block.append((orbit, cosine))
                    if parts == 2:
                        block.append((orbit, (turn - turn.T) @ cosine / (2 * np.sin(angle))))
        rows = [row for block in blocks for row in block]
        terms = [np.pad(orbit, (0, N_POSES - len(orbit)), "edge") for orbit, _ in rows]
        weights = [np.pad(vector, (0, N_POSES - len(vector))) for _, vector in rows]
        widths = [len(block) // parts for block, parts in zip(blocks, PARTS, strict=True)]
        return cls(
            np.array(terms, np.int32), np.array(weights, np.float32), np.array(widths, np.int32)
        )

    @property
    def matrix(self) -> Array:
        dense = np.zeros((len(self.terms),) * 2)
        np.add.at(dense, (np.arange(len(dense))[:, None], self.terms), self.weights)
        return dense

    @property
    def n_sums(self) -> int:
        return int(self.widths @ self.widths)

    def rows(self) -> Iterator[slice]:
        return (slice(*span) for span in pairwise(np.cumsum([0, *(self.widths * PARTS)]).tolist()))

    def blocks(self, sums: Array) -> list[Array]:
        """(..., width, width) for each, from (..., n_sums)."""
        widths = self.widths.tolist()
        ends = zip(widths, accumulate(n * n for n in widths), strict=True)
        return [sums[..., end - n * n : end].reshape(*sums.shape[:-1], n, n) for n, end in ends]


def padded_planes(*shape: int) -> Array:
    """Planes with room after them for a vector that runs over."""
    size = math.prod(shape)
    memory = np.empty(size + LANES, np.float32)
    memory[size:] = 0
    return memory[:size].reshape(shape)


@kernel
def _mix(planes: Array, points: Array, top: int, terms: Array, weights: Array, out: Array) -> None:
    """A vector that runs past a row's end is overwritten by the rows after it."""
    (n_channels, height, pitch), (_, n_rows, width) = planes.shape, out.shape
    values, rows = planes.reshape(1, -1), out.reshape(len(out), -1)
    starts = np.empty(N_POSES, np.int64)
    for row in range(len(out)):
        for term in range(N_POSES):
            point, channel = divmod(terms[row, term], n_channels)
            starts[term] = (channel * height + points[point, 0] + top) * pitch + points[point, 1]
        for y in range(n_rows):
            for x in range(0, width, LANES):
                even = odd = splat(np.float32(0), LANES)
                for term in range(0, N_POSES, 2):
                    first = load(values, 0, starts[term] + y * pitch + x, LANES)
                    second = load(values, 0, starts[term + 1] + y * pitch + x, LANES)
                    even = multiply_add(first, weights[row, term], even)
                    odd = multiply_add(second, weights[row, term + 1], odd)
                store(rows, row, y * width + x, even + odd)


def mix(harmonics: Harmonics, planes: Array, points: Array, top: int, n_rows: int) -> Array:
    """The harmonics (rows, y, x) of `padded_planes` gathered at these points, point by point."""
    out = padded_planes(len(harmonics.terms), n_rows, planes.shape[2] - int(points.max()))
    _mix(planes, points, top, harmonics.terms, harmonics.weights, out)
    return out


def _moments(harmonics: Harmonics, cells: Array) -> Array:
    """(cells, n_sums) from (cells, rows, positions)."""
    sums = np.empty((len(cells), harmonics.n_sums), np.float32)
    for rows, block, parts in zip(harmonics.rows(), harmonics.blocks(sums), PARTS, strict=True):
        if width := block.shape[1]:
            values = cells[:, rows].reshape(len(cells), width, parts * cells.shape[2])
            block[:] = values @ values.mT
    return sums


def add_windows(
    harmonics: Harmonics, values: Array, rows: Array, columns: Array, weight: float, totals: Array
) -> None:
    """Add the moments of (rows, y, x) to the totals of each window: (down, across, n_sums).

    `rows` and `columns` are the windows' starts and stops. The planes are cut along all of those,
    so that no position is multiplied out twice.
    """
    if len(rows) == len(columns) == 1:
        down, across = (slice(*np.maximum(x[0], 0).tolist()) for x in (rows, columns))
        band = values[:, down, across]
        totals[0] += np.float32(weight) * _moments(harmonics, band.reshape(1, len(band), -1))
        return
    rows, columns = rows.clip(0, values.shape[1]), columns.clip(0, values.shape[2])
    edges = np.unique(columns)
    covers = (columns[:, :1] <= edges[:-1]) & (edges[1:] <= columns[:, 1:])
    lefts, widths, covers = (
        x[..., covers.any(axis=0)] for x in (edges[:-1], np.diff(edges), covers)
    )
    for top, bottom in pairwise(np.unique(rows).tolist()):
        inside = np.flatnonzero((rows[:, 0] <= top) & (bottom <= rows[:, 1]))
        if not len(inside) or not len(lefts):
            continue
        band, cells = values[:, top:bottom], np.empty((len(lefts), totals.shape[2]), np.float32)
        for width in np.unique(widths).tolist():
            pieces = [band[:, :, left : left + width] for left in lefts[widths == width].tolist()]
            stacked = np.stack(pieces) if len(pieces) > 1 else pieces[0][None]
            cells[widths == width] = _moments(
                harmonics, stacked.reshape(len(pieces), len(band), -1)
            )
        totals[inside[0] : inside[-1] + 1] += np.float32(weight) * covers @ cells

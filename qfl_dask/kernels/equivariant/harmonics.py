"""Second moments, averaged over all flips and turns, without making any.

In a basis of angular harmonics that average is block diagonal, with a block for each of the
group's seven irreducible representations. The rows of a two-dimensional one come in pairs, cosine
and sine, which share their block.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.symmetry import N_POSES

# Each block's phase shift under a turn, and its sign under a flip. No move changes the first.
_ANGLES = np.array([0, 0, 4, 4, 1, 2, 3]) * np.pi / 4
_SIGNS = np.array([1, -1, 1, -1, 1, 1, 1])
_EIGENVALUES = np.cos(_ANGLES) + 4 * _SIGNS  # which tell the blocks apart
PARTS = (1, 1, 1, 1, 2, 2, 2)


class Harmonics(NamedTuple):
    """A sparse orthogonal change of basis."""

    terms: Array  # (rows, 16) int32: the inputs that each row mixes
    weights: Array  # (rows, 16) float32
    widths: Array  # (7,) int32, of the blocks

    @classmethod
    def of(cls, generators: Array) -> "Harmonics":
        """The harmonics of vectors on which a turn and a flip act as these two matrices."""
        from scipy.sparse.csgraph import connected_components

        count, orbits = connected_components((np.abs(generators) > 1e-4).any(axis=0))
        blocks: list[list[tuple[Array, Array]]] = [[] for _ in PARTS]
        for orbit in (np.flatnonzero(orbits == number) for number in range(count)):
            turn, flip = generators[:, orbit[:, None], orbit]
            values, vectors = np.linalg.eigh((turn + turn.T) / 2 + 4 * flip)
            for index, block in np.argwhere(np.abs(values[:, None] - _EIGENVALUES) < 0.02).tolist():
                cosine = vectors[:, index]
                blocks[block].append((orbit, cosine))
                if PARTS[block] == 2:
                    sine = (turn - turn.T) @ cosine / (2 * np.sin(_ANGLES[block]))
                    blocks[block].append((orbit, sine))
        rows = [row for block in blocks for row in block]
        terms = np.empty((len(rows), N_POSES), np.int32)
        weights = np.zeros(terms.shape, np.float32)
        for row, (orbit, vector) in enumerate(rows):
            terms[row, : len(orbit)], terms[row, len(orbit) :] = orbit, orbit[-1]
            weights[row, : len(orbit)] = vector
        widths = [len(block) // parts for block, parts in zip(blocks, PARTS, strict=True)]
        return cls(terms, weights, np.array(widths, np.int32))

    @property
    def matrix(self) -> Array:
        """The change of basis as a dense (harmonics, inputs) matrix."""
        dense = np.zeros((len(self.terms),) * 2)
        np.add.at(dense, (np.arange(len(dense))[:, None], self.terms), self.weights)
        return dense

    def rows(self) -> Iterator[slice]:
        """Which harmonics each block has."""
        return (slice(*span) for span in pairwise(np.cumsum([0, *(self.widths * PARTS)]).tolist()))

    def blocks(self, sums: Array) -> list[Array]:
        """Each block (..., width, width), from sums whose last axis begins with them all."""
        widths = self.widths.tolist()
        ends = zip(widths, accumulate(n * n for n in widths), strict=True)
        return [sums[..., end - n * n : end].reshape(*sums.shape[:-1], n, n) for n, end in ends]


NO_HARMONICS = Harmonics(
    np.zeros((0, N_POSES), np.int32), np.zeros((0, N_POSES), np.float32), np.zeros(7, np.int32)
)

"""Made-up rows that stop a tree from knowing a small class by its surroundings alone.

Wide features of a few small polygons describe the ground around them, so such a class would claim
all ground like that. A counterexample has those surroundings, with the spectrum and the class of a
pixel that is plainly something else.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.discriminants import distances_across_regions, some_of_each_class

_PLAINLY = 2.5  # times as far from the class as from its own
_SHRINKAGE = 0.01
_FOR_EACH_LACKING_ROW = 1.5


def _whitened(table: Array, targets: Array) -> Array:
    """Within classes. Columns must have unit deviation there already."""
    classes = np.unique(targets)
    total = sum(np.cov(table[targets == c].T, bias=True) for c in classes)
    within = np.atleast_2d(total / len(classes))
    root = np.linalg.cholesky((1 - _SHRINKAGE) * within + _SHRINKAGE * np.eye(len(within)))
    return np.asarray(table @ np.linalg.inv(root).T, np.float32)


class Counterexamples(NamedTuple):
    is_own: Array  # (columns,): those that describe a pixel itself
    # The place of a class, rows that are plainly not of it, and how many of them a member takes.
    draws: list[tuple[int, Array, int]]

    @classmethod
    def find(
        cls,
        table: Array,
        is_own: Array,
        targets: Array,
        regions: Array,
        sizes: Array,
        random: np.random.Generator,
    ) -> "Counterexamples":
        """`sizes` are the rows that a member has of each class.

        A class gets more, the further it falls short of the largest; and none if its labels are
        scattered pixels, each of which shows other surroundings.
        """
        _, class_of, totals = np.unique(targets, return_inverse=True, return_counts=True)
        n_regions = np.bincount(
            class_of[np.unique(regions, return_index=True)[1]], None, len(sizes)
        )
        lacking = (sizes.max() - sizes) * (1 - n_regions / totals)
        if not lacking.any() or is_own.all() or not is_own.any():
            return cls(is_own, [])
        rows = some_of_each_class(targets, random)
        rows = rows[np.argsort(targets[rows], kind="stable")]
        indices, firsts, own = np.unique(class_of[rows], return_index=True, return_inverse=True)
        points = _whitened(table[rows][:, is_own], own)
        squares = distances_across_regions(points, regions[rows])
        nearest = np.minimum.reduceat(squares, firsts, axis=1)
        is_unlike = nearest > _PLAINLY**2 * nearest[np.arange(len(rows)), own][:, None]
        wanted = _FOR_EACH_LACKING_ROW * lacking[indices] * is_unlike.mean(axis=0)
        wanted *= sizes.sum() / max(wanted.sum(), sizes.sum())  # at most as many as real rows
        each = zip(indices.tolist(), is_unlike.T, wanted.astype(int).tolist(), strict=True)
        return cls(is_own, [(place, rows[mask], count) for place, mask, count in each if count])

    def added_to(
        self, table: Array, targets: Array, by_class: Sequence[Array], random: np.random.Generator
    ) -> tuple[Array, Array]:
        """The rows `by_class` and their counterexamples, class by class; and their targets."""
        spectra = [random.choice(donors, n) for _, donors, n in self.draws]
        surroundings = [random.choice(by_class[place], n) for place, _, n in self.draws]
        own, around = (np.concatenate([*by_class, *more]) for more in (spectra, surroundings))
        order = np.argsort(targets[own], kind="stable")
        own, around = own[order], around[order]
        rows, made_up = table[around], np.flatnonzero(own != around)
        rows[made_up] = np.where(self.is_own, table[own[made_up]], rows[made_up])
        return rows, targets[own]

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
    parts = (table[targets == c] for c in np.unique(targets))
    within = np.mean([np.atleast_2d(np.cov(x.T, bias=True)) for x in parts], axis=0)
    root = np.linalg.cholesky((1 - _SHRINKAGE) * within + _SHRINKAGE * np.eye(len(within)))
    return np.asarray(table @ np.linalg.inv(root).T, np.float32)


class Counterexamples(NamedTuple):
    is_own: Array  # (columns,): those that describe a pixel itself
    donors: dict[int, Array]  # for the place of a class, rows that are plainly not of it
    counts: dict[int, int]  # how many a member takes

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
            return cls(is_own, {}, {})
        rows = some_of_each_class(targets, random)
        rows = rows[np.argsort(targets[rows], kind="stable")]
        places, firsts, own = np.unique(class_of[rows], return_index=True, return_inverse=True)
        points = _whitened(table[rows][:, is_own], own)
        squares = distances_across_regions(points, regions[rows])
        nearest = np.minimum.reduceat(squares, firsts, axis=1)
        is_unlike = nearest > _PLAINLY**2 * nearest[np.arange(len(rows)), own][:, None]
        wanted = _FOR_EACH_LACKING_ROW * lacking[places] * is_unlike.mean(axis=0)
        wanted *= sizes.sum() / max(wanted.sum(), sizes.sum())  # at most as many as real rows
        each = zip(places.tolist(), is_unlike.T, wanted.astype(int).tolist(), strict=True)
        found = [(place, rows[mask], count) for place, mask, count in each if count]
        return cls(is_own, {x[0]: x[1] for x in found}, {x[0]: x[2] for x in found})

    def added_to(
        self, table: Array, targets: Array, by_class: Sequence[Array], random: np.random.Generator
    ) -> tuple[Array, Array]:
        """The rows `by_class` and their counterexamples, class by class; and their targets."""
        spectra = [random.choice(self.donors[place], n) for place, n in self.counts.items()]
        surroundings = [random.choice(by_class[place], n) for place, n in self.counts.items()]
        own, around = (np.concatenate([*by_class, *more]) for more in (spectra, surroundings))
        order = np.argsort(targets[own], kind="stable")
        own, around = own[order], around[order]
        rows, made_up = table[around], np.flatnonzero(own != around)
        rows[made_up] = np.where(self.is_own, table[own[made_up]], rows[made_up])
        return rows, targets[own]

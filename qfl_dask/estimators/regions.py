"""Labelled rows by region. The pixels of one polygon are little more than one sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import rank_by_order, rank_in_class

NEVER_HELD_OUT = -1  # in place of a fold
MIXED = -1  # in place of the class of a region that has several

_MOST_ROWS = 12_000
_MANY_REGIONS = 300  # from then on, five folds test as well as ten
_SIZE_POWER = 0.2  # a region of 250 rows weighs as three lone ones
_ROWS_A_MIXED_SAMPLE = 15
_LARGEST_POINT = 2  # rows. A larger region was drawn, and not clicked
_FEWEST_LANDMARKS, MOST_LANDMARKS = 60, 480


def _cap(sizes: Array, total: int) -> float:
    """The largest cap on `sizes` that leaves a sum of `total`, which is less than theirs."""
    ordered = np.sort(sizes)
    caps = (total - np.cumsum(ordered) + ordered) / np.arange(len(sizes), 0, -1)
    return float(caps[np.argmax(caps < ordered)])


def _thinned(targets: Array, regions: Array, random: np.random.Generator) -> Array:
    """Indices of a bounded number of rows. Small classes and small regions keep all of theirs."""
    if len(targets) <= _MOST_ROWS:
        return np.arange(len(targets))
    order = np.lexsort([random.random(len(targets)), rank_in_class(regions, random), targets])
    return np.flatnonzero(rank_by_order(targets, order) < _cap(np.bincount(targets), _MOST_ROWS))


def _folds(regions: Array, targets: Array) -> Array:
    """For each row, its region's fold. A class that lies in only one fold is never held out."""
    classes = targets[np.unique(regions, return_index=True)[1]]
    count = 10 if len(classes) < _MANY_REGIONS else 5
    ranks = rank_by_order(classes, np.argsort(classes, kind="stable"))
    folds = ((ranks + 3 * classes) % count)[regions]
    n_folds = np.bincount(np.unique(targets * count + folds) // count)
    is_held_out = n_folds[targets] > 1
    folds[is_held_out] = np.unique(folds[is_held_out], return_inverse=True)[1]
    return np.where(is_held_out, folds, NEVER_HELD_OUT)


def _n_samples(sizes: Array, is_mixed: Array) -> Array:
    """How many independent samples each region is worth."""
    return np.asarray(np.maximum(is_mixed * sizes / _ROWS_A_MIXED_SAMPLE, 1))


@dataclass(frozen=True)
class RegionRows:
    """The rows that are used: a column for each property of a row, and then of a region.

    A region is a point, a polygon, or a piece of ground that is labelled wall to wall.
    """

    rows: Array  # indices in the given table
    targets: Array
    regions: Array  # from 0
    weights: Array
    folds: Array  # in which each is held out, or NEVER_HELD_OUT
    region_classes: Array  # or MIXED
    region_sizes: Array  # in rows, the unused ones too

    @classmethod
    def of(cls, targets: Array, regions: Array, weights: Array, seed: int) -> Self:
        """Choose rows, weigh them, and deal whole regions into folds.

        Before the given `weights`, every class weighs the same, so more labels of one class take
        no ground from the others. That is only half done where labels run wall to wall, as their
        numbers then say how common a class is.
        """
        regions = np.unique(regions, return_inverse=True)[1]
        rows, sizes = _thinned(targets, regions, np.random.default_rng(seed)), np.bincount(regions)
        present, firsts, regions = np.unique(regions[rows], return_index=True, return_inverse=True)
        stands_for = np.bincount(targets) / np.bincount(targets[rows])
        targets, sizes = targets[rows], sizes[present]
        is_mixed = np.bincount(regions, targets != targets[firsts][regions]) > 0
        own = stands_for[targets]
        worth = _n_samples(sizes, is_mixed) * sizes**_SIZE_POWER
        own *= (worth / np.bincount(regions, own))[regions]
        of_classes, power = np.bincount(targets, own), 1 - is_mixed.mean() / 2
        own *= ((np.median(of_classes) / of_classes) ** power)[targets]
        weights = own * weights[rows] / np.average(weights[rows], weights=own)
        classes = np.where(is_mixed, MIXED, targets[firsts])
        return cls(rows, targets, regions, weights, _folds(regions, targets), classes, sizes)

    @classmethod
    def of_amounts(cls, amounts: Array, regions: Array, weights: Array, seed: int) -> Self:
        """Choose, weigh and deal rows whose labels are amounts, (rows, quantities), as one class.

        A region that has one amount throughout is one measurement. In any other, each row is.
        """
        used = cls.of(np.zeros(len(amounts), int), regions, weights, seed)
        amounts, regions = amounts[used.rows], used.regions
        firsts = np.unique(regions, return_index=True)[1]
        varies = np.bincount(regions, np.any(amounts != amounts[firsts][regions], axis=1)) > 0
        own = np.where(varies, 1, used.region_sizes**_SIZE_POWER / np.bincount(regions))[regions]
        weights = own * weights[used.rows] / np.average(weights[used.rows], weights=own)
        return replace(used, weights=weights, region_classes=np.where(varies, MIXED, 0))

    @property
    def n_classes(self) -> int:
        return int(self.targets.max()) + 1

    @property
    def is_polygon(self) -> Array:
        """For each region, whether it is of one class and more than a point."""
        return np.asarray((self.region_sizes > _LARGEST_POINT) & (self.region_classes != MIXED))

    @property
    def n_samples(self) -> Array:
        """For each region, how many independent samples it is worth."""
        return _n_samples(self.region_sizes, self.region_classes == MIXED)

    @cached_property
    def held_out(self) -> list[Array]:
        """The rows of each fold."""
        return [np.flatnonzero(self.folds == fold) for fold in range(self.folds.max() + 1)]

    @property
    def n_landmarks(self) -> int:
        """How many points it takes to stand for these rows: one a point, and a few a polygon."""
        wanted = np.maximum(np.sqrt(self.region_sizes) / 4, self.n_samples).sum()
        return int(np.clip(wanted, _FEWEST_LANDMARKS, MOST_LANDMARKS))

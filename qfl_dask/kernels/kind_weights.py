"""How much each kind of feature should count, from the training labels."""

from collections.abc import Iterable

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.discriminants import within_class_scales
from qfl_dask.kernels.neighbours import distances_across_regions, squared_distances
from qfl_dask.kernels.strata import rank_in_class

_STEPS = (0.1, 0.3, 1.0)
_ROUNDS = 2
_TESTED_A_CLASS, _TESTED = 100, 3000
_SLACK = 0.02  # errors this close are alike


def _margin(distances: Array, same_class: Array) -> float:
    """How much nearer the nearest sample of its own class is than any other, from 0 to 1."""
    hit = np.where(same_class, distances, np.inf).min(axis=1)
    miss = np.where(same_class, np.inf, distances).min(axis=1)
    telling = np.isfinite(hit) & np.isfinite(miss) & (hit + miss > 0)
    return float(np.sum(miss[telling] / (hit + miss)[telling]))


def weigh_kinds(views: list[Array], targets: Array) -> Array:
    """A weight for each (samples, features) view of unit total variance, by coordinate ascent."""
    distances = np.stack([squared_distances(view) for view in views])
    same_class = targets[:, None] == targets
    weights = np.ones(len(views))
    for kind in list(range(len(views))) * _ROUNDS:
        trials = [np.where(np.arange(len(views)) == kind, step, weights) for step in _STEPS[::-1]]
        weights = max(trials, key=lambda w: _margin(np.tensordot(w**2, distances, 1), same_class))
        weights /= weights.max()
    return weights


def _some_of_each_class(targets: Array, random: np.random.Generator) -> Array:
    """Random rows of each class, few enough to compare each with each."""
    ranks = rank_in_class(targets, random)
    return np.argsort(ranks, kind="stable")[: min(np.sum(ranks < _TESTED_A_CLASS), _TESTED)]


def _error_on_other_regions(table: Array, targets: Array, regions: Array) -> float:
    """How often the nearest row in another region has another class, averaged over classes."""
    points = table * within_class_scales(table, targets).astype(np.float32)
    distances = distances_across_regions(points, regions)
    misses = targets[distances.argmin(axis=1)] != targets
    return float(np.mean([misses[targets == c].mean() for c in np.unique(targets)]))


def kind_chances(
    table: Array,
    kinds: Iterable[Array],
    targets: Array,
    regions: Array,
    random: np.random.Generator,
) -> Array:
    """How likely a member is to see each kind. Every member sees the first."""
    rows = _some_of_each_class(targets, random)
    errors = np.array(
        [_error_on_other_regions(table[rows][:, x], targets[rows], regions[rows]) for x in kinds]
    )
    return np.append(1, (errors.min() + _SLACK) / (errors[1:] + _SLACK))

"""How much each kind of feature should count, from the training labels."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.neighbours import squared_distances

_STEPS = (0.1, 0.3, 1.0)
_ROUNDS = 2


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

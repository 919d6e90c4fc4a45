"""Finding one kind of row among unlabelled ones, from examples of that kind alone.

A regression tells the examples from all other rows. Since each row is scored by a regression that
leaves it out, the examples' scores are a fair sample of the kind's, and show where it ends.
"""

import numpy as np
from scipy.special import expit

from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import softmax
from qfl_dask.kernels.kernel_ridge import Ridge

# Boundaries to try, on a scale where the mean row scores 0 and the mean example scores 1.
_THRESHOLDS, _SLOPES = np.linspace(0.05, 0.7, 20), (8, 16, 32)
_STRAY = 1e-3  # the chance of an example far beyond the boundary
_N_ROUNDS, _FIRST_SHARE = 3, 0.35


def _memberships(scores: Array, n_examples: int) -> Array:
    """Each row's probability of being of the kind, as a mean over boundaries by their likelihood.

    If the examples are drawn from within a boundary, the tightest that holds them is likeliest.
    """
    centred = scores - scores.mean()
    scaled = centred / max(centred[:n_examples].mean(), centred.std() / 2, 1e-12)
    within = np.vstack([expit(slope * (scaled - _THRESHOLDS[:, None])) for slope in _SLOPES])
    chances = (within + _STRAY) / np.sum(within + _STRAY, axis=1, keepdims=True)
    memberships = softmax(np.log(chances[:, :n_examples]).sum(axis=1), axis=0) @ within
    memberships[:n_examples] = 1
    return np.asarray(memberships, np.float32)


def spread_positives(ridge: Ridge, n_examples: int) -> Array:
    """float32 (rows,): the probability that each row of `ridge` is of the kind of its first few."""

    def scores_for(memberships: Array) -> Array:
        targets = (memberships - memberships.mean())[:, None]
        scores = ridge.left_out(ridge.fitted(targets), targets)[:, 0]
        return np.asarray(scores / max(scores.std(), 1e-12))

    scores = first = scores_for((np.arange(len(ridge.basis)) < n_examples).astype(np.float32))
    for _ in range(_N_ROUNDS):
        learned = scores_for(_memberships(scores, n_examples))
        scores = (1 - _FIRST_SHARE) * learned + _FIRST_SHARE * first
    return _memberships(scores, n_examples)

"""Spreading a few labels over unlabelled rows, by a classifier that learns from its own answers.

Each row is answered by a regression that leaves it out, so that no guess confirms itself.
"""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import softmax
from qfl_dask.kernels.kernel_ridge import Ridge

UNLABELLED = -1

_N_ROUNDS, _N_BALANCINGS = 6, 10
_SHARPNESS = 4  # of the softmax, for scores with a deviation of 1
_LABEL_WEIGHT, _FIRST_RIDGE = 2, 0.03


class _Policy(NamedTuple):
    """How hard the rounds push."""

    balancing: float  # from 0 to 1: how far class sizes are pulled toward the labels' shares
    size_power: float  # a class's scores are divided by this power of its size
    first_share: float  # what the verdict of the labels alone keeps in every round


# Pushing gains most where classes are of even size, and does harm where they are very uneven. So a
# trial with the middle policy measures their unevenness, and that chooses among or between these.
_POLICIES = _Policy(1, 0.5, 0.2), _Policy(0, 0.5, 0.2), _Policy(0, 0.05, 0.45)
_UNEVENNESSES = 0.012, 0.028, 0.09


def _standardised(scores: Array) -> Array:
    centred = scores - scores.mean(axis=1, keepdims=True)
    return np.asarray(centred / max(centred.std(), 1e-12))


def _from_labels_alone(features: Array, known: Array, truth: Array) -> Array:
    """Every row's scores, from a regression on the labelled ones in which classes weigh alike."""
    products = features[known] @ features[known].T
    ridge = _FIRST_RIDGE * np.eye(len(known), dtype=np.float32)
    even = truth / truth.sum(axis=0).clip(1) ** 0.5
    duals = np.linalg.solve(products + ridge, even - even.mean(axis=1, keepdims=True))
    return _standardised(features @ (features[known].T @ duals))


def _rounds(ridge: Ridge, first: Array, known: Array, truth: Array, policy: _Policy) -> Array:
    """Every row's probabilities, after rounds that begin from the `first` scores."""
    scores, shares = first, truth.mean(axis=0)
    for done in range(_N_ROUNDS + 1):
        probabilities = softmax(_SHARPNESS * scores, axis=1) + np.float32(1e-9)
        wanted = probabilities.mean(axis=0) ** (1 - policy.balancing) * shares**policy.balancing
        for _ in range(_N_BALANCINGS if policy.balancing else 0):
            probabilities *= wanted / probabilities.mean(axis=0)
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        probabilities[known] = truth
        if done < _N_ROUNDS:
            sizes = probabilities.mean(axis=0)
            targets = probabilities - sizes
            targets[known] *= _LABEL_WEIGHT
            learned = ridge.left_out(ridge.fitted(targets), targets) / sizes**policy.size_power
            scores = (1 - policy.first_share) * _standardised(learned) + policy.first_share * first
    return probabilities


def _unevenness(probabilities: Array, shares: Array) -> float:
    """The divergence of the rows' class sizes from these shares, less what chance would give."""
    sizes = probabilities.mean(axis=0)
    return float(np.sum(sizes * np.log(sizes / shares)) - len(sizes) / (2 * len(probabilities)))


def spread_labels(features: Array, ridge: Ridge, targets: Array) -> Array:
    """float32 (rows, classes): the labels, and probabilities for the rows that are `UNLABELLED`.

    `ridge` is a regression on all the rows of `features`. Every class needs a label.
    """
    known = np.flatnonzero(targets != UNLABELLED)
    truth = np.eye(targets.max() + 1, dtype=np.float32)[targets[known]]
    first = _from_labels_alone(features, known, truth)
    trial = _rounds(ridge, first, known, truth, _POLICIES[1])
    unevenness = _unevenness(trial[targets == UNLABELLED], truth.mean(axis=0))
    settings = (np.interp(unevenness, _UNEVENNESSES, x) for x in zip(*_POLICIES, strict=True))
    return _rounds(ridge, first, known, truth, _Policy(*map(float, settings)))

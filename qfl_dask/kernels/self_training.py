"""Spreading a few labels over unlabelled rows, by a classifier that learns from its own answers.

Each row is answered by a regression that leaves it out, so that no guess confirms itself.
"""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import softmax
from qfl_dask.kernels.kernel_ridge import Ridge, exact_regression

_N_ROUNDS, _N_BALANCINGS = 6, 10
_INVERSE_TEMPERATURE = 4  # of the softmax, for scores with a deviation of 1
_UNEVENNESS_OF_ONE_LABEL = 0.1  # that even classes seem to have, judged from one label each
_LABEL_WEIGHT, _FIRST_RIDGE = 2, 0.03


class _Policy(NamedTuple):
    """How hard the rounds push."""

    balancing: float  # from 0 to 1: how far class sizes are pulled toward the labels' shares
    size_power: float  # a class's scores are divided by this power of its size
    first_share: float  # what the verdict of the labels alone keeps in every round


# Pushing gains most where classes are of even size. Where one fills the archive, it would be split
# among the small ones. So the policy follows the unevenness, down to trusting the labels alone.
_POLICIES = {
    0.0: _Policy(1, 0.5, 0.2),
    0.04: _Policy(0, 0.5, 0.2),
    0.16: _Policy(0, 0.05, 0.45),
    0.3: _Policy(0, 0, 0.7),
    0.5: _Policy(0, 0, 1),
}


def _standardised(scores: Array) -> Array:
    centred = scores - scores.mean(axis=1, keepdims=True)
    return np.asarray(centred / max(centred.std(), 1e-12))


def _from_labels_alone(kernel: Array, known: Array, truth: Array) -> Array:
    """Every row's scores, from a regression on the labelled ones in which classes weigh alike."""
    even = truth / truth.sum(axis=0).clip(1) ** 0.5
    centred = even - even.mean(axis=1, keepdims=True)
    coefficients, _ = exact_regression(kernel[known], _FIRST_RIDGE, centred)
    return _standardised(kernel @ coefficients)


def _balanced(probabilities: Array, sizes: Array) -> Array:
    """The probabilities, with each class scaled until its mean is its size (Sinkhorn's method)."""
    by_row = np.ones(len(probabilities), np.float32)
    for _ in range(_N_BALANCINGS):
        by_class = sizes * len(by_row) / (by_row @ probabilities)
        by_row = 1 / (probabilities @ by_class)
    return np.asarray(probabilities * by_row[:, None] * by_class)


def _rounds(ridge: Ridge, first: Array, known: Array, truth: Array, policy: _Policy) -> Array:
    """Every row's probabilities, after rounds that begin from the `first` scores."""
    scores, shares = first, truth.mean(axis=0)
    for done in range(_N_ROUNDS + 1):
        probabilities = softmax(_INVERSE_TEMPERATURE * scores, axis=1) + np.float32(1e-9)
        if policy.balancing:
            sizes = probabilities.mean(axis=0) ** (1 - policy.balancing) * shares**policy.balancing
            probabilities = _balanced(probabilities, sizes)
        probabilities[known] = truth
        if done < _N_ROUNDS:
            sizes = probabilities.mean(axis=0)
            targets = probabilities - sizes
            targets[known] *= _LABEL_WEIGHT
            learned = ridge.left_out(ridge.fitted(targets), targets) / sizes**policy.size_power
            scores = (1 - policy.first_share) * _standardised(learned) + policy.first_share * first
    return probabilities


def _unevenness(classes: Array, n_labels: Array) -> float:
    """The divergence of some rows' class sizes from the labels', less what chance would give."""
    sizes = np.bincount(classes, minlength=len(n_labels)) / len(classes)
    divergence = np.sum(sizes * np.log(sizes.clip(1e-9) * n_labels.sum() / n_labels))
    chance = len(sizes) / (2 * len(classes)) + _UNEVENNESS_OF_ONE_LABEL * np.mean(1 / n_labels)
    return float(divergence - chance)


def spread_labels(ridge: Ridge, kernel: Array, known: Array, classes: Array) -> Array:
    """float32 (rows, classes): the `classes` of the `known` rows, and probabilities for the rest.

    `ridge` is a regression on all rows, and `kernel` is (rows, known). Each class needs a label.
    """
    truth = np.eye(classes.max() + 1, dtype=np.float32)[classes]
    first = _from_labels_alone(kernel, known, truth)
    unevenness = _unevenness(np.delete(first.argmax(axis=1), known), truth.sum(axis=0))
    settings = np.transpose(list(_POLICIES.values()))
    policy = _Policy(*(float(np.interp(unevenness, list(_POLICIES), x)) for x in settings))
    return _rounds(ridge, first, known, truth, policy)

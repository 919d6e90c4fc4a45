"""Class probabilities from scores: a softmax whose temperature is fitted on held-out scores."""

from bisect import bisect_left
from functools import cache

import numpy as np

from qfl_dask.kernels import Array

_INVERSE_TEMPERATURES = np.geomspace(0.1, 100, 140)


def _log_softmax(scores: Array) -> Array:
    shifted = scores - scores.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def softmax(logits: Array, axis: int) -> Array:
    """Probabilities along an axis, in the logits' own precision."""
    powers = logits - logits.max(axis=axis, keepdims=True)
    np.exp(powers, out=powers)
    powers /= powers.sum(axis=axis, keepdims=True)
    return np.asarray(powers)


def probabilities(scores: Array, inverse_temperature: float) -> Array:
    return np.asarray(np.exp(_log_softmax(inverse_temperature * scores)))


def fit_temperature(
    scores: Array, targets: Array, weights: Array | None = None
) -> tuple[float, float]:
    """The least cross-entropy of scores (rows, classes), and the inverse temperature that gives it.

    As in Platt scaling, the labels count as slightly uncertain, so that a few rows all classed
    correctly do not make the model certain. `weights` sum to the number of independent rows.
    """
    n_rows, n_classes = scores.shape
    weights = np.ones(n_rows) if weights is None else weights
    doubt = 1 / (weights.sum() + 2)
    truth = np.full(scores.shape, doubt / (n_classes - 1))
    truth[np.arange(n_rows), targets] = 1 - doubt
    truth *= (weights / weights.sum())[:, None]

    @cache
    def loss(index: int) -> float:
        return float(-np.sum(truth * _log_softmax(_INVERSE_TEMPERATURES[index] * scores)))

    # The loss is convex, so the best is the first that the next does not better.
    steps = range(len(_INVERSE_TEMPERATURES) - 1)
    best = bisect_left(steps, True, key=lambda index: loss(index + 1) >= loss(index))
    return loss(best), float(_INVERSE_TEMPERATURES[best])

"""Class probabilities from scores: a softmax whose temperature is fitted on held-out scores."""

import numpy as np

from qfl_dask.kernels import Array

_INVERSE_TEMPERATURES = np.geomspace(0.1, 100, 140)


def _log_softmax(scores: Array) -> Array:
    shifted = scores - scores.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def probabilities(scores: Array, inverse_temperature: float) -> Array:
    return np.asarray(np.exp(_log_softmax(inverse_temperature * scores)))


def fit_temperature(scores: Array, targets: Array) -> tuple[float, float]:
    """The least cross-entropy of scores (rows, classes), and the inverse temperature that gives it.

    As in Platt scaling, the labels count as slightly uncertain, so that a few rows all classed
    correctly do not make the model certain.
    """
    n_rows, n_classes = scores.shape
    doubt = 1 / (n_rows + 2)
    truth = np.full(scores.shape, doubt / (n_classes - 1))
    truth[np.arange(n_rows), targets] = 1 - doubt
    return min(
        (
            float(-np.sum(truth * _log_softmax(inverse_temperature * scores)) / n_rows),
            float(inverse_temperature),
        )
        for inverse_temperature in _INVERSE_TEMPERATURES
    )

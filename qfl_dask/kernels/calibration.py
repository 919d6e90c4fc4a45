"""Class probabilities from scores: a softmax whose temperature is fitted on held-out scores."""

from bisect import bisect_left
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from qfl_dask.kernels import Array

_INVERSE_TEMPERATURES = np.geomspace(0.1, 100, 140)
_LEAST_LOGIT = -30  # lower ones add nothing, and their powers are slow to compute
_USUAL_SIGMOID, _LEAST_SLOPE = np.array([[8.0], [0.0]]), 0.1
_SHARED_PRECISION, _OWN_PRECISION = 0.1, 0.05


def softmax(logits: Array, axis: int) -> Array:
    """Probabilities along an axis, in the logits' own precision."""
    powers = logits - logits.max(axis=axis, keepdims=True)
    np.exp(powers, out=powers)
    powers /= powers.sum(axis=axis, keepdims=True)
    return np.asarray(powers)


def probabilities(scores: Array, inverse_temperature: float) -> Array:
    """The softmax of scores, (rows, classes)."""
    return softmax(inverse_temperature * scores, 1)


def fit_temperature(
    scores: Array, targets: Array, weights: Array | None = None
) -> tuple[float, float]:
    """The least cross-entropy of scores (rows, classes), and the inverse temperature that gives it.

    As in Platt scaling, the labels count as slightly uncertain, so that a few rows all classed
    correctly do not make the model certain. `weights` sum to the number of independent rows.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    used = weights > 0
    scores, targets, weights = scores[used], targets[used], weights[used]
    n_rows, n_classes = scores.shape
    doubt = 1 / (weights.sum() + 2)
    shares = weights / weights.sum()
    lags = np.array(scores.T, float, order="C")  # behind each row's best score
    lags -= lags.max(axis=0)
    own = lags[targets, np.arange(n_rows)]
    mean_lag = shares @ ((1 - doubt) * own + doubt * (lags.sum(axis=0) - own) / (n_classes - 1))
    lags = lags.astype(np.float32)

    @cache
    def loss(index: int) -> float:
        factor = float(_INVERSE_TEMPERATURES[index])
        powers = np.exp(np.maximum(factor * lags, _LEAST_LOGIT))
        return float(shares @ np.log(powers.sum(axis=0)) - factor * mean_lag)

    # The loss is convex, so the best is the first that the next does not better.
    steps = range(len(_INVERSE_TEMPERATURES) - 1)
    best = bisect_left(steps, True, key=lambda index: loss(index + 1) >= loss(index))
    return loss(best), float(_INVERSE_TEMPERATURES[best])


class Sigmoids(NamedTuple):
    """For each column of scores, its probability is expit(slope · score + offset)."""

    slopes: Array
    offsets: Array


def _likeliest_sigmoids(scores: Array, truth: Array, prior: Array, precision: float) -> Array:
    """(2, columns): slopes, and logits at a score of ½, under a Gaussian prior about `prior`."""
    from scipy import optimize  # late, as it is slow to import

    centred = scores.astype(float) - 0.5

    def loss(flat: Array) -> tuple[float, Array]:
        slopes, middles = values = flat.reshape(2, -1)
        logits = slopes * centred + middles
        errors, strays = special.expit(logits) - truth, values - prior
        total = np.sum(np.logaddexp(0, logits) - truth * logits) + precision * np.sum(strays**2) / 2
        gradient = np.array([np.sum(errors * centred, axis=0), errors.sum(axis=0)])
        return total, np.ravel(gradient + precision * strays)

    start = np.repeat(prior, scores.shape[1])
    bounds = [(_LEAST_SLOPE, None)] * scores.shape[1] + [(None, None)] * scores.shape[1]
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return np.asarray(found.x.reshape(2, -1))


def fit_sigmoids(scores: Array, truth: Array) -> Sigmoids:
    """Platt scaling of held-out regression scores (rows, columns), for a truth from 0 to 1.

    Each column's sigmoid is drawn toward one for all columns, which stands in where data are few.
    """
    pooled = scores.reshape(-1, 1), truth.reshape(-1, 1)
    shared = _likeliest_sigmoids(*pooled, _USUAL_SIGMOID, _SHARED_PRECISION)
    slopes, middles = _likeliest_sigmoids(scores, truth, shared, _OWN_PRECISION)
    return Sigmoids(slopes, middles - slopes / 2)

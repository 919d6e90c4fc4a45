"""Which rows of a table to label next. One rule serves pixels and images.

A label informs the rows that resemble it, as in a Gaussian process. Each pick is the row whose
label would take most variance from the rows that the model doubts. Later picks allow for the
earlier ones, and so differ from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.neighbours import squared_distances_to

MOST_SUGGESTIONS = 1000

_SHORTLIST, _SHORTLIST_SHARE = 1500, 0.25  # the most doubted rows, which alone are compared
_RARITY_POWER = 0.7  # at 1 every class would matter equally, and at 0 every row
_WIDTH = 0.6  # of the kernel, where two random rows are 1 apart
_NOISE = 0.1  # the variance that a label leaves at its own row
_NOVELTY_RATE = 2.5  # how fast the variance rises with the distance from the labels
_SURE = 0.8  # a probability


@dataclass(frozen=True)
class Candidates:
    """Unlabelled rows, drawn evenly from a raster or an archive."""

    probabilities: Array  # (rows, classes)
    features: Array  # (rows, columns), where distance means unlikeness
    novelty: Array  # (rows,): the distance from the labels, where over 1 is plainly unlike them
    places: Array | None = None  # (rows, 2), in units of the distance that picks should keep


def _doubt(candidates: Candidates) -> Array:
    """1 less the lead of the likeliest class. Far from all labels, a lead means nothing."""
    second, first = np.sort(candidates.probabilities, axis=1)[:, -2:].T
    return np.where(candidates.novelty > 1, 1, 1 - (first - second)) + 1e-6


def _covariance(candidates: Candidates, rows: Array) -> Array:
    """float32 (rows, rows): how much the label of each would say about each other."""
    centred = candidates.features - candidates.features.mean(axis=0)
    usual_distance = np.sqrt(2 * np.vecdot(centred, centred).mean()) or 1
    points = np.asarray(centred[rows] / usual_distance, np.float32)
    likeness = np.exp(-np.sqrt(squared_distances_to(points, points)) / _WIDTH)
    deviations = np.sqrt(1.001 - np.exp(-_NOVELTY_RATE * candidates.novelty[rows]))
    return np.asarray(likeness * np.outer(deviations, deviations), np.float32)


@one_blas_thread
def choose(candidates: Candidates, count: int) -> Array:
    """The indices of up to `count` candidates, the most useful first."""
    doubt, probabilities = _doubt(candidates), candidates.probabilities
    rarity = probabilities @ (probabilities.mean(axis=0) + 0.01) ** -_RARITY_POWER
    size = max(min(int(_SHORTLIST_SHARE * len(doubt)), _SHORTLIST), 2 * count)
    rows = np.argsort(-doubt * rarity, kind="stable")[:size]
    weights = np.asarray((doubt * rarity)[rows], np.float32)
    covariance, worth = _covariance(candidates, rows), doubt[rows] ** 2
    chosen: list[int] = []
    for _ in range(min(count, len(rows))):
        variances = covariance.diagonal() + np.float32(_NOISE)
        gains = worth * (np.square(covariance) @ weights) / variances
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covariance -= np.outer(covariance[best], covariance[best] / variances[best])
        if candidates.places is not None:
            offsets = candidates.places[rows] - candidates.places[rows[best]]
            worth *= np.vecdot(offsets, offsets).clip(max=1) ** 2
    return rows[chosen]


def reasons(candidates: Candidates, chosen: Array, names: Sequence[object]) -> list[str]:
    """Why each chosen row is worth a label, in words. `names` are those of the classes."""
    are_pixels = candidates.places is not None
    features = candidates.features - candidates.features.mean(axis=0)
    distances = squared_distances_to(features[chosen], features)
    is_alike = distances <= 2 * _WIDTH**2 * np.vecdot(features, features).mean()
    sentences = []
    for row, share in zip(chosen, is_alike.mean(axis=1), strict=True):
        own = candidates.probabilities[row]
        best = np.argsort(-own, kind="stable")[:2]
        # An image's probabilities are for this choice alone, and are not those that it is given.
        first, second = (f"{names[x]} ({own[x]:.0%})" if are_pixels else names[x] for x in best)
        if candidates.novelty[row] > 1:
            sentence = "Unlike all the labels so far."
        elif own.max() < _SURE:
            sentence = f"Uncertain between {first} and {second}."
        else:
            sentence = f"Probably {first}, but among the least certain."
        if share >= 0.01:
            what = "pixels" if are_pixels else "images"
            sentence += f" It looks like {share:.0%} of the unlabelled {what}."
        sentences.append(sentence)
    return sentences

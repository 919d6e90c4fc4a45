"""Measures of tags, of which an image may have several."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.evaluation.metrics import calibration, spread
from qfl_dask.kernels import Array


class TagAnswers(NamedTuple):
    """The answers for some labelled images. Each is (images, tags)."""

    truth: Array
    predicted: Array
    probabilities: Array | None


def _by_tag(names: Array, values: Array) -> dict[str, Any]:
    """Each tag's measure in (repeats, tags), over the repeats in which it is not NaN."""
    each = ((str(name), x[~np.isnan(x)]) for name, x in zip(names, values.T, strict=True))
    return {name: spread(found) for name, found in each if len(found)}


def _ratio(counts: Array, totals: Array) -> Array:
    return np.asarray(np.where(totals > 0, counts / totals.clip(1), np.nan))


def _average_precisions(truth: Array, probabilities: Array) -> list[float]:
    from sklearn.metrics import average_precision_score  # late, as maps do without

    each = zip(truth.T, probabilities.T, strict=True)
    return [average_precision_score(x, y) if x.any() else np.nan for x, y in each]


def summarise_tags(repeats: Sequence[TagAnswers], names: Array) -> dict[str, Any]:
    """Each measure over repeated tests, as JSON. Tags that no tested image has are set apart.

    Without probabilities there is no average precision, and no calibration.
    """
    right = np.array([np.sum(x.truth & x.predicted, axis=0) for x in repeats])
    given = np.array([x.predicted.sum(axis=0) for x in repeats])
    true = np.array([x.truth.sum(axis=0) for x in repeats])
    n_right, n_given, n_true = (x.sum(axis=1) for x in (right, given, true))
    result = {
        "tags": names.tolist(),
        "precision": spread(n_right / n_given.clip(1)),
        "recall": spread(n_right / n_true.clip(1)),
        "f1": spread(2 * n_right / (n_given + n_true).clip(1)),
        "class_precision": _by_tag(names, _ratio(right, given)),
        "class_recall": _by_tag(names, _ratio(right, true)),
        "class_count": dict(zip(map(str, names), true.mean(axis=0).tolist(), strict=True)),
        "not_assessed": names[~true.any(axis=0)].tolist(),
    }
    scored = [(x.truth, x.probabilities) for x in repeats if x.probabilities is not None]
    if not (scored := [pair for pair in scored if pair[0].any()]):
        return result
    precisions = np.array([_average_precisions(*pair) for pair in scored])
    truth, probabilities = (np.concatenate(x, axis=None) for x in zip(*scored, strict=True))
    return result | {
        "mean_average_precision": spread(np.nanmean(precisions, axis=1)),
        "class_average_precision": _by_tag(names, precisions),
        "calibration": calibration(probabilities, truth),
    }

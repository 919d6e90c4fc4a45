"""Measures of accuracy, and of an ensemble's diversity."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.kernels import Array

MEASURES = {
    "overall_accuracy": "Overall accuracy",
    "average_accuracy": "Average accuracy",
    "kappa": "Kappa",
}

_MISTAKES = 12


def confusion_matrix(truth: Array, predicted: Array, n_classes: int) -> Array:
    """Counts of (true class, predicted class)."""
    pairs = truth * n_classes + predicted
    return np.bincount(pairs, minlength=n_classes**2).reshape(n_classes, n_classes)


def spread(values: Array) -> dict[str, Any]:
    deviation = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    return {"mean": float(values.mean()), "std": deviation, "values": values.tolist()}


def _per_class(right: Array, totals: Array, classes: Array) -> dict[str, Any]:
    """Each class's rate, over the repeats in which it has anything to count."""
    each = zip(classes, right.T, totals.T, strict=True)
    return {str(name): spread(x[n > 0] / n[n > 0]) for name, x, n in each if n.any()}


def summarise(confusions: Sequence[Array], classes: Array) -> dict[str, Any]:
    """Each measure over repeated tests, as JSON. Classes with nothing to test are set apart."""
    counts = np.stack(confusions)
    right, tested, predicted = np.einsum("rcc->rc", counts), counts.sum(axis=2), counts.sum(axis=1)
    totals = tested.sum(axis=1)
    overall = right.sum(axis=1) / totals
    chance = np.sum(tested * predicted, axis=1) / totals**2
    kappa = np.divide(overall - chance, 1 - chance, out=np.zeros(len(counts)), where=chance < 1)
    recalls = _per_class(right, tested, classes)
    return {
        "overall_accuracy": spread(overall),
        "average_accuracy": spread(np.mean(right / tested.clip(1), axis=1, where=tested > 0)),
        "kappa": spread(kappa),
        "class_accuracy": recalls,  # as the papers call them
        "class_recall": recalls,
        "class_precision": _per_class(right, predicted, classes),
        "not_assessed": classes[~tested.any(axis=0)].tolist(),
        "classes": classes.tolist(),
        "confusion_matrix": counts.sum(axis=0).tolist(),
    }


def calibration(confidences: Array, is_right: Array) -> dict[str, Any]:
    """How far confidence is from the share that is right, in tenths of confidence."""
    tenths = np.minimum(confidences * 10, 9).astype(int)
    counts, claimed, right = (np.bincount(tenths, x) for x in (None, confidences, is_right))
    return {
        "mean_confidence": float(confidences.mean()),
        "accuracy": float(is_right.mean()),
        "expected_error": float(np.abs(claimed - right).sum() / len(tenths)),
        "bins": [
            {"count": int(n), "confidence": float(x / n), "accuracy": float(y / n)}
            for n, x, y in zip(counts, claimed, right, strict=True)
            if n
        ],
    }


class Answers(NamedTuple):
    """A classifier's answers for held-out labels. A label may be tested several times."""

    rows: Array
    truth: Array
    predicted: Array
    confidences: Array

    @classmethod
    def of(cls, rows: Array, truth: Array, probabilities: Array) -> "Answers":
        return cls(rows, truth, probabilities.argmax(axis=1), probabilities.max(axis=1))

    @classmethod
    def joined(cls, parts: Iterable["Answers"]) -> "Answers":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def confusion(self, n_classes: int) -> Array:
        return confusion_matrix(self.truth, self.predicted, n_classes)

    def calibration(self) -> dict[str, Any]:
        return calibration(self.confidences, self.truth == self.predicted)

    def mistakes(self, classes: Array, keys: Array) -> Iterator[tuple[int, dict[str, Any]]]:
        """The most confident mistakes, at most one for each key, with their rows."""
        wrong = np.flatnonzero(self.truth != self.predicted)
        ranked = wrong[np.argsort(-self.confidences[wrong], kind="stable")]
        for i in ranked[np.sort(np.unique(keys[ranked], return_index=True)[1])[:_MISTAKES]]:
            truth, predicted = classes[[self.truth[i], self.predicted[i]]].tolist()
            confidence = float(self.confidences[i])
            yield self.rows[i], {"truth": truth, "predicted": predicted, "confidence": confidence}


def coincident_failure_diversity(hits: Array) -> float:
    """An ensemble's diversity, from whether each member is right, as (members, samples).

    It is 1 if no two members ever fail together, and 0 if they always do, or never fail.
    """
    failures = len(hits) - hits.sum(axis=0)
    if len(hits) == 1 or not failures.any():
        return 0.0
    return float(np.mean((len(hits) - failures[failures > 0]) / (len(hits) - 1)))

"""Measures of accuracy, and of an ensemble's diversity."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qfl_dask.kernels import Array


def confusion_matrix(truth: Array, predicted: Array, n_classes: int) -> Array:
    """Counts of (true class, predicted class)."""
    pairs = truth * n_classes + predicted
    return np.bincount(pairs, minlength=n_classes**2).reshape(n_classes, n_classes)


def spread(values: Array) -> dict[str, Any]:
    deviation = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    return {"mean": float(values.mean()), "std": deviation, "values": values.tolist()}


def summarise(confusions: Sequence[Array], classes: Array) -> dict[str, Any]:
    """Each measure over repeated tests, as JSON. Classes with nothing to test are set apart."""
    counts = np.stack(confusions)
    right, tested = np.einsum("rcc->rc", counts), counts.sum(axis=2)
    totals = tested.sum(axis=1)
    assessed = tested.all(axis=0)
    recalls = right[:, assessed] / tested[:, assessed]
    overall = right.sum(axis=1) / totals
    chance = np.sum(tested * counts.sum(axis=1), axis=1) / totals**2
    kappa = np.divide(overall - chance, 1 - chance, out=np.zeros(len(counts)), where=chance < 1)
    return {
        "overall_accuracy": spread(overall),
        "average_accuracy": spread(recalls.mean(axis=1)),
        "kappa": spread(kappa),
        "class_accuracy": {
            str(name): spread(recall)
            for name, recall in zip(classes[assessed], recalls.T, strict=True)
        },
        "not_assessed": classes[~assessed].tolist(),
        "classes": classes.tolist(),
        "confusion_matrix": counts.sum(axis=0).tolist(),
    }


def coincident_failure_diversity(hits: Array) -> float:
    """From whether each member is right, (members, samples).

    It is 1 if no two members ever fail together, and 0 if they always do, or never fail.
    """
    failures = len(hits) - hits.sum(axis=0)
    if len(hits) == 1 or not failures.any():
        return 0.0
    return float(np.mean((len(hits) - failures[failures > 0]) / (len(hits) - 1)))

"""Evaluating a regressor on held-out labels, beside baselines."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from qfl_dask.errors import InputError
from qfl_dask.evaluation.baselines import plain_forest
from qfl_dask.evaluation.metrics import spread
from qfl_dask.evaluation.pixels import Trial, run_folds
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.kernels import Array
from qfl_dask.kernels.amounts import Bounds
from qfl_dask.pixels.labelled import TrainingSet
from qfl_dask.pixels.mapping import amounts_within
from qfl_dask.pixels.measured import worded_for_amounts
from qfl_dask.pixels.novelty import PixelNovelty
from qfl_dask.pixels.table import FeatureTable, is_kernel_regressor, is_ours
from qfl_dask.pixels.targets import Amounts

_NEIGHBOURS = 8
_TOO_CLOSE = (
    "The labels lie too close together to hold some out and train on the rest. Give a smaller "
    "`block_size` and `buffer`, or `split='random'`."
)


def _test_model(
    table: FeatureTable, trial: Trial, training: Array, tested: Array, seed: int
) -> dict[str, Array]:
    """The truth, the estimates and any interval of one fold."""
    known, unknown = table.take(training), table.take(tested)
    if not known.pixels.units.any():
        raise InputError(_TOO_CLOSE)
    fitted, features = known.fit(trial.seeded_estimator(seed)), unknown.features()
    bounds = Bounds.of(known.pixels.truth.reshape(len(known.pixels), -1))
    found = {"truth": unknown.pixels.truth, "estimates": amounts_within(bounds, fitted, features)}
    if is_kernel_regressor(fitted):
        found |= fitted.predict_interval(features)._asdict()
    return found


def _test_baselines(
    table: FeatureTable, trial: Trial, training: Array, tested: Array, seed: int
) -> dict[str, Array]:
    """The estimates of a forest on the bands, and the mean of the nearest training pixels."""
    known, unknown = table.pixels.take(training), table.pixels.take(tested)
    ranks = range(1, min(_NEIGHBOURS, len(known)) + 1)
    _, nearest = KDTree(known.positions).query(unknown.positions, ranks)
    return {
        "random forest": plain_forest(known.spectra, known.truth, unknown.spectra, seed),
        "position only": known.truth[nearest].mean(axis=1),
    }


def _joined(folds: Sequence[Sequence[dict[str, Array]]]) -> dict[str, Array]:
    """All that both tests found in the folds of a repeat, each as (pixels, quantities)."""
    parts = [of_model | of_baselines for of_model, of_baselines in folds]
    return {
        name: np.vstack([x[name].reshape(len(x[name]), -1) for x in parts]) for name in parts[0]
    }


def _measures(repeats: Sequence[dict[str, Array]], method: str, columns: slice) -> dict[str, Any]:
    """A method's measures in some of the quantities, over the repeats."""
    each = []
    for repeat in repeats:
        own = {name: values[:, columns] for name, values in repeat.items()}
        each.append(Amounts.measures(own["truth"], own[method]))
        if method == "estimates" and "lower" in own:
            is_held = (own["lower"] <= own["truth"]) & (own["truth"] <= own["upper"])
            each[-1]["interval_coverage"] = is_held.mean()
            each[-1]["interval_width"] = np.mean(own["upper"] - own["lower"])
    shared = (name for name in each[0] if all(name in found for found in each))
    return {name: spread(np.array([found[name] for found in each])) for name in shared}


class AmountEvaluation(NamedTuple):
    figures: dict[str, Any]  # as JSON
    truth: Array  # (pixels, quantities), of the first repeat
    estimates: Array


def evaluate_amounts(
    training: TrainingSet, table: FeatureTable, estimator: Any, protocol: Protocol, seed: int
) -> AmountEvaluation:
    """A regressor's errors on held-out labels: pooled, and for each quantity."""
    protocol, names = protocol.settled(training), list(training.names.values())
    trials = [Trial(estimator, protocol, seed, n, False) for n in range(protocol.repeats or 1)]
    repeats = list(
        map(_joined, run_folds([_test_model, _test_baselines], table, trials, _TOO_CLOSE))
    )

    def of_method(method: str) -> dict[str, Any]:
        each = {x: _measures(repeats, method, slice(i, i + 1)) for i, x in enumerate(names)}
        return _measures(repeats, method, slice(None)) | {"quantities": each}

    figures = (of_method("estimates") | protocol.to_json(training)) | {
        "baselines": {name: of_method(name) for name in ("random forest", "position only")},
        "fractions_sum_to": Bounds.of(table.pixels.truth.reshape(-1, len(names))).whole,
        "unlike_share": PixelNovelty.fit(table, training.scene, seed)[1],
        "n_labelled": len(table.pixels),
        "n_tested": round(sum(len(x["truth"]) for x in repeats) / len(repeats)),
        "left_out": worded_for_amounts(training.left_out),
        "settings": estimator.settings() if is_ours(estimator) else {"ensemble": repr(estimator)},
    }
    return AmountEvaluation(figures, repeats[0]["truth"], repeats[0]["estimates"])

"""Kernel ridge heads for one class a row, from the labels alone or from unlabelled rows too."""

from functools import partial
from typing import Any

import numpy as np

from qfl_dask.estimators.ridge_head import RidgeHead
from qfl_dask.estimators.ridge_training import ScaledRows, Solution, fit_head
from qfl_dask.jobs.scheduling import on_local_threads
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import fit_temperature
from qfl_dask.kernels.kernel_ridge import GaussianKernel
from qfl_dask.kernels.self_training import spread_labels
from qfl_dask.kernels.strata import stratified_folds

_COSTS, _SELF_TRAINING_COST = (3.0, 30.0), 1.5
_N_FOLDS = 5
_UNTESTED_INVERSE_TEMPERATURE = 5.0  # with one label a class, when nothing can be held out


def _supervised(rows: ScaledRows, targets: Array, cost: float | None) -> Solution:
    """Learn from the labels alone. Leave-one-out scores choose the cost and the temperature."""
    counts = np.bincount(targets)
    shares = counts / len(targets)
    codes = (np.eye(len(shares)) - shares).astype(np.float32)
    found = rows.regressions(lambda some: codes[targets[some]], [cost] if cost else _COSTS)
    truth = targets[rows.tested]
    if not (can_test := counts[truth] > 1).any():
        last = found[-1]
        return Solution(last.coefficients, shares, last.cost, _UNTESTED_INVERSE_TEMPERATURE)
    fits = [fit_temperature(x.left_out[can_test] + shares, truth[can_test]) for x in found]
    best = fits.index(min(fits))
    return Solution(found[best].coefficients, shares, found[best].cost, fits[best][1])


def _self_trained(rows: ScaledRows, targets: Array, cost: float, seed: int) -> Solution:
    """Learn from all rows. Training again without a fold of the labels gives the temperature."""
    ridge, points = rows.on_all_rows(cost), rows.scaled(np.arange(len(rows)))
    to_labelled = GaussianKernel(points[: len(targets)])(points)
    folds = stratified_folds(targets, _N_FOLDS, np.random.default_rng(seed))

    def spread(is_known: Array) -> Array:
        known = np.flatnonzero(is_known)
        return spread_labels(ridge, to_labelled[:, known], known, targets[known])

    givens = [np.ones(len(targets), bool), *(~fold for fold in folds)]
    whole, *others = on_local_threads([partial(spread, is_known) for is_known in givens])
    shares, inverse_temperature = whole.mean(axis=0), _UNTESTED_INVERSE_TEMPERATURE
    if folds:
        hidden = list(map(np.flatnonzero, folds))
        each = zip(others, hidden, strict=True)
        scores = np.vstack([ridge.fitted(x - shares)[some] + shares for x, some in each])
        _, inverse_temperature = fit_temperature(scores, targets[np.concatenate(hidden)])
    coefficients = rows.coefficients(ridge, whole - shares)
    return Solution(coefficients, shares.astype(float), cost, inverse_temperature)


def train_ridge_head(
    table: Any,
    targets: Array,
    classes: Array,
    unlabelled: Array | None = None,
    *,
    cost: float | None,
    seed: int,
) -> RidgeHead:
    """Train in this process on a NumPy or Dask table, and on any rows that have no label.

    `targets` are indices into `classes`. Time grows in step with the number of rows.
    """

    def solve(rows: ScaledRows) -> Solution:
        if rows.n_unlabelled:
            return _self_trained(rows, targets, cost or _SELF_TRAINING_COST, seed)
        return _supervised(rows, targets, cost)

    return fit_head(RidgeHead, solve, table, targets, classes, unlabelled, seed)

import dask.array as da
import numpy as np
from sklearn.utils.estimator_checks import parametrize_with_checks

import qfl_dask as qfl
from qfl_dask.estimators import linear_head
from qfl_dask.kernels.calibration import fit_temperature
from qfl_dask.kernels.strata import stratified_folds
from qfl_dask.kernels.svm import SvmProblem


def test_the_search_for_a_cost_stops_early_at_the_best_of_all(monkeypatch):
    random = np.random.default_rng(0)
    targets = random.integers(3, size=150)
    table = 0.05 * (random.normal(size=(150, 60)) + np.eye(3, 60)[targets] * 2)
    problem, folds = (
        SvmProblem(table.astype("f4"), targets, 0),
        stratified_folds(targets, 5, random),
    )
    truth = np.concatenate([targets[fold] for fold in folds])
    paths = zip(*(problem.held_out_scores(x, linear_head.COSTS) for x in folds), strict=True)
    losses = [fit_temperature(np.vstack(scores), truth)[0] for scores in paths]
    tried = []
    monkeypatch.setattr(
        linear_head, "fit_temperature", lambda *x: tried.append(x) or fit_temperature(*x)
    )
    cost, _ = linear_head._cross_validate(problem, folds, linear_head.COSTS)
    assert cost == linear_head.COSTS[np.argmin(losses)]
    assert len(tried) < len(linear_head.COSTS)


@parametrize_with_checks([qfl.LinearSVM(), qfl.LinearSVM("chi2", C=10)])
def test_the_svm_is_a_scikit_learn_classifier(estimator, check):
    check(estimator)


def test_a_lazy_table_on_disk_is_standardised_as_one_in_memory(monkeypatch):
    random, classes = np.random.default_rng(0), np.arange(300) % 3
    table = (random.normal(size=(300, 5)) + np.eye(3, 5)[classes]) * [1e-3, 1, 1e3, 0, 1] + 1e6
    expected = qfl.LinearSVM(C=1).fit(table, classes).predict_proba(table).argmax(axis=1)
    monkeypatch.setattr(linear_head, "MAX_TABLE_BYTES", 0)
    lazy = da.from_array(table, (70, 2))
    assert np.mean(qfl.LinearSVM(C=1).fit(lazy, classes).predict(lazy) == expected) > 0.99
    assert np.mean(expected == classes) > 0.6

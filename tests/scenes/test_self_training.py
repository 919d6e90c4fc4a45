"""The default classifier of embeddings, and what unlabelled rows do for it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import qfl_dask as qfl
from qfl_dask.estimators import ridge_training
from qfl_dask.kernels.kernel_ridge import GaussianKernel, Ridge, exact_regression


def clustered(sizes):
    """Rows around a centre for each class, their classes, and three labelled rows of each."""
    random, classes = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    rows = random.normal(size=(len(sizes), 40))[classes] + random.normal(0, 1.7, (len(classes), 40))
    return rows, classes, pd.Series(classes).groupby(classes).cumcount().to_numpy() < 3


def gain(rows, classes, known):
    """What the unlabelled rows add to the accuracy on those of them whose class has labels."""
    tested = ~known & np.isin(classes, classes[known])
    alone, helped = (
        qfl.SelfTrainingRidge().fit(rows[known], classes[known], x) for x in (None, rows[~known])
    )
    return helped.score(rows[tested], classes[tested]) - alone.score(rows[tested], classes[tested])


@parametrize_with_checks([qfl.SelfTrainingRidge()])
def test_it_is_a_scikit_learn_classifier(estimator, check):
    check(estimator)


def test_unlabelled_rows_raise_the_accuracy_on_clusters():
    assert gain(*clustered([50] * 6)) > 0.05


def test_an_empty_table_of_unlabelled_rows_is_as_none():
    rows, classes, _ = clustered([10, 10])
    alone, with_empty = (qfl.SelfTrainingRidge().fit(rows, classes, x) for x in (None, rows[:0]))
    assert with_empty.head_.fingerprint == alone.head_.fingerprint


def test_unlabelled_rows_do_no_harm_where_classes_are_very_uneven():
    assert gain(*clustered([80, 60, 40, 30, 20, 10, 8, 8])) > -0.01


def test_unlabelled_rows_do_no_harm_where_one_class_fills_the_archive():
    assert gain(*clustered([300, 60, 20, 10, 8, 8])) > -0.01


def test_unlabelled_rows_do_no_harm_where_most_are_of_no_class():
    rows, classes, known = clustered([40] * 12)
    assert gain(rows, classes, known & (classes < 4)) > -0.01


def test_a_left_out_score_is_that_of_a_regression_without_the_row():
    features, targets = np.random.default_rng(0).normal(size=(2, 12, 5)).astype("f4")
    ridge, rest = Ridge.of(features.T @ features, 0.5, features), features[1:]
    weights = np.linalg.solve(rest.T @ rest + 0.5 * np.eye(5), rest.T @ targets[1:])
    found = ridge.left_out(ridge.fitted(targets), targets)
    np.testing.assert_allclose(found[0], features[0] @ weights, atol=1e-4)
    _, left_out = exact_regression(features @ features.T, 0.5, targets)
    np.testing.assert_allclose(left_out, found, atol=1e-3)


def test_ten_times_the_rows_cost_at_most_ten_times_the_kernel_values(monkeypatch):
    counts, plain = [], GaussianKernel.__call__

    def counted(kernel, rows):
        counts.append(len(rows) * len(kernel.landmarks))
        return plain(kernel, rows)

    monkeypatch.setattr(ridge_training, "MOST_LANDMARKS", 64)
    monkeypatch.setattr(ridge_training, "MOST_EXACT", 64)
    monkeypatch.setattr(GaussianKernel, "__call__", counted)
    totals = []
    for size in 100, 1000:
        rows, classes, _ = clustered([size] * 3)
        model = qfl.SelfTrainingRidge().fit(rows, classes)
        totals.append(sum(counts))
        assert model.score(rows, classes) > 0.9
        counts.clear()
    assert totals[1] <= 10 * totals[0]


def test_evaluating_from_a_few_labels_a_class_says_that_it_used_the_other_images():
    rows, classes, _ = clustered([30] * 4)
    result = qfl.evaluate_scenes(rows, classes, per_class=3, repeats=2)
    assert [result[x] for x in ("n_train", "n_test", "unlabelled_used")] == [12, 108, 108]
    assert result["overall_accuracy"]["mean"] > 0.85
    assert "also used 108 unlabelled images" in str(result)
    with pytest.raises(qfl.InputError, match="per_class"):
        qfl.evaluate_scenes(rows, classes, per_class=0)

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from qfl_dask.kernels.band_limits import fences_of, quantiles
from qfl_dask.kernels.cross_validated_ridge import Fold, best_ridge_fit

RANDOM = np.random.default_rng(0)
TERMS, WEIGHTS = RANDOM.normal(size=(60, 8)).astype("f4"), RANDOM.uniform(0.5, 2, 60)
TRUTH = TERMS[:, :2] + RANDOM.normal(0, 0.1, (60, 2))
PARTS = np.split(RANDOM.permutation(60), 3)


def test_each_fold_is_scored_without_it_and_the_best_ridge_wins():
    folds = [Fold.of(rows, TERMS[rows].T, WEIGHTS, TRUTH) for rows in PARTS]
    fit = best_ridge_fit(folds, 2, np.eye(8, dtype="f4"), [1000, 0.5, 50], WEIGHTS, TRUTH)
    plain = Ridge(0.5, fit_intercept=False)
    np.testing.assert_allclose(fit.coefficients, plain.fit(TERMS, TRUTH, WEIGHTS).coef_, atol=1e-4)
    for rows in PARTS[:2]:
        plain.fit(*(np.delete(x, rows, axis=0) for x in (TERMS, TRUTH, WEIGHTS)))
        np.testing.assert_allclose(fit.held_out_scores[rows], plain.predict(TERMS[rows]), atol=1e-4)
    assert not fit.held_out_scores[PARTS[2]].any()


def test_equations_that_rounding_spoiled_are_still_solved():
    gram, ones = np.array([[1, 1.0005], [1.0005, 1]], "f4"), np.ones((1, 2), "f4")
    fold = Fold(np.arange(1), ones.T, gram, ones)
    fit = best_ridge_fit([fold], 0, 0 * gram, [1], np.ones(1), np.ones((1, 1)))
    assert fit.coefficients.sum() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4"])
def test_quantiles_are_numpys(dtype):
    rows, levels = RANDOM.uniform(0, 255, (37, 3)).astype(dtype), [0, 0.02, 0.5, 1]
    np.testing.assert_allclose(quantiles(rows, levels), np.quantile(rows.astype(float), levels, 0))


def test_fences_stand_two_ranges_from_the_distinct_values_if_there_are_enough():
    rows = np.column_stack([np.arange(40) % 3, np.arange(40) // 2])
    assert fences_of(rows).T.tolist() == [[-np.inf, np.inf], [1 - 34, 18 + 34]]

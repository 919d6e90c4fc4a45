import numpy as np
import pytest
from sklearn.kernel_approximation import AdditiveChi2Sampler
from sklearn.svm import LinearSVC

from qfl_dask.kernels.calibration import fit_temperature, probabilities
from qfl_dask.kernels.chi2 import chi2_map
from qfl_dask.kernels.svm import INTERCEPT_SCALE, SvmProblem, decision_scores


def histograms(n_rows, n_words):
    random = np.random.default_rng(0)
    targets = np.arange(n_rows) % 4
    counts = random.poisson(random.gamma(3, size=(4, n_words))[targets])
    return counts / counts.sum(axis=1, keepdims=True), targets


def test_chi2_map_is_scikit_learns():
    frequencies, _ = histograms(20, 30)
    expected = AdditiveChi2Sampler(sample_steps=2).fit_transform(frequencies)
    np.testing.assert_allclose(chi2_map(frequencies), expected, atol=1e-6)


@pytest.mark.parametrize(("n_rows", "through_gram"), [(40, True), (200, False)])
@pytest.mark.parametrize("cost", [1, 100])
def test_svm_finds_liblinears_solution(n_rows, through_gram, cost):
    frequencies, targets = histograms(n_rows, 20)
    table = chi2_map(frequencies)
    centred, held_out = table - table.mean(axis=0), np.arange(n_rows) % 5 == 0
    reference = LinearSVC(C=cost, intercept_scaling=INTERCEPT_SCALE, tol=1e-8, max_iter=10**5)
    problem = SvmProblem(table.copy(), targets, seed=0)
    assert (problem.gram is not None) == through_gram

    expected = reference.fit(centred, targets).decision_function(centred)
    np.testing.assert_allclose(decision_scores(table, *problem.solve(cost)), expected, atol=0.1)
    reference.fit(centred[~held_out], targets[~held_out])
    _, found = problem.held_out_scores(held_out, [0.3, cost])
    np.testing.assert_allclose(found, reference.decision_function(centred[held_out]), atol=0.1)


def test_calibration_recovers_the_sharpness_that_drew_the_labels():
    random = np.random.default_rng(0)
    scores = random.normal(size=(5000, 5))
    targets = random.multinomial(1, probabilities(scores, 2.5)).argmax(axis=1)
    assert fit_temperature(scores, targets)[1] == pytest.approx(2.5, rel=0.08)


def test_a_few_right_answers_do_not_make_a_model_certain():
    scores = 2 * np.eye(2)[[0, 1, 0, 1]] - 1
    _, sharpness = fit_temperature(scores, np.array([0, 1, 0, 1]))
    assert probabilities(scores, sharpness).max() == pytest.approx(5 / 6, abs=0.02)

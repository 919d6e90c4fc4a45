import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from qfl_dask import InputError, KernelRotationRegressor
from qfl_dask.kernels.amounts import Bounds, fit_margins


@parametrize_with_checks([KernelRotationRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def counts(n_rows, seed):
    """Features, amounts whose noise grows with them, and those amounts without the noise."""
    random = np.random.default_rng(seed)
    table = random.uniform(-1, 1, (n_rows, 4))
    means = 60 * (1 + np.sin(2 * table[:, 0])) + 5
    return table, random.poisson(means).astype(float), means


def test_a_curve_is_learned_and_its_intervals_hold_nine_in_ten():
    model, (table, amounts, means) = (
        KernelRotationRegressor().fit(*counts(300, 0)[:2]),
        counts(4000, 1),
    )
    assert np.sqrt(np.mean((model.predict(table) - means) ** 2)) < 3
    lower, upper = model.predict_interval(table)
    is_held = (lower <= amounts) & (amounts <= upper)
    assert 0.86 < is_held[means < 30].mean() < 0.97
    assert 0.85 < is_held[means > 100].mean() < 0.95
    assert (upper - lower)[means > 100].mean() > 1.5 * (upper - lower)[means < 30].mean()


def test_rows_of_one_region_do_not_vouch_for_each_other():
    random, regions = np.random.default_rng(0), np.arange(40).repeat(10)
    table = random.normal(size=(40, 3))[regions] + random.normal(0, 0.01, (400, 3))
    noise = random.normal(size=40)[regions]
    model = KernelRotationRegressor().fit(table, noise, regions=regions)
    lower, upper = model.predict_interval(table)
    assert np.mean(upper - lower) == pytest.approx(2 * 1.645, rel=0.3)


@pytest.mark.parametrize("whole", [1, 100])
def test_fractions_keep_their_sum_even_far_from_the_labels(whole):
    random = np.random.default_rng(0)
    fractions, spectra = random.dirichlet([0.5] * 3, 200), random.normal(size=(3, 8))
    model = KernelRotationRegressor().fit(fractions[:60] @ spectra, whole * fractions[:60])
    np.testing.assert_allclose(model.predict(fractions @ spectra) / whole, fractions, atol=0.03)
    far = model.predict(random.normal(0, 30, (100, 8)))
    assert far.min() == 0
    np.testing.assert_allclose(far.sum(axis=1), whole)


def test_a_large_offset_or_another_unit_changes_nothing():
    table, amounts, _ = counts(60, 0)
    plain, moved = (
        KernelRotationRegressor().fit(table, y) for y in (-amounts, -1e7 - amounts / 100)
    )
    np.testing.assert_allclose((moved.predict(table) + 1e7) * 100, plain.predict(table), atol=0.01)


def test_labels_in_tight_clusters_give_no_wild_estimate_far_from_them():
    amounts = np.append([3.0] * 5, np.arange(5, 3000) % 3)
    table = np.random.default_rng(1).normal(0, 1e-4, (3000, 2))
    table[:, 0] += np.arange(3000) % 3
    table[:5] += 3000
    estimates = KernelRotationRegressor().fit(table, amounts).predict(table[:5])
    assert estimates.max() < 6


@pytest.mark.parametrize("group", ["coarse", "contrast", "middle texture", "coarse texture"])
def test_features_of_the_surroundings_alone_are_enough(group):
    table, amounts, means = counts(200, 0)
    assert KernelRotationRegressor(groups=[group] * 4).fit(table, amounts).score(table, means) > 0.9


def test_one_region_is_refused():
    with pytest.raises(InputError, match="two regions"):
        KernelRotationRegressor().fit(*counts(20, 0)[:2], regions=np.zeros(20))


@pytest.mark.parametrize(
    ("amounts", "low", "high"),
    [([0.1, 0.9], 0, 1), ([3, 100], 0, 100), ([3, 90], 0, np.inf), ([-1, 1], -np.inf, np.inf)],
)
def test_bounds_are_those_that_the_labels_show(amounts, low, high):
    bounds = Bounds.of(np.array(amounts, float)[:, None])
    assert (bounds.low[0], bounds.high[0], bounds.whole) == (low, high, None)


def test_fractions_move_to_the_nearest_that_sum_to_one():
    nearest = Bounds.of(np.eye(3)).nearest(np.array([[0.9, 0.5, -0.3], [0.2, 0.2, 0.3]]).T)
    np.testing.assert_allclose(nearest.T, [[0.7, 0.3, 0], [0.3, 0.3, 0.4]])


def test_a_margin_allows_for_the_few_errors_that_it_is_from():
    margins = fit_margins(np.arange(1.0, 21), np.ones(20), np.ones(20), 20)
    np.testing.assert_allclose(margins, [19, 0])

import dask
import distributed
import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from qfl_dask import InputError, RotationEnsemble
from qfl_dask.estimators import members as ensemble
from qfl_dask.estimators.members import as_arrays, grow_tree, split_features
from qfl_dask.kernels import neighbours
from qfl_dask.kernels.forest import Forest
from qfl_dask.kernels.predictor import Predictor, member_choices

ROTATIONS = ["pca", "lpp", "npe", "lltsa", "mlpa", "discriminant"]
WINE, ORIGINS = load_wine(return_X_y=True)


@parametrize_with_checks(
    [RotationEnsemble(rotation, n_estimators=2, n_subsets=1) for rotation in ROTATIONS]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_works_in_a_pipeline_under_grid_search():
    pipeline = make_pipeline(StandardScaler(), RotationEnsemble(groups=["a"] * 6 + ["b"] * 7))
    grid = {"rotationensemble__rotation": ROTATIONS, "rotationensemble__n_estimators": [7]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(WINE, ORIGINS)
    assert search.cv_results_["mean_test_score"].min() > 0.88


def test_votes_probabilities_and_classes_follow_from_the_members():
    names = np.array(["x", "y", "z"])
    model = RotationEnsemble(n_estimators=7).fit(WINE[::4], names[ORIGINS[::4]])
    members = model.predict_members(WINE)
    votes = (members[:, :, None] == names).sum(axis=1)
    assert len({tuple(member) for member in members.T}) > 1
    np.testing.assert_array_equal(model.votes(WINE), votes)
    np.testing.assert_array_equal(model.predict_proba(WINE), votes / 7)
    np.testing.assert_array_equal(model.predict(WINE), names[votes.argmax(axis=1)])


def test_regions_may_be_a_list_but_must_be_one_for_each_row():
    regions = np.arange(len(WINE)) // 5
    model = RotationEnsemble(groups=["a"] * 6 + ["b"] * 7, n_estimators=2)
    weights = model.fit(WINE, ORIGINS, regions=regions).weights_
    listed = model.fit(WINE, ORIGINS, regions=regions.tolist()).weights_
    np.testing.assert_array_equal(listed, weights)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        model.fit(WINE, ORIGINS, regions=np.append(regions, 0))


def test_the_scheduler_makes_no_difference(cluster):
    def forest(seed=0):
        return RotationEnsemble(n_estimators=4, random_state=seed).fit(WINE, ORIGINS).forest_

    with dask.config.set(scheduler="sync"):
        expected = forest()
    with distributed.Client(cluster):
        np.testing.assert_equal(tuple(forest()), tuple(expected))
    with dask.config.set(scheduler="threads"):
        np.testing.assert_equal(tuple(forest()), tuple(expected))
    assert not np.array_equal(forest(1).thresholds, expected.thresholds)


def test_compiled_trees_are_scikit_learns_even_on_a_threshold():
    random = np.random.default_rng(0)
    table = random.normal(size=(3000, 6)).astype(np.float32)
    trees = [grow_tree(table, random.integers(0, 9, 3000), seed) for seed in range(3)]
    forest = Forest.of(np.zeros(6), [np.eye(6)] * 3, list(map(as_arrays, trees)))
    probes = random.choice(trees[0].tree_.threshold, (5003, 6)).astype(np.float32)
    expected = [tree.predict(probes) for tree in trees]
    np.testing.assert_array_equal(member_choices(Predictor.of(forest), probes.T), expected)


def test_every_subset_gets_its_share_of_every_kind():
    kinds = np.repeat([0, 1, 2], [200, 199, 183])
    subsets = split_features(kinds, 5, np.random.default_rng(0))
    assert sorted(np.concatenate(subsets)) == list(range(582))
    shares = np.array([np.bincount(kinds[columns]) for columns in subsets])
    assert np.ptp(shares, axis=0).max() == 1


def test_graphs_never_grow_past_the_stated_subsample(monkeypatch):
    sizes, distances = [], neighbours.squared_distances
    monkeypatch.setattr(ensemble, "MAX_ROTATION_SAMPLES", 50)
    monkeypatch.setattr(
        neighbours, "squared_distances", lambda x: sizes.append(len(x)) or distances(x)
    )
    assert RotationEnsemble("mlpa", n_estimators=1).fit(WINE, ORIGINS).score(WINE, ORIGINS) == 1
    assert set(sizes) == {50}


@pytest.mark.parametrize("rotation", ROTATIONS)
def test_constant_columns_duplicates_and_a_lone_sample_are_learned(rotation):
    table = np.column_stack([np.repeat(WINE[::20, :3], 15, axis=0), np.full((135, 4), 0.1)])
    table, labels = np.vstack([table, table[0] + np.eye(7)[0]]), [*np.repeat(range(9), 15), 9]
    model = RotationEnsemble(rotation, groups=[0, 0, 0, 1, 1, 1, 1], n_estimators=9).fit(
        table, labels
    )
    assert model.score(table, labels) == 1
    assert set(
        RotationEnsemble(rotation, n_estimators=9).fit(table[:3], [1, 1, 0]).predict(table)
    ) == {1}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rotation": "ica"}, "rotation must be one of pca, lpp"),
        ({"groups": [0, 1]}, "each of 13 columns"),
        ({"weights": [1, 2]}, "1 groups of features need as many `weights`"),
        ({"n_subsets": 0}, "n_subsets must be from 1"),
    ],
)
def test_a_bad_parameter_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        RotationEnsemble(**changes).fit(WINE, ORIGINS)

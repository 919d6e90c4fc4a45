import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from qfl_dask import InputError, KernelRotationEnsemble
from qfl_dask.estimators import regions
from qfl_dask.estimators.regions import NEVER_HELD_OUT, RegionRows

NOT_AS_REPEATS = (
    "a weight is a row's importance; equal rows are one region, and count as little more"
)


@parametrize_with_checks(
    [KernelRotationEnsemble()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": NOT_AS_REPEATS
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def polygons(count, size, seed, gap=1.5):
    """Two classes, by a noisy "spectrum". "coarse" is constant in a polygon, and means nothing."""
    random = np.random.default_rng(seed)
    owners = np.arange(count).repeat(size)
    spectrum = gap * (owners % 2) + random.normal(size=len(owners))
    return np.column_stack([spectrum, random.normal(size=(count, 3))[owners]]), owners % 2, owners


def test_a_feature_that_only_tells_polygons_apart_is_not_trusted():
    (table, classes, owners), (new, truth, _) = polygons(12, 50, 0), polygons(2000, 1, 1)
    model = KernelRotationEnsemble(groups=["spectrum"] + ["coarse"] * 3)
    by_polygon = model.fit(table, classes, regions=owners, unlabelled=new).score(new, truth)
    by_pixel = model.fit(table, classes, unlabelled=new).score(new, truth)
    assert by_polygon > 0.74 > by_pixel + 0.05  # 0.77 is the best possible


@pytest.mark.parametrize("gap", [0.5, 3])
def test_confidence_is_near_the_accuracy_on_new_regions(gap):
    (new, truth, _), errors = polygons(4000, 1, 99, gap), []
    for table, classes, owners in (polygons(30, 20, seed, gap) for seed in range(6)):
        model = KernelRotationEnsemble(groups=["spectrum"] + ["coarse"] * 3)
        confidence = model.fit(table, classes, regions=owners).predict_proba(new).max(axis=1)
        errors.append(confidence.mean() - model.score(new, truth))
    assert abs(np.mean(errors)) < 0.06


def test_a_group_of_another_name_gets_a_member_that_can_lead():
    random = np.random.default_rng(0)
    table = random.normal(size=(300, 22))
    classes = table[:, 0] * table[:, 1] > 0
    model = KernelRotationEnsemble(groups=["own"] * 2 + ["spectrum"] * 20).fit(table, classes)
    assert max(model.weights_, key=model.weights_.get) == "own"


def test_a_group_that_is_named_like_a_member_does_not_replace_it():
    table, classes, _ = polygons(20, 5, 0)
    groups = ["spectrum", "middle texture", "coarse texture", "texture"]
    model = KernelRotationEnsemble(groups=groups).fit(table, classes)
    assert {"texture", "texture alone"} <= model.weights_.keys()


def test_the_unlabelled_rows_and_not_the_labels_say_how_common_a_class_is():
    random = np.random.default_rng(0)
    classes = np.repeat([0, 1], [30, 600])
    table = (2 * classes + random.normal(size=630))[:, None]
    for common in 0, 1:
        population = 2 * (random.random(2000) < 0.1 + 0.8 * common) + random.normal(size=2000)
        model = KernelRotationEnsemble().fit(table, classes, unlabelled=population[:, None])
        assert model.predict([[1.0]]) == common


def test_a_few_points_count_beside_huge_polygons():
    random = np.random.default_rng(0)
    centres = np.array([[0, 0], [6, 0], [0, 4]])[np.repeat([0, 1, 2], [30_000, 30_000, 3])]
    table = centres + random.normal(0, 0.5, centres.shape)
    classes = np.repeat([0, 1, 1], [30_000, 30_000, 3])
    owners = np.append(np.arange(60_000) // 10_000, [6, 7, 8])
    model = KernelRotationEnsemble().fit(table, classes, regions=owners)
    assert model.predict([[0, 4], [0, 0]]).tolist() == [1, 0]


def test_regions_are_held_out_whole_and_every_class_stays_in_training(monkeypatch):
    monkeypatch.setattr(regions, "_MOST_ROWS", 200)
    sizes = [500, 400, 1, 1, 30, 40, 9]
    owners, classes = np.arange(7).repeat(sizes), np.repeat([0, 0, 0, 0, 1, 1, 2], sizes)
    used = RegionRows.of(classes, owners, np.ones(len(owners)), 0)
    assert len(used.rows) <= 201
    assert np.bincount(used.regions)[2:].tolist() == sizes[2:]
    assert len(np.unique([used.regions, used.folds], axis=1).T) == 7
    assert set(used.folds[used.targets == 2]) == {NEVER_HELD_OUT}
    assert all(len(set(np.delete(used.targets, fold))) == 3 for fold in used.held_out)
    assert np.ptp(np.bincount(used.targets, used.weights)) < 1e-9


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"groups": ["a"]}, {}, "each of 4 columns"),
        ({"n_landmarks": 1}, {}, "n_landmarks"),
        ({}, {"regions": [1, 2]}, "each of 20 rows"),
    ],
)
def test_bad_arguments_are_explained(parameters, arguments, message):
    with pytest.raises(InputError, match=message):
        KernelRotationEnsemble(**parameters).fit(*polygons(4, 5, 0)[:2], **arguments)

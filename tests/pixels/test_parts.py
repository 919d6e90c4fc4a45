"""The pixel classifier with other parts than its own, and its parts on their own."""

from dataclasses import dataclass

import dask
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qfl_dask as qfl
from qfl_dask.io.foreign_parts import foreign_data, foreign_part
from tests.support import GRID, fields, refuse_to_compute, small_recipe, write_tiff

CUBE, TRUTH, LABELS = fields()
HOLED = np.where((np.arange(45) == 20)[:, None, None], np.nan, CUBE).astype(np.float32)


def table_of(features):
    return features.values.reshape(len(features), -1).T


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(9, random_state=0),
        make_pipeline(StandardScaler(), LogisticRegression()),
    ],
    ids=["forest", "pipeline"],
)
def test_any_classifier_maps_as_it_would_on_the_table_of_features(estimator, tmp_path):
    model = qfl.PixelClassifier(ensemble=estimator).fit(HOLED, LABELS)
    with dask.config.set(scheduler=refuse_to_compute):
        features, result = model.transform(HOLED), model.classify(HOLED)
    table = table_of(features)
    valid = np.isfinite(table).all(axis=1)
    labelled = valid & (LABELS.ravel() > 0)
    by_hand = clone(estimator).fit(table[labelled], LABELS.ravel()[labelled])
    found = table_of(result["probability"])
    np.testing.assert_allclose(found[valid], by_hand.predict_proba(table[valid]), atol=1e-4)
    assert valid.sum() == 44 * 50 == (result["map"] != 0).sum()
    assert not hasattr(estimator, "classes_")
    model.save(tmp_path / "model")
    loaded = qfl.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(HOLED), result["probability"])


def test_a_classifier_with_no_probabilities_maps_and_claims_no_confidence(tmp_path):
    model = qfl.PixelClassifier([qfl.Spectrum()], RidgeClassifier()).fit(CUBE, LABELS)
    assert list(model.classify(CUBE)) == ["map", "novelty"]
    np.testing.assert_array_equal(model.predict(CUBE), TRUTH)
    with pytest.raises(qfl.InputError, match="RidgeClassifier gives no probabilities"):
        model.predict_proba(CUBE)
    with pytest.raises(qfl.InputError, match="RidgeClassifier gives no probabilities"):
        qfl.predict(model, CUBE, tmp_path / "map.tif", confidence=True)
    report = qfl.evaluate_pixels(CUBE, LABELS, model=model)
    assert (report["overall_accuracy"]["mean"], report["calibration"]) == (1, None)


def test_features_are_named_and_hold_what_their_names_say():
    cube = qfl.open_raster(CUBE[..., :3], band_names=["blue", "green", "red"])
    features = small_recipe("plain").fit(cube, LABELS).transform(cube[::-1])
    assert features.dims == ("feature", "y", "x")
    np.testing.assert_array_equal(features.sel(feature="green"), CUBE[..., 1])
    gradient = features.sel(feature="red_minus_green")
    np.testing.assert_array_equal(gradient, CUBE[..., 2] - CUBE[..., 1])
    opened, plain, closed = (
        features.sel(feature=f"pc2{x}") for x in ("_opening_3", "", "_closing_3")
    )
    assert (opened <= plain).all() & (plain <= closed).all() & (opened < closed).any()


@pytest.mark.parametrize(
    "kind",
    [
        qfl.EdgeAwareScales(2),
        qfl.MorphologicalProfile(2, [1, 4]),
        qfl.BroadBands(),
        qfl.QuaternionTexture(n_words=3),
        qfl.SpectralWords(n_words=3),
    ],
)
def test_a_kind_fits_and_transforms_on_its_own_as_it_does_in_a_model(kind):
    inside = qfl.PixelClassifier([kind], qfl.RotationEnsemble(n_estimators=1)).fit(CUBE, LABELS)
    with pytest.raises(qfl.InputError, match="was not fitted"):
        kind.transform(CUBE)
    alone = clone(kind)
    assert alone.fit(CUBE) is alone
    assert alone.transform(CUBE).identical(inside.transform(CUBE))


def test_changing_one_parameter_changes_only_that():
    usual = qfl.PixelClassifier().get_params()
    given = qfl.PixelClassifier(ensemble=qfl.KernelRotationEnsemble(random_state=1))
    nested = qfl.PixelClassifier().set_params(ensemble__random_state=1)
    for model in given, nested:
        changed = {k: x for k, x in model.get_params().items() if "__" in k and x != usual[k]}
        assert changed == {"ensemble__random_state": 1}
    preset = qfl.PixelClassifier.from_preset("default", random_state=1)
    assert len({x.fit(CUBE, LABELS).fingerprint for x in (given, nested, preset)}) == 1


def test_the_parameters_of_a_kind_are_set_by_its_name():
    model = qfl.PixelClassifier().set_params(kinds__quaterniontexture__n_words=4)
    assert clone(model).kinds[2].n_words == 4
    assert qfl.PixelClassifier().get_params()["kinds__quaterniontexture__n_words"] == 16
    with pytest.raises(ValueError, match="has no parameter radius"):
        model.set_params(kinds__quaterniontexture__radius=2)
    with pytest.raises(ValueError, match="Invalid parameter"):
        model.set_params(kinds__texture__radius=2)


@pytest.mark.parametrize("ensemble", [None, RandomForestClassifier(20, random_state=0)])
def test_a_label_of_weight_zero_is_as_good_as_none(ensemble):
    is_wrong = (LABELS == 0) & (np.random.default_rng(1).random(TRUTH.shape) < 0.3)
    model = qfl.PixelClassifier([qfl.Spectrum()], ensemble)
    weighted = clone(model).fit(CUBE, LABELS + 3 * is_wrong, sample_weight=1.0 - is_wrong)
    assert weighted.left_out_["pixel(s) of weight 0"] == is_wrong.sum()
    np.testing.assert_array_equal(weighted.predict(CUBE), TRUTH)
    shares = weighted.predict_proba(CUBE)
    np.testing.assert_array_equal(shares, model.fit(CUBE, LABELS).predict_proba(CUBE))
    assert abs(shares - model.fit(CUBE, LABELS + 3 * is_wrong).predict_proba(CUBE)).max() > 0.1


@pytest.mark.parametrize("heavy", [3, 7])
def test_the_heavier_of_two_labels_for_one_spectrum_wins(heavy):
    cube = np.array([[[1, 2], [1, 2], [9, 5], [0, 7]]] * 2, "f4")
    labels = np.array([[3, 7, 3, 7]] * 2)
    model = qfl.PixelClassifier([qfl.Spectrum()]).fit(cube, labels, 0.1 + (labels == heavy))
    assert model.predict(cube).values[0].tolist() == [heavy, heavy, 3, 7]


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.ones(7), "must be a raster like the labels"), (-np.ones(TRUTH.shape), "not negative")],
)
def test_bad_weights_are_explained(weights, message):
    with pytest.raises(qfl.InputError, match=message):
        qfl.PixelClassifier().fit(CUBE, LABELS, weights)


def test_weights_are_placed_by_their_grid_and_nodata_weighs_nothing(tmp_path):
    cube = qfl.open_raster(write_tiff(tmp_path / "cube.tif", CUBE, **GRID))
    values = np.where(TRUTH == 3, 255, np.where(TRUTH == 7, 1, 2)).astype("u1")[..., None]
    weights = qfl.open_raster(write_tiff(tmp_path / "weights.tif", values, nodata=255, **GRID))
    model = qfl.PixelClassifier(
        [qfl.Spectrum()], make_pipeline(StandardScaler(), RidgeClassifier())
    )
    model.fit(cube, LABELS, weights.sortby("y"))
    assert model.left_out_["pixel(s) of weight 0"] == np.sum(LABELS == 3)
    assert model.classes_.tolist() == [7, 300]


def test_weights_that_differ_a_little_still_count():
    model = qfl.RotationEnsemble(n_estimators=1).fit([[0], [0], [1]], [1, 2, 1], [1, 1.2, 1])
    assert model.predict([[0]]) == 2


@pytest.mark.parametrize(
    ("ensemble", "message"),
    [
        (KNeighborsClassifier(), "KNeighborsClassifier takes no `sample_weight`"),
        (RidgeClassifier, "must be a scikit-learn classifier"),
        (Ridge(), "must be a scikit-learn classifier"),
    ],
)
def test_an_unsuitable_estimator_is_refused_before_any_work(ensemble, message):
    with dask.config.set(scheduler=refuse_to_compute), pytest.raises(qfl.InputError, match=message):
        qfl.PixelClassifier(ensemble=ensemble).fit(CUBE, LABELS, np.ones(TRUTH.shape))


@dataclass(frozen=True)
class Indices(qfl.BandMixture):
    rows: np.ndarray

    def matrix(self, n_bands):
        return self.rows


def test_a_saved_model_is_not_taken_for_one_with_other_fields(tmp_path):
    rows = np.random.default_rng(0).normal(size=(100, 12))
    model = qfl.PixelClassifier([Indices(rows)], qfl.RotationEnsemble(n_estimators=1))
    assert [model.fit_to(CUBE, tmp_path / "m", LABELS) for _ in range(2)] == [True, False]
    model.fit(CUBE, LABELS).set_params(kinds__indices__rows=np.where(rows == rows[50, 6], 0, rows))
    assert model.kinds_[0].rows is rows
    assert model.fit_to(CUBE, tmp_path / "m", LABELS, overwrite=True)


@pytest.mark.parametrize(
    "ensemble",
    [
        qfl.RotationEnsemble(n_estimators=3),
        qfl.KernelRotationEnsemble(),
        qfl.KernelRotationRegressor(),
    ],
)
def test_our_ensembles_are_saved_inside_a_pipeline_and_checked_on_loading(ensemble):
    table, truth = CUBE.reshape(-1, 12)[::23], TRUTH.ravel()[::23]
    pipeline = make_pipeline(StandardScaler(), clone(ensemble)).fit(table, truth)
    loaded = foreign_part(foreign_data("part", pipeline), "part", ())
    np.testing.assert_array_equal(loaded.predict(table + 99), pipeline.predict(table + 99))
    state = pipeline[-1].__getstate__() | {"n_features_in_": 11}
    with pytest.raises(ValueError, match=r"11 columns|out of range|not float64 \(11"):
        clone(ensemble).__setstate__(state)
    with pytest.raises(ValueError, match="replaces a part of its class"):
        clone(ensemble).__setstate__(state | {"_members_attribute": "none"})


@pytest.mark.parametrize("kind", [qfl.QuaternionTexture, qfl.SpectralWords])
def test_the_first_argument_of_a_kind_with_words_is_their_number(kind):
    assert kind(8).n_words == 8

import json
import shutil

import dask
import distributed
import numpy as np
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import qfl_dask as qfl
from qfl_dask.io.model_store import ModelData, write_model
from tests.support import CLASSES, SMALL, refuse_to_compute, texture


@pytest.fixture(scope="module")
def saved(classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "scenes.qfl"
    classifier.save(path)
    return path


def test_new_images_get_their_class_lazily(classifier):
    random = np.random.default_rng(9)
    unseen = np.stack([texture(kind, random, 30, 30) for kind in CLASSES])
    with dask.config.set(scheduler=refuse_to_compute):
        result, probabilities = classifier.classify(unseen), classifier.predict_proba(unseen)
    assert tuple(result.prediction.values) == tuple(probabilities["class"].values) == CLASSES
    np.testing.assert_allclose(probabilities.sum("class"), 1)
    np.testing.assert_array_equal(result.confidence, np.diag(probabilities))
    assert (result.confidence > 0.8).all()
    assert classifier.decision_function(unseen).values.argmax(axis=1).tolist() == [0, 1, 2]


def test_confidence_is_low_where_labels_are_random(images, features):
    labels = np.random.default_rng(0).permutation(images.label.values)
    model = qfl.SceneClassifier(features).fit(images, labels)
    assert model.classify(images).confidence.mean() < 0.55


def test_whole_numbers_stay_numbers_and_gaps_are_unlabelled(images, features):
    labels = np.repeat([0.0, 300, -1], 8)
    model = qfl.SceneClassifier(features).fit(images, np.where(np.arange(24) % 2, labels, np.nan))
    np.testing.assert_array_equal(model.predict(images), labels.astype(int), strict=True)


def test_the_score_takes_labels_as_fit_does(folder, classifier, tmp_path):
    table = tmp_path / "check.csv"
    table.write_text("file,class\nrows0,Rows\nrows1,rows\nchecks0,checks\nchecks1,rows\n")
    assert (classifier.score(folder), classifier.score(folder, table)) == (1, 0.75)


def test_one_image_a_class_is_enough(images, features):
    model = qfl.SceneClassifier(features).fit(images[::8])
    assert model.score(images, images.label) == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 24, "single class, 'a'"),
        ([None] * 24, "has no labels"),
        (["a", "b"], "24 images need as many labels"),
        (np.linspace(0, 1, 24), "all text or all whole numbers"),
    ],
)
def test_bad_labels_are_refused_before_any_work(images, labels, message):
    with dask.config.set(scheduler=refuse_to_compute), pytest.raises(qfl.InputError, match=message):
        qfl.SceneClassifier().fit(images, labels)


def test_descriptors_stand_in_for_images_under_their_own_codebook(images, features, classifier):
    descriptors = features.transform(images).compute()
    model = qfl.SceneClassifier(features).fit(descriptors)
    xr.testing.assert_identical(model.classify(descriptors), classifier.classify(images))
    foreign = qfl.QuaternionFeatures(**SMALL, random_state=1).fit(images).transform(images)
    with pytest.raises(qfl.InputError, match="encoded with another codebook"):
        classifier.predict(foreign)


def test_fitted_features_survive_cross_validation_on_descriptors(images, features):
    descriptors = features.transform(images).compute()
    scores = cross_val_score(qfl.SceneClassifier(features), descriptors, images.label.values, cv=2)
    assert scores.tolist() == [1, 1]
    changed = clone(qfl.SceneClassifier(features)).set_params(features__n_words=8).fit(images)
    assert (len(changed.features_.codebook_.words), features.n_words) == (8, 24)


def test_descriptors_that_are_not_frequencies_are_refused(images, features, classifier):
    with pytest.raises(qfl.InputError, match="not from 0 to 1"):
        classifier.predict(features.transform(images) - 1).compute()


def test_masked_labels_are_no_class(images, features):
    labels = np.ma.masked_equal(np.repeat([1, 2, -1], 8), -1)
    assert qfl.SceneClassifier(features).fit(images, labels).classes_.tolist() == [1, 2]


def test_estimators_work_in_scikit_learns_tools(images):
    unfitted = qfl.SceneClassifier(qfl.QuaternionFeatures(**SMALL), C=10)
    with pytest.raises(NotFittedError):
        clone(unfitted).predict(images)
    grid = {"features__n_words": np.array([8, 16])}
    search = GridSearchCV(unfitted, grid, cv=2, error_score="raise").fit(
        images, images.label.values
    )
    assert search.best_score_ == 1
    assert search.best_estimator_.C_ == 10


def test_a_new_seed_reaches_the_parts_that_have_none_of_their_own(features):
    def seeds(model):
        params = clone(model).set_params(random_state=5).get_params()
        return [params[f"{part}__random_state"] for part in ("features", "classifier")]

    assert seeds(qfl.SceneClassifier().set_params(features__n_textures=4, classifier__C=2)) == [
        5,
        5,
    ]
    assert seeds(qfl.SceneClassifier.from_preset("paper", random_state=2)) == [5, 5]
    assert seeds(qfl.SceneClassifier(features, qfl.LinearSVM(random_state=3))) == [0, 3]


def test_worker_processes_give_what_threads_give(folder, cluster, classifier):
    with distributed.Client(cluster):
        images = qfl.open_images(folder).chunk(y=10)
        model = qfl.SceneClassifier(qfl.QuaternionFeatures(**SMALL)).fit(images)
        probabilities = model.predict_proba(images).compute()
    assert model.fingerprint == classifier.fingerprint
    xr.testing.assert_identical(probabilities, classifier.predict_proba(folder))


def test_saved_estimators_load_whole(images, features, classifier, saved, tmp_path):
    xr.testing.assert_identical(qfl.load(saved).classify(images), classifier.classify(images))
    features.save(tmp_path / "codebook")
    loaded = qfl.load(tmp_path / "codebook")
    xr.testing.assert_identical(loaded.transform(images), features.transform(images))
    assert loaded.get_params() == features.get_params()


@pytest.mark.filterwarnings("ignore:Object at .* is not recognized")
def test_damage_to_any_file_of_a_model_is_noticed(saved, tmp_path):
    copy = shutil.copytree(saved, tmp_path / "copy.qfl")
    for file in filter(lambda path: path.is_file(), sorted(copy.rglob("*"))):
        whole = file.read_bytes()
        for damage in lambda f, cut=whole[:-3]: f.write_bytes(cut), lambda f: f.unlink():
            damage(file)
            with pytest.raises(qfl.InputError, match=r"copy.qfl is (damaged|not a store)"):
                qfl.load(copy)
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("fields", "arrays"),
    [
        ({"bands": 4}, {}),
        ({"search_rank": 0}, {}),
        ({"classes": ["a", "b"]}, {}),
        ({"sharpness": "3"}, {}),
        ({"settings": {"colour": 1}}, {}),
        ({}, {"words": np.zeros((24, 99))}),
        ({}, {"offset": np.full(100, np.nan)}),
    ],
)
def test_a_model_that_disagrees_with_itself_is_refused(classifier, tmp_path, fields, arrays):
    write_model(tmp_path / "m", "scene model", classifier.to_data() | ModelData(fields, arrays))
    with pytest.raises(qfl.InputError, match="is damaged"):
        qfl.load(tmp_path / "m")


def test_a_newer_format_asks_for_an_upgrade(saved, tmp_path):
    root = shutil.copytree(saved, tmp_path / "new.qfl") / "zarr.json"
    metadata = json.loads(root.read_text())
    metadata["attributes"]["qfl"]["format"] += 1
    root.write_text(json.dumps(metadata))
    with pytest.raises(qfl.InputError, match="Upgrade qfl-dask"):
        qfl.load(root.parent)


def test_a_model_that_was_there_already_still_counts_its_images(folder, features, tmp_path):
    first, second = qfl.SceneClassifier(features), qfl.SceneClassifier(features)
    assert first.fit_to(folder, tmp_path / "model.qfl")
    assert not second.fit_to(folder, tmp_path / "model.qfl")
    assert (second.n_labelled_, second.n_unlabelled_) == (first.n_labelled_, first.n_unlabelled_)

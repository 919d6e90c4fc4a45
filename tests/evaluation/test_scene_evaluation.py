import json

import distributed
import numpy as np
import pytest
from sklearn import metrics

import qfl_dask as qfl
from qfl_dask.evaluation import scenes
from qfl_dask.evaluation.metrics import confusion_matrix, summarise
from qfl_dask.evaluation.scenes import stratified_splits
from qfl_dask.features.quaternion import extractors
from tests.support import SMALL


def test_measures_are_scikit_learns():
    random = np.random.default_rng(0)
    truth = random.choice(4, 200, p=[0.5, 0.3, 0.15, 0.05])
    predicted = np.where(random.random(200) < 0.7, truth, random.choice(4, 200))
    summary = summarise([confusion_matrix(truth, predicted, 4)], np.arange(4))
    for name, reference in {
        "overall_accuracy": metrics.accuracy_score,
        "average_accuracy": metrics.balanced_accuracy_score,
        "kappa": metrics.cohen_kappa_score,
    }.items():
        assert summary[name]["mean"] == pytest.approx(reference(truth, predicted))


def test_splits_are_stratified_distinct_and_keep_every_class_in_training():
    targets = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [100, 10, 2, 1]))
    splits = list(stratified_splits(targets, 0.8, 3, seed=0))
    assert [np.bincount(targets[mask]).tolist() for mask in splits] == [[80, 8, 1, 1]] * 3
    assert len({mask.tobytes() for mask in splits}) == 3


def evaluate(images, features, repeats, labels=None, **params):
    model = qfl.SceneClassifier(features, **params)
    return qfl.evaluate_scenes(images, labels, model=model, train_fraction=0.5, repeats=repeats)


def test_no_test_image_reaches_the_codebook(folder, monkeypatch):
    seen, learn = [], extractors.sample_patches
    monkeypatch.setattr(
        extractors, "sample_patches", lambda x, *how: seen.append(x.rows) or learn(x, *how)
    )
    result = evaluate(folder, qfl.QuaternionFeatures(**SMALL), 2)
    splits = stratified_splits(np.repeat(range(3), 8), 0.5, 2, seed=0)
    np.testing.assert_array_equal(seen, [np.flatnonzero(mask) for mask in splits])
    assert result["overall_accuracy"]["values"] == [1, 1]


def test_random_labels_score_near_chance(images, features):
    shuffled = np.random.default_rng(0).permutation(images.label.values)
    assert evaluate(images, features, 5, shuffled, C=1000)["overall_accuracy"]["mean"] < 0.5


def test_a_class_with_one_image_is_listed_as_not_assessed(images, features):
    result = evaluate(images[:17], features, 1)
    assert result["not_assessed"] == ["rows"]
    assert list(result["class_accuracy"]) == ["checks", "columns"]


@pytest.mark.parametrize("is_fitted", [False, True])
def test_splits_train_on_workers_and_find_the_same(
    folder, features, cluster, monkeypatch, is_fitted
):
    labels = np.random.default_rng(0).permutation(np.repeat([1, 2, 3], 8))
    features = features if is_fitted else qfl.QuaternionMoments(n_textures=2)
    expected = evaluate(folder, features, 3, labels).figures
    monkeypatch.setattr(scenes, "row_batches", None)  # which the client must not need
    with distributed.Client(cluster):
        assert evaluate(folder, features, 3, labels).figures == expected


def test_a_finished_evaluation_is_read_and_not_run_again(folder, features, tmp_path, monkeypatch):
    files = {"json_file": tmp_path / "r.json", "report": tmp_path / "r.html"}
    options = {"model": qfl.SceneClassifier(features), "repeats": 2, **files}
    qfl.evaluate_scenes(folder, **options)
    assert json.loads(files["json_file"].read_text())["kappa"]["values"] == [1, 1]
    monkeypatch.setattr(scenes, "train_and_test", None)
    assert qfl.evaluate_scenes(folder, **options)["kappa"]["values"] == [1, 1]
    with pytest.raises(qfl.InputError, match="another setting"):
        qfl.evaluate_scenes(folder, **options | {"repeats": 3})


@pytest.mark.parametrize(
    ("preset", "params", "floor"),
    [
        ("default", {}, 0.9),
        ("paper", {"features__n_words": 400, "features__n_patches": 100_000}, 0.75),
    ],
)
def test_real_satellite_tiles_are_classified_well(real_data, preset, params, floor):
    model = qfl.SceneClassifier.from_preset(preset, **params)
    tiles = sorted((real_data / "eurosat-sample").glob("*/*"))[::2]
    result = qfl.evaluate_scenes(tiles, model=model, train_fraction=0.6, repeats=1)
    assert result["overall_accuracy"]["mean"] > floor

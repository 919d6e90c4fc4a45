import numpy as np
import pytest
from sklearn import metrics

from qfl_dask.evaluation.metrics import confusion_matrix, summarise
from qfl_dask.evaluation.scenes import evaluate_scenes, stratified_splits
from qfl_dask.features.quaternion.settings import Settings
from qfl_dask.io.images.opening import as_collection
from qfl_dask.scenes import model
from qfl_dask.scenes.model import Recipe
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


def test_no_test_image_reaches_the_codebook(folder, monkeypatch):
    seen, learn = [], model.learn_codebook
    monkeypatch.setattr(
        model, "learn_codebook", lambda x, *how: seen.append(x.rows) or learn(x, *how)
    )
    result = evaluate_scenes(as_collection(folder), Recipe(Settings(**SMALL)), 0.5, 2)
    splits = stratified_splits(np.repeat(range(3), 8), 0.5, 2, seed=0)
    np.testing.assert_array_equal(seen, [np.flatnonzero(mask) for mask in splits])
    assert result["overall_accuracy"]["values"] == [1, 1]


def test_random_labels_score_near_chance(images, features):
    shuffled = np.random.default_rng(0).permutation(images.label.values)
    scenes = as_collection(images.assign_coords(label=("image", shuffled)))
    result = evaluate_scenes(scenes, Recipe(features.codebook_, cost=1000), 0.5, 5)
    assert result["overall_accuracy"]["mean"] < 0.5


def test_a_class_with_one_image_is_listed_as_not_assessed(images, features):
    result = evaluate_scenes(as_collection(images[:17]), Recipe(features.codebook_), 0.5, 1)
    assert result["not_assessed"] == ["rows"]
    assert list(result["class_accuracy"]) == ["checks", "columns"]


def test_real_satellite_tiles_are_classified_well(real_data):
    scenes = as_collection(real_data / "eurosat-sample")
    recipe = Recipe(Settings(n_words=400, n_patches=100_000, n_passes=3))
    assert evaluate_scenes(scenes, recipe, 0.8, 1)["overall_accuracy"]["mean"] > 0.8

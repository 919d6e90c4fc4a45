import distributed
import numpy as np
import pytest

import qfl_dask as qfl
from qfl_dask.evaluation.metrics import coincident_failure_diversity
from qfl_dask.evaluation.splits import draw_per_class
from qfl_dask.io.samples import indian_pines
from tests.support import fields


def evaluate(cube, labels, per_class, repeats=1, **changes):
    model = qfl.PixelClassifier.from_preset("paper", profile="plain", **changes)
    return qfl.evaluate_pixels(cube, labels, model=model, per_class=per_class, repeats=repeats)


def test_diversity_follows_its_definition():
    assert coincident_failure_diversity(~np.eye(4, dtype=bool)) == 1
    assert coincident_failure_diversity(np.array([[True, False]] * 3)) == 0
    hits = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]], bool)
    assert coincident_failure_diversity(hits) == pytest.approx((1 + 0.5 + 0) / 3)


def test_a_small_class_keeps_pixels_to_test():
    targets = np.repeat(range(4), [50, 11, 10, 1])
    training = draw_per_class(targets, 10, np.random.default_rng(0))
    assert np.bincount(targets[training]).tolist() == [10, 10, 5, 1]


def test_cross_validation_tests_every_label_once_and_leaks_none():
    cube, _, labels = fields()
    random = np.random.default_rng(0).integers(1, 4, labels.shape) * (labels > 0)
    random[0, 0] = 9
    result = evaluate(cube, random, None, radii=[1], rotation="pca")
    assert np.sum(result["confusion_matrix"]) == np.count_nonzero(random) - 1
    assert result["not_assessed"] == [9]
    assert result["overall_accuracy"]["mean"] < 0.45


@pytest.mark.integration
def test_indian_pines_gives_the_papers_pattern():
    result = evaluate(*indian_pines(), per_class=10, repeats=2)
    accuracy = {name: x["overall_accuracy"]["mean"] for name, x in result["baselines"].items()}
    assert accuracy["SpectralGradient"] < accuracy["Spectrum"] < accuracy["MorphologicalProfile"]
    assert result["mean_member_accuracy"]["mean"] < 0.75 < result["overall_accuracy"]["mean"]


def test_the_default_keeps_its_accuracy_on_indian_pines():
    result = qfl.evaluate_pixels(*indian_pines(), per_class=10, repeats=4)
    assert result["overall_accuracy"]["mean"] > 0.895


def test_the_default_keeps_its_accuracy_on_new_ground(real_data):
    files = (real_data / f"salinas-a/SalinasA_{name}.mat" for name in ("corrected", "gt"))
    result = qfl.evaluate_pixels(*files, split="spatial", per_class=10, repeats=1)
    assert result["overall_accuracy"]["mean"] > 0.97


def test_folds_run_side_by_side_on_a_cluster_with_the_same_result(cluster):
    cube, _, labels = fields()
    noisy = np.random.default_rng(0).integers(1, 4, labels.shape) * (labels > 0)
    expected = evaluate(cube, noisy, None, repeats=2, rotation="pca", n_estimators=2)
    with distributed.Client(cluster), distributed.get_task_stream() as stream:
        found = evaluate(cube, noisy, None, repeats=2, rotation="pca", n_estimators=2)
    assert found.figures == expected.figures
    folds = [task for task in stream.data if task["key"][0].startswith("training-and-testing")]
    assert (len(folds), len({task["worker"] for task in folds})) == (20, 2)

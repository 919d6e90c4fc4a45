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


def test_indian_pines_gives_the_papers_pattern():
    result = evaluate(*indian_pines(), per_class=10, repeats=2)
    accuracy = {name: x["overall_accuracy"]["mean"] for name, x in result["baselines"].items()}
    assert accuracy["SpectralGradient"] < accuracy["Spectrum"] < accuracy["MorphologicalProfile"]
    assert result["mean_member_accuracy"]["mean"] < 0.75 < result["overall_accuracy"]["mean"]

"""Models that earlier releases saved, in tests/fixtures/format-N, go on predicting the same."""

from pathlib import Path

import numpy as np
import pytest

import qfl_dask as qfl

FORMATS = sorted(Path(__file__).with_name("fixtures").glob("format-*"))


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_saved_model_predicts_what_it_did(folder):
    expected = np.load(folder / "expected.npz")
    scenes, pixels = qfl.load(folder / "scenes.qfl"), qfl.load(folder / "pixels.qfl")
    found = scenes.predict_proba(expected["images"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-3)
    np.testing.assert_array_equal(pixels.predict(expected["cube"]), expected["map"])
    np.testing.assert_allclose(pixels.predict_proba(expected["cube"]), expected["shares"])

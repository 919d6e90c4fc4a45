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
    # Trees' votes are exact. Kernel machines' float32 sums round differently on each processor.
    tolerance = 0 if isinstance(pixels.ensemble, qfl.RotationEnsemble) else 1e-3
    shares = pixels.predict_proba(expected["cube"])
    np.testing.assert_allclose(shares, expected["shares"], atol=tolerance)


def test_a_model_without_novelty_says_so_and_still_refuses_another_scale():
    model, cube = qfl.load(FORMATS[1] / "pixels.qfl"), np.load(FORMATS[1] / "expected.npz")["cube"]
    assert list(model.classify(cube)) == ["map", "confidence", "probability"]
    with pytest.raises(qfl.InputError, match="Train it again"):
        model.classify(cube, match_radiometry=True)
    with pytest.raises(qfl.InputError, match="Bring them to one scale"):
        model.predict(cube * 1e-5).compute()

import numpy as np
import pytest
import xarray as xr
from rasterio import Affine

import qfl_dask as qfl
from qfl_dask.scenes import windows
from tests.support import CLASSES, GRID, SMALL, texture, write_tiff

random = np.random.default_rng(0)
MOSAIC = np.hstack([texture(kind, random, 61, 30) for kind in CLASSES])


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(windows, "_WORDS_A_SIDE", 14)


@pytest.mark.parametrize(
    ("window", "step", "settings"),
    [(24, 8, {}), (17, 23, {}), (21, 6, {"stride": 3, "grid": 2})],
)
def test_each_cell_is_what_its_window_gets_as_an_image(images, window, step, settings):
    model = qfl.SceneClassifier(qfl.QuaternionFeatures(**SMALL | settings)).fit(images)
    crops = np.lib.stride_tricks.sliding_window_view(MOSAIC, (window, window, 3))[::step, ::step, 0]
    expected = model.predict_proba(crops.reshape(-1, window, window, 3)).values
    found = model.classify_windows(MOSAIC, window, step).probability.values
    np.testing.assert_allclose(found, expected.T.reshape(3, *crops.shape[:2]), rtol=1e-6)


def test_each_patch_is_encoded_once(classifier, monkeypatch):
    counts, encode = [], windows._words
    monkeypatch.setattr(windows, "_words", lambda *x: counts.append((w := encode(*x)).size) or w)
    classifier.classify_windows(MOSAIC, 21, 1).compute()
    assert sum(counts) == (61 - 4) * (90 - 4)


def test_the_map_is_placed_at_the_windows_centres_with_nodata(classifier, tmp_path):
    holed = MOSAIC.copy()
    holed[:25, :25] = 0
    path = write_tiff(tmp_path / "a.tif", holed, nodata=0, **GRID)
    qfl.write_map(classifier.classify_windows(path, 20, 10), tmp_path / "map.tif")
    mapped = qfl.open_raster(tmp_path / "map.tif")[0]
    assert mapped.rio.transform() == GRID["transform"] @ Affine(10, 0, 5, 0, 10, 5)
    assert tuple(mapped.class_names[int(x)] for x in mapped[-1, [0, 3, 7]]) == CLASSES
    assert np.argwhere(mapped.values == 0).tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("raster", "window", "message"),
    [
        (MOSAIC, 62, "too few for the window"),
        (MOSAIC, 4, "window must be from 5"),
        (MOSAIC[..., :2], 20, r"has 2 band\(s\), but the model was trained on 3"),
        (xr.DataArray(MOSAIC / 255, dims=("y", "x", "band")), 20, "trained on uint8"),
    ],
)
def test_what_does_not_suit_is_refused(classifier, raster, window, message):
    with pytest.raises(qfl.InputError, match=message):
        classifier.classify_windows(raster, window).compute()

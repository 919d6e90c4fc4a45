import numpy as np
import pandas as pd
import pytest

import qfl_dask as qfl
from qfl_dask.io.images import collection, decoding
from qfl_dask.kernels.equivariant import blockwise
from tests.support import texture, write_tiff

random = np.random.default_rng(0)
KINDS = np.repeat(["checks", "rows"], 6)
TILES = np.stack([texture(kind, random, 32, 32) for kind in KINDS])
LARGE = np.hstack([texture(kind, random, 150, 170) for kind in ("checks", "rows")]).clip(1)


@pytest.fixture(scope="module")
def model():
    return qfl.SceneClassifier().fit(TILES, KINDS)


@pytest.fixture(scope="module")
def features():
    return qfl.QuaternionMoments(n_textures=4, n_features=None).fit(TILES)


@pytest.fixture
def in_small_blocks(monkeypatch):
    def switch_on():
        monkeypatch.setattr(decoding, "_LARGE_PIXELS", 10_000)
        monkeypatch.setattr(collection, "_MIDDLE_SIDE", 40)
        monkeypatch.setattr(blockwise, "_SIDE", 48)

    return switch_on


@pytest.mark.parametrize("nodata", [None, 0])
def test_blocks_of_a_file_or_an_array_add_up_to_the_whole(
    features, in_small_blocks, tmp_path, nodata
):
    image = LARGE.copy()
    image[60:90, 100:200] = 0
    write_tiff(tmp_path / "large.tif", image, nodata=nodata)
    expected = features.transform(tmp_path / "large.tif").values
    in_small_blocks()
    found = features.transform(tmp_path / "large.tif").values
    np.testing.assert_allclose(found, expected, atol=2e-3)
    np.testing.assert_array_equal(features.transform(qfl.open_images(tmp_path)), found)


def test_no_read_holds_a_whole_large_file(model, in_small_blocks, monkeypatch, tmp_path):
    sizes, read = [], decoding._pixels
    write_tiff(tmp_path / "large.tif", texture("rows", random, 200, 650))
    in_small_blocks()

    def watched(*args, **kwargs):
        sizes.append((found := read(*args, **kwargs))[0].size)
        return found

    monkeypatch.setattr(decoding, "_pixels", watched)
    assert model.predict(tmp_path / "large.tif").values.tolist() == ["rows"]
    assert max(sizes) < 200 * 650 * 3 / 3


def test_a_large_file_that_is_cut_short_marks_only_its_own_row(model, in_small_blocks, tmp_path):
    write_tiff(tmp_path / "images" / "a.tif", TILES[0])
    write_tiff(cut := tmp_path / "images" / "b.tif", LARGE)
    cut.write_bytes(cut.read_bytes()[:100_000])
    in_small_blocks()
    model.predict_to(cut.parent, tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv")
    assert table["label"][0] == "checks"
    assert "b.tif" in table["problem"][1]

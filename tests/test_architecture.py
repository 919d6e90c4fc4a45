"""A feature, an estimator and an output layer are each one new file: those of the manual's page."""

import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import qfl_dask as qfl
from tests.support import GRID, fields, write_tiff

PAGE = Path(__file__).parents[1] / "docs/internals.md"


@pytest.fixture
def parts(tmp_path, monkeypatch):
    files = dict(
        re.findall(r"```python\n# (\w+)\.py\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    )
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield [importlib.import_module(name) for name in files]
    for name in files:
        del sys.modules[name]


def test_three_new_files_train_save_load_and_map(parts):
    feature, estimator, layer = parts
    cube, truth, labels = fields(270, 280, 3)
    write_tiff(Path("cube.tif"), cube, **GRID)
    model = qfl.PixelClassifier([qfl.Spectrum(), feature.Roughness()], estimator.NearestMean())
    model.fit("cube.tif", labels).save("model")

    features = model.transform("cube.tif")
    assert features["feature"].values[-1] == "band_3_roughness"
    whole = feature.Roughness().planes(np.moveaxis(cube, 2, 0).astype("f4"))
    np.testing.assert_array_equal(features[3:], whole)

    with pytest.raises(qfl.InputError, match=r"nearest_mean\.NearestMean"):
        qfl.load("model")
    options = {"layers": {"entropy": layer.entropy}, "trusted": ["nearest_mean.NearestMean"]}
    assert qfl.predict("model", "cube.tif", "map.tif", **options).written
    assert qfl.predict("model", "cube.tif", "map.tif", **options).finished
    assert np.mean(qfl.open_raster("map.tif")[0] == truth) > 0.9
    expected = stats.entropy(model.predict_proba("cube.tif"), base=2)
    np.testing.assert_allclose(qfl.open_raster("map.entropy.tif")[0], expected, atol=1e-5)

    qfl.predict(model, "cube.tif", "map.tif", overwrite=True)
    assert not Path("map.entropy.tif").exists()  # it went with the old map

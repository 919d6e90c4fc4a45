import geopandas as gpd
import numpy as np
import pytest

import qfl_dask as qfl
from tests.support import GRID, fields, ground_box, write_shapes, write_tiff

CUBE, TRUTH, LABELS = fields(bands=4)


def test_a_mislabelled_polygon_is_in_the_layer_of_mistakes(tmp_path):
    corners = [(y + 5, x + 4) for y in (0, 15, 30) for x in (0, 13, 26, 38)]
    classes = [TRUTH[y, x] for y, x in corners]
    classes[0] = 7
    boxes = [ground_box(y, x, y + 4, x + 4) for y, x in corners]
    inputs = [
        write_tiff(tmp_path / "cube.tif", CUBE, **GRID),
        write_shapes(tmp_path / "fields.gpkg", boxes, label=classes),
    ]
    outputs = {"mistakes": tmp_path / "wrong.gpkg", "json_file": tmp_path / "figures.json"}
    report = qfl.evaluate_pixels(*inputs, **outputs)
    layer = gpd.read_file(outputs["mistakes"])
    counts = np.array(report["confusion_matrix"])
    assert len(layer) == counts.sum() - counts.trace()
    suspects = layer[layer.within(boxes[0])]
    assert suspects[["label", "predicted", "label_looks_wrong"]].values.tolist() == [[7, 3, 1]] * 16
    assert (suspects["x"] == 500_015 + 30 * suspects["col"]).all()
    assert "already finished" in str(qfl.evaluate_pixels(*inputs, **outputs))
    with pytest.raises(qfl.InputError, match="also an input"):
        qfl.evaluate_pixels(*inputs, mistakes=inputs[1], overwrite=True)


def test_the_only_band_that_parts_the_classes_is_the_one_relied_on():
    cube = np.random.default_rng(0).normal(1000, 50, (*TRUTH.shape, 4))
    cube[..., 2] += 300 * np.unique(TRUTH, return_inverse=True)[1]
    named = qfl.open_raster(cube, band_axis="last", band_names=["blue", "green", "red", "nir"])
    report = qfl.evaluate_pixels(named, LABELS)
    losses = {name: x["accuracy"] for name, x in report["importance"]["bands"].items()}
    assert losses.pop("red") > 0.4
    assert max(losses.values()) < 0.05
    assert "The features that the model relies on" in str(report)

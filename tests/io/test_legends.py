import dask.array as da
import numpy as np
import pandas as pd
import pytest

import qfl_dask as qfl
from qfl_dask.io.classes import map_of
from qfl_dask.io.colours import colours_of, parse_colour
from qfl_dask.io.legends import Legend
from tests.support import GRID, fields, ground_box, write_shapes, write_tiff

NAMES = {1: "oak", 2: "pine", 3: "water"}


def classified():
    """Four pixels: split between the trees, water, nodata, and unlike the labels."""
    scores = [[0.3, 0.1, np.nan, 1], [0.3, 0.1, np.nan, 0], [0.4, 0.8, np.nan, 0], [0, 0, 0, 5]]
    planes = da.from_array(np.array(scores, "f4")[:, None], (4, 1, 2))
    return map_of(planes, {"class": [1, 2, 3]}, NAMES, None, 1, {3: "#0000ff"})


def legend(tmp_path, text):
    (tmp_path / "legend.csv").write_text(text)
    return Legend.read(tmp_path / "legend.csv")


def test_merged_classes_add_their_probabilities(tmp_path):
    text = "class,code,name,colour\nOak.,10,forest,#008000\n2,10,,\nwater,80,,\n"
    result = legend(tmp_path, text).applied(classified())
    assert result["map"].values.tolist() == [[10, 80, 0, 255]]
    np.testing.assert_allclose(result["probability"][:, 0, 0], [0.6, 0.4])
    np.testing.assert_allclose(result["confidence"][0], [0.6, 0.8, np.nan, 0])
    assert result["map"].class_names == {10: "forest", 80: "water", 255: "unclassified"}
    assert result["map"].class_colours == {10: "#008000", 80: "#0000ff"}


def test_a_shared_name_merges_and_unlisted_classes_stay():
    table = pd.DataFrame({"class": ["oak", "pine"], "name": "forest"})
    result = Legend.read(table).applied(classified(), min_confidence=0.7)
    assert result["map"].values.tolist() == [[255, 3, 0, 255]]
    assert result["class"].values.tolist() == [1, 3]


def test_a_map_without_probabilities_is_recoded():
    bare = classified().drop_vars(["probability", "confidence", "class"])
    result = Legend.read(pd.DataFrame({"class": [3], "code": [0]})).applied(bare)
    assert result["map"].values.tolist() == [[0, 0, 255, 254]]
    assert set(result) == {"map", "novelty"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("birch,4,,", "class birch, which the model does not know. Its classes are oak, pine"),
        ("oak,3,,", "code 3, which the class water has"),
        ("oak,7,a,\npine,7,b,", "code 7 several names"),
        ("oak,7,,\noak,8,,", "two rows for the class oak"),
        ("oak,1.5,,", "line 2, has the code '1.5'"),
        ("oak,,,greenish", "colour 'greenish'"),
    ],
)
def test_a_bad_legend_names_the_cause(tmp_path, rows, message):
    with pytest.raises(qfl.InputError, match=message):
        legend(tmp_path, f"class,code,name,colour\n{rows}\n").applied(classified())


def test_colours_follow_the_labels_and_else_the_names():
    names = {1: "Open water", 2: "pine_forest", 3: "Oak forest", 4: "water", 5: "non-forest"}
    attrs = {"class_names": names, "class_colours": {"4": "#ff0001"}}
    water, pine, oak, given, other = colours_of(list(names), attrs)
    assert [np.argmax(x) for x in (water, pine, oak)] == [2, 1, 1]
    assert (pine != oak, given) == (True, (255, 0, 1))
    assert other not in (water, pine, oak, given)


def test_other_classes_keep_clear_of_the_colours_that_names_take():
    names = {1: "alfalfa", 2: "oats", 3: "rye", 4: "buildings", 5: "woods", 6: "grass", 7: "water"}
    colours = np.array(colours_of(list(names), {"class_names": names}))
    distances = np.linalg.norm(colours[:3, None] - colours, axis=2)
    assert np.sort(distances, axis=1)[:, 1].min() > 80


@pytest.mark.parametrize("text", ["#000080", "000080", "Navy", "0, 0, 128", "rgb(0 0 128)"])
def test_colours_as_people_write_them(text):
    assert parse_colour(text) == "#000080"


def test_a_saved_model_keeps_its_colours_and_maps_in_a_legend(tmp_path, qfl_command):
    cube, truth, _ = fields(bands=3)
    boxes = [ground_box(1, x, 9, x + 9) for x in (1, 14, 27)]
    columns = {"name": ["oak", "pine", "lake"], "code": [3, 7, 30], "color": ["red", "tan", "navy"]}
    write_tiff(tmp_path / "cube.tif", cube, **GRID)
    write_shapes(tmp_path / "fields.gpkg", boxes, **columns)
    (tmp_path / "legend.csv").write_text("class,code,name\noak,1,Forest\npine,1,Forest\n")
    qfl_command("pixels", "train", "cube.tif", "--labels", "fields.gpkg", "-o", "m.qfl")
    qfl_command("predict", "m.qfl", "cube.tif", "--legend", "legend.csv", "-o", "map.tif")
    mapped = qfl.open_raster(tmp_path / "map.tif")
    assert np.mean(mapped.values[0] == np.where(truth == 300, 30, 1)) > 0.9
    assert [mapped.class_names[code] for code in (1, 30)] == ["Forest", "lake"]
    assert [mapped.class_colours[code] for code in (1, 30)] == ["#ff0000", "#000080"]

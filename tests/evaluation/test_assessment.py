import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from rasterio import Affine

import qfl_dask as qfl
from qfl_dask.evaluation.stratified import Strata, adjusted
from tests.maps.support import write_classes
from tests.support import GRID, fields, ground_box, small_recipe, write_shapes, write_tiff

MAP = np.repeat(np.array([0, 1, 2, 2, 255], np.uint8), 60)[None].repeat(10, 0)
NAMES = {1: "water", 2: "wood", 255: "unclassified"}


@pytest.fixture
def mapped(qfl_command):
    plane = qfl.open_raster(write_tiff(Path("plain.tif"), MAP[..., None], nodata=0, **GRID))[0]
    qfl.write_map(plane.assign_attrs(class_names=NAMES), "map.tif")


def write_points(columns, classes):
    points = shapely.points([GRID["transform"] @ (x + 0.5, 0.5) for x in columns])
    write_shapes(Path("points.gpkg"), points, 4326, label=classes)


def test_numbers_are_not_taken_for_classes_while_another_field_has_the_maps_names(mapped):
    points = shapely.points([GRID["transform"] @ (x, 0.5) for x in (70.5, 130.5)])
    write_shapes(Path("points.gpkg"), points, label=[2, 1], kind=["Water", "wood"])
    with pytest.raises(qfl.InputError, match="class names are in kind"):
        qfl.assess("map.tif", "points.gpkg")
    assert qfl.assess("map.tif", "points.gpkg", field="kind")["overall_accuracy"]["mean"] == 1


def test_names_are_matched_and_doubt_counts_as_a_miss(qfl_command, mapped):
    write_points(
        [5, 70, 70, 130, 131, 250, 250], ["wood", "Water", "wood", "wood", "sand", "wood", "wood"]
    )
    printed = qfl_command(
        "assess map.tif --labels points.gpkg --probability-sample --json r.json"
    ).out
    result = json.loads(Path("r.json").read_text())
    assert result["classes"] == ["water", "wood", "unclassified", "sand"]
    assert result["confusion_matrix"] == [[1, 0, 0, 0], [1, 1, 2, 0], [0] * 4, [0, 1, 0, 0]]
    assert result["areas"] == {
        "water": 540_000,
        "wood": 1_080_000,
        "unclassified": 540_000,
        "sand": 0,
    }
    assert result["adjusted"]["areas"]["wood"]["estimate"] == 1_350_000
    assert "1 pixel(s) that are nodata in the map" in printed


def test_what_cannot_be_assessed_is_refused(qfl_command, mapped):
    write_points([70, 130], ["water", "wood"])
    write_shapes(Path("boxes.gpkg"), [ground_box(0, 60, 5, 200)], label=[1])
    for arguments, message in [
        ("plain.tif --labels points.gpkg", "only numbers them"),
        ("map.tif --labels points.gpkg --probability-sample", "two samples in each mapped class"),
        ("map.tif --labels boxes.gpkg --probability-sample", "no probability sample"),
    ]:
        with pytest.raises(SystemExit, match=message):
            qfl_command("assess", arguments)


def test_adjusted_areas_are_those_of_olofsson_and_others_worked_example():
    counts = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]]).T
    hectares = np.array([200_000, 150_000, 3_200_000, 6_450_000]) * 0.09
    truth, answers = np.divmod(np.repeat(np.arange(16), counts.ravel()), 4)
    strata = Strata.of_classes(answers, hectares, np.arange(4))
    found = adjusted(strata, truth, answers, np.arange(4))
    expected = [[21_158, 6_158], [11_686, 3_756], [285_770, 15_510], [581_386, 16_282]]
    np.testing.assert_allclose(
        [list(x.values()) for x in found["areas"].values()], expected, atol=1
    )
    shares = found["overall_accuracy"], found["class_precision"]["0"], found["class_recall"]["0"]
    expected = [[0.95, 0.02], [0.88, 0.07], [0.75, 0.21]]
    np.testing.assert_allclose([list(x.values()) for x in shares], expected, atol=0.005)


def test_a_map_in_degrees_has_areas_in_square_metres(tmp_path):
    grid = {"crs": "EPSG:4326", "transform": Affine(0.001, 0, 10, 0, -0.001, 60)}
    plane = qfl.open_raster(write_tiff(tmp_path / "a.tif", np.ones((300, 20, 1), "u1"), **grid))
    outline = shapely.segmentize(shapely.box(10, 59.7, 10.02, 60), 0.001)
    expected = pyproj.Geod(ellps="WGS84").geometry_area_perimeter(outline)[0]
    assert qfl.assess(plane, plane)["areas"]["1"] == pytest.approx(expected, 1e-6)


def test_a_map_in_web_mercator_has_its_areas_on_the_ground(tmp_path):
    grid = {"crs": "EPSG:3857", "transform": Affine(10, 0, 0, 0, -10, 8_399_738)}  # at 60° N
    path = write_classes(tmp_path / "a.tif", np.ones((48, 48)), **grid)
    assert qfl.assess(path, path)["areas"]["1"] == pytest.approx(57_797, 1e-4)


def test_classes_of_a_raster_are_matched_by_name_and_not_by_code(tmp_path):
    classes = np.array([[1, 2, 2, 3]])
    mapped = write_classes(tmp_path / "a.tif", classes, {1: "water", 2: "wood", 3: "sand"})
    truth = write_classes(tmp_path / "b.tif", 4 - classes, {3: "Water", 2: "wood.", 1: "sand"})
    assert qfl.assess(mapped, truth)["overall_accuracy"]["mean"] == 1


def test_zeros_that_are_taken_as_unlabelled_are_counted(tmp_path):
    mapped = write_classes(tmp_path / "a.tif", [[1, 2, 2, 1, 1]])
    truth = write_classes(tmp_path / "b.tif", [[1, 2, 0, 0, 0]], nodata=None)
    assert list(qfl.assess(mapped, truth)["left_out"].values()) == [3]


def write_tiles(folder, classes, spans, **options):
    for left, right in spans:
        place = GRID["transform"] @ Affine.translation(left, 0)
        write_classes(
            Path(folder, f"{left}.tif"), classes[:, left:right], transform=place, **options
        )


def test_a_folder_of_overlapping_tiles_scores_as_the_whole_map(qfl_command, mapped):
    write_tiles("tiles", MAP, [(0, 140), (100, 280), (280, 300)], names=NAMES)
    write_points([5, 70, 110, 130, 150, 250], ["wood", "water", "wood", "wood", "sand", "wood"])
    qfl_command("assess tiles --labels points.gpkg --json tiles.json")
    found, whole = json.loads(Path("tiles.json").read_text()), qfl.assess("map.tif", "points.gpkg")
    for name in "classes", "confusion_matrix", "areas", "left_out":
        assert found[name] == whole[name]


def test_a_folder_of_maps_takes_a_folder_of_labels(qfl_command):
    classes = np.tile([1, 2], (2, 10))
    write_tiles("maps", classes, [(0, 10), (10, 20)])
    write_tiles("truth", np.where(np.arange(20) < 16, classes, 1), [(0, 10), (10, 20)])
    assert qfl.assess("maps", "truth")["confusion_matrix"] == [[20, 4], [0, 16]]


def test_maps_of_two_legends_are_not_pooled(qfl_command):
    write_tiles("maps", MAP, [(0, 140)], names=NAMES)
    write_tiles("maps", MAP, [(140, 300)], names={1: "wood", 2: "water"})
    write_points([70, 150], ["water", "wood"])
    with pytest.raises(qfl.InputError, match="need one legend"):
        qfl.assess("maps", "points.gpkg")


def test_mistakes_are_points_where_the_map_is_wrong(qfl_command, mapped):
    write_points([70, 71, 130], ["water", "wood", "wood"])
    qfl_command("assess map.tif --labels points.gpkg --mistakes wrong.gpkg")
    [(_, found)] = gpd.read_file("wrong.gpkg").iterrows()
    assert (found["label"], found["predicted"]) == ("wood", "water")
    assert found.geometry.coords[0] == GRID["transform"] @ (71.5, 0.5)


def test_two_maps_of_the_same_ground_are_not_pooled(qfl_command, mapped):
    write_points([70, 150], [1, 2])
    with pytest.raises(qfl.InputError, match="cover the same ground"):
        qfl.assess(["map.tif", "plain.tif"], "points.gpkg")


@pytest.mark.parametrize("classes", [["water", "oak", "pine"], [1, 7, 8]])
def test_labels_are_merged_by_the_legend_that_the_map_was_made_with(qfl_command, mapped, classes):
    write_points([70, 130, 131], classes)
    Path("legend.csv").write_text(f"class,code,name\n{classes[1]},2,\n{classes[2]},,wood\n")
    found = qfl.assess("map.tif", "points.gpkg", legend="legend.csv")
    assert found["confusion_matrix"] == [[1, 0, 0], [0, 2, 0], [0, 0, 0]]


def test_points_that_all_agree_give_no_certainty():
    answers = np.repeat([0, 1], [2, 20])
    strata = Strata.of_classes(answers, np.array([1.0, 99]), np.arange(2))
    found = adjusted(strata, answers, answers, np.arange(2))["class_precision"]
    # Wilson's intervals for 2 of 2 and for 20 of 20 start at 34.2% and 83.9%.
    assert [1 - x["margin"] for x in found.values()] == pytest.approx([0.342, 0.839], abs=1e-3)


def test_a_map_of_amounts_is_scored_where_it_has_one(tmp_path):
    amounts = np.array([[[1.5], [2.5], [np.nan], [6], [9]]], "f4")
    theirs = write_tiff(tmp_path / "theirs.tif", amounts, **GRID)
    qfl.write_map(
        qfl.open_raster(theirs)[0].assign_attrs(band_names=["agb"]), tmp_path / "ours.tif"
    )
    points = shapely.points([GRID["transform"] @ (x + 0.5, 0.5) for x in range(4)])
    plots = write_shapes(tmp_path / "plots.gpkg", points, agb=[0.5, 3.5, 1, 2])
    found = qfl.assess(tmp_path / "ours.tif", plots, field="agb")
    measures = [found[name]["mean"] for name in ("rmse", "bias", "r2")]
    assert measures == pytest.approx([6**0.5, 4 / 3, 1 - 6 / 1.5])
    assert found["left_out"] == {"pixel(s) where the map has no amount": 1}
    assert dict(qfl.assess(theirs, plots, field="agb", quantity=True)) == dict(found)
    with pytest.raises(qfl.InputError, match="mistakes"):
        qfl.assess(tmp_path / "ours.tif", plots, mistakes=tmp_path / "wrong.gpkg")


def test_several_amounts_are_matched_by_name(tmp_path):
    mapped = qfl.open_raster(np.full((9, 9, 2), [0.25, 0.75]), band_names=["soil", "tree"])
    truth = qfl.open_raster(np.full((9, 9, 2), [0.5, 0.25]), band_names=["Tree", "soil"])
    found = qfl.assess(mapped, truth, quantity=True)["quantities"]
    assert {name: x["bias"]["mean"] for name, x in found.items()} == {"Tree": 0.25, "soil": 0}


def test_a_reference_map_may_have_more_pixels_than_training_could_take():
    classes = np.repeat(np.array([1, 2], "u1"), [500, 1000])[None].repeat(1500, 0)
    found = qfl.assess(classes, classes[:, ::-1])
    assert found["confusion_matrix"] == [[0, 750_000], [750_000, 750_000]]


@pytest.mark.parametrize("name", ["map.tif", "map.zarr"])
def test_a_map_remembers_its_legend_and_takes_labels_in_either(tmp_path, name):
    cube, truth, labels = fields()
    legend = pd.DataFrame({"class": [3, 7, 300], "code": [7, 3, 3]})
    qfl.predict(small_recipe().fit(cube, labels), cube, path := tmp_path / name, legend=legend)
    models = qfl.assess(path, truth)
    maps = qfl.assess(path, np.where(truth == 3, 7, 3), recode=False)
    assert models["confusion_matrix"] == maps["confusion_matrix"]
    assert models["overall_accuracy"]["mean"] > 0.9
    assert ("labels_recoded" in models, "labels_recoded" in maps) == (True, False)


def recoded_map(classes, changes, names=None):
    attrs = {"recoding": json.dumps(changes), "class_names": names or {}}
    return qfl.open_raster(np.array([classes], "u1")[..., None]).assign_attrs(attrs)


def test_labels_are_not_read_in_the_way_that_flatters_the_map():
    mapped = recoded_map([10, 20, 20, 20], [[1, "", 20], [2, "", 10], [10, "", 20], [20, "", 10]])
    truth = np.array([[20, 10, 10, 20]])
    with pytest.raises(qfl.InputError, match=r"meaning of the class 10, 20.*`recode=True`"):
        qfl.assess(mapped, truth)
    for recode, accuracy in (True, 0.75), (False, 0.25):
        assert qfl.assess(mapped, truth, recode=recode)["overall_accuracy"]["mean"] == accuracy
    # Only the model has a class 2, so these are its classes, though the map then looks worse.
    assert qfl.assess(mapped, np.array([[10, 20, 20, 2]]))["overall_accuracy"]["mean"] == 0


@pytest.mark.parametrize(
    ("names", "matrix"),
    [
        ({1: "water", 2: "wood"}, [[1, 0], [0, 2]]),
        ({1: "oak", 2: "pine"}, [[0, 0], [1, 2]]),
        ({1: "sand", 2: "oak"}, [[0, 0, 0], [0, 2, 0], [1, 0, 0]]),
    ],
)
def test_names_tell_whether_labels_have_the_models_classes(tmp_path, names, matrix):
    changes = [[1, "oak", 2], [2, "pine", 2], [3, "water", 1]]
    mapped = recoded_map([1, 2, 2], changes, {1: "water", 2: "wood"})
    truth = write_classes(tmp_path / "truth.tif", [[1, 2, 2]], names)
    assert qfl.assess(mapped, truth)["confusion_matrix"] == matrix

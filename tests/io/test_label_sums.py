"""Labels that add up, serve many scenes or cross the antimeridian; and those that are left out."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from rasterio import Affine

import qfl_dask as qfl
from qfl_dask.io.labels import sources
from qfl_dask.io.labels.layers import CROWDED, ZEROS
from qfl_dask.io.labels.opening import as_examples
from qfl_dask.pixels.label_sample import read_every_label
from qfl_dask.pixels.labelled import read_training_set
from tests.support import GRID, fields, ground_box, write_shapes, write_tiff

CUBE, TRUTH, LABELS = fields(bands=2)


@pytest.fixture
def cube(tmp_path):
    return qfl.open_raster(write_tiff(tmp_path / "cube.tif", CUBE, **GRID))


def frame(shapes, crs=GRID["crs"], **columns):
    return gpd.GeoDataFrame(columns, geometry=shapes, crs=crs)


def plane(labels):
    return np.where(labels == labels.nodata, 0, labels)


def test_a_polygon_that_holds_no_centre_labels_its_pixel(cube):
    shapes = [
        ground_box(0, 0, 3, 3),
        ground_box(5.1, 5.1, 5.3, 5.3),
        ground_box(1.1, 1.1, 1.3, 1.3),  # in the first
        ground_box(9.6, 2.6, 9.9, 3.3)
        | ground_box(9.4, 3.2, 9.9, 3.6),  # holds one, off its middle
        ground_box(-5, 20, 0.2, 30),  # touches the raster, and holds centres only outside it
    ]
    labels = qfl.open_labels(frame(shapes, label=[1, 2, 2, 3, 1]), like=cube)
    expected = np.zeros(TRUTH.shape)
    expected[:3, :3], expected[5, 5], expected[9, 3] = 1, 2, 3
    np.testing.assert_array_equal(plane(labels), expected)
    left_out = {f"feature(s) {CROWDED}": 1, "feature(s) off the raster": 1}
    assert read_every_label([labels]).left_out == left_out


def test_shared_labels_are_read_and_counted_once(cube, tmp_path, monkeypatch):
    shapes = [ground_box(0, x, 2, x + 2) for x in (0, 49, 70, 500, 0)]
    path = write_shapes(tmp_path / "a.gpkg", shapes, label=["a", "b", "a", "a", None])
    reads, read = [], sources.read_shapes
    monkeypatch.setattr(sources, "read_shapes", lambda *x: reads.append(x) or read(*x))
    scenes = [cube.assign_coords(x=cube.x + 1500 * number) for number in range(3)]
    training = read_training_set(as_examples(scenes, path), 0)
    assert training.left_out == {"feature(s) without a class": 1, "feature(s) off the raster": 1}
    assert (len(training.pixels), len(reads)) == (12, 1)


def test_zeros_that_are_taken_as_unlabelled_are_counted(cube):
    assert read_training_set(as_examples(cube, LABELS), 0).left_out == {ZEROS: np.sum(LABELS == 0)}
    assert read_training_set(as_examples(cube, LABELS, unlabelled=0), 0).left_out == {}
    with pytest.raises(qfl.InputError, match="beside 0 or black"):
        read_training_set(as_examples(cube, LABELS.clip(max=1)), 0)


def test_polygons_and_a_half_filled_sheet_add_up(cube, tmp_path):
    boxes = [ground_box(0, 0, 2, 2), ground_box(0, 20, 2, 22)]
    columns = {"cover": ["water", "crop"], "code": [80, 40], "colour": ["navy", "#ff0"]}
    polygons = write_shapes(tmp_path / "a.gpkg", boxes, **columns)
    rows = "9,9,Water.,x\n9,10,,x\n9,11,cloud,x\n0,0,crop,x\n9,12,40,x\n"
    (tmp_path / "b.csv").write_text(f"row,col,class,why\n{rows}")
    (tmp_path / "c.csv").write_text("row,col,class,why\n3,3,,x\n")
    files = [polygons, tmp_path / "b.csv", tmp_path / "c.csv"]
    [(_, labels)] = examples = as_examples(cube, files, field="cover", layer="a")
    assert plane(labels)[[0, 0, 9, 9, 9, 9], [0, 1, 9, 10, 11, 12]].tolist() == [
        0,
        80,
        80,
        0,
        81,
        40,
    ]
    training = read_training_set(examples, 0)
    assert training.names == {40: "crop", 80: "water", 81: "cloud"}
    assert training.colours == {40: "#ffff00", 80: "#000080"}
    assert training.left_out == {
        "feature(s) without a class": 2,
        "pixel(s) that two classes claim": 1,
    }


def test_a_list_is_one_for_each_scene_or_else_adds_up(cube):
    points = [pd.DataFrame({"row": [k], "col": k, "class": k}) for k in (1, 2, 3)]

    def classes(labels):
        return [x.attrs["classes"] for _, x in as_examples([cube, cube], labels)]

    assert classes(points[:2]) == [[1], [2]]
    assert classes(points) == [[1, 2, 3]] * 2
    assert classes([points[:2], points[2]]) == [[1, 2], [3]]
    with pytest.raises(qfl.InputError, match=r"names its classes, but .* numbers them"):
        classes([points[0], points[1].assign(**{"class": "water"})])
    with pytest.raises(qfl.InputError, match="covers"):
        qfl.open_labels([points[0], points[1].assign(row=900)], like=cube)


def test_a_folder_of_tiles_labels_a_mosaic_or_its_tiles(cube, tmp_path):
    values = np.where(TRUTH == 3, 0, TRUTH)
    values[0, 0] = 999  # only one tile has nodata, which makes 0 a class in all
    for name, top, left in ("a", 0, 0), ("b", 0, 30), ("c", 30, 0), ("d", 30, 30), ("e", 0, 90):
        place = GRID | {"transform": GRID["transform"] @ Affine.translation(left, top)}
        window = np.s_[top : top + 30, left % 90 : left % 90 + 30]
        write_tiff(tmp_path / f"labels/{name}.tif", values[window][..., None], nodata=999, **place)
    labels = qfl.open_labels(tmp_path / "labels", like=cube)
    np.testing.assert_array_equal(np.where(labels == labels.nodata, 999, labels), values)
    examples = as_examples([cube[:, :20], cube[:, 20:]], tmp_path / "labels")
    found = read_every_label([layer for _, layer in examples])
    assert found.left_out == {"file(s) off the raster": 1}
    assert [len(x.y) for x in found.pixels] == [999, 1250]


def test_tiles_without_a_georeference_pair_by_name(tmp_path):
    for number in 1, 2:
        write_tiff(tmp_path / f"images/t{number}_image.tif", CUBE)
        write_tiff(tmp_path / f"masks/t{number}_mask.tif", np.full((45, 50, 1), number, "u1"))
    examples = as_examples(tmp_path / "images", tmp_path / "masks")
    assert [int(labels.max()) for _, labels in examples] == [1, 2]


@pytest.mark.parametrize(
    ("crs", "left", "step", "west", "east", "columns"),
    [
        (4326, 0, 10, -20, 20, [0, 1, 34, 35]),
        (4326, 0, 10, 350, 10, [0, 35]),
        (4326, 0, 10, 170, -170, [17, 18]),
        (4326, -180, 10, 170, -170, [0, 35]),
        (4326, -180, 10, 170, 200, [0, 1, 35]),
        (4326, -180, 10, -180, 20, list(range(20))),
        (3857, -20037508.34, 1113194.9, 170, -170, [0, 35]),
    ],
)
def test_polygons_take_the_short_way_round(tmp_path, crs, left, step, west, east, columns):
    place = {"crs": f"EPSG:{crs}", "transform": Affine(step, 0, left, 0, -step, step)}
    cube = write_tiff(tmp_path / "a.tif", np.ones((1, 36, 1), "u1"), **place)
    ring = [(west, 1), (east, 1), (east, 9), (west, 9)]
    labels = qfl.open_labels(frame([shapely.Polygon(ring)], 4326, label=[1]), like=cube)
    assert np.flatnonzero(plane(labels)).tolist() == columns


def test_the_band_file_that_lacks_data_is_named(tmp_path):
    planes = [CUBE[..., :1], np.where(TRUTH[..., None] == 7, 0, CUBE[..., 1:])]
    files = [write_tiff(tmp_path / f"B0{k}.tif", x, nodata=0, **GRID) for k, x in enumerate(planes)]
    with pytest.raises(qfl.InputError, match=r"^\S*B01.tif has nodata at every pixel of class 7"):
        read_training_set(as_examples(qfl.open_raster(files), LABELS), 0)


def test_collapsed_and_twisted_polygons_still_label_their_pixels(cube):
    corners = [GRID["transform"] @ at for at in ((0, 0), (4, 2), (4, 0), (0, 2), (9.2, 9.2))]
    shapes = [shapely.Polygon(corners[:4]), shapely.Polygon([corners[4]] * 4)]
    found = plane(qfl.open_labels(frame(shapes, label=[1, 2]), like=cube))
    assert np.argwhere(found).tolist() == [[0, 0], [0, 3], [1, 0], [1, 3], [9, 9]]

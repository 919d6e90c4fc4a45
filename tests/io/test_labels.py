import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio.features
import shapely
import xarray as xr
from rasterio import Affine

import qfl_dask as qfl
from qfl_dask.io.classes import typed_classes
from qfl_dask.io.labels.image_tables import labels_from_table
from qfl_dask.pixels.labelled import read_training_set
from tests.support import GRID, fields, ground_box, small_recipe, write_shapes, write_tiff

CUBE, TRUTH, LABELS = fields()
BOXES = [ground_box(1, 1, 10, 8), ground_box(1, 15, 10, 22), ground_box(2, 28, 12, 36)]
NAMES = ["forêt dense", "=eau", "Urban"]


@pytest.fixture
def cube(tmp_path):
    return qfl.open_raster(write_tiff(tmp_path / "cube.tif", CUBE, **GRID))


def as_plane(labels):
    return np.where(labels == labels.attrs["nodata"], -1, labels)


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.geojson"])
@pytest.mark.parametrize("crs", [GRID["crs"], 4326])
def test_polygons_in_any_crs_label_the_pixels_whose_centres_they_hold(cube, tmp_path, name, crs):
    path = write_shapes(tmp_path / name, BOXES, crs, crop=NAMES, code=[0, 7, 300])
    expected = np.full(TRUTH.shape, -1)
    expected[1:10, 1:8], expected[1:10, 15:22], expected[2:12, 28:36] = 0, 7, 300
    np.testing.assert_array_equal(
        as_plane(qfl.open_labels(path, like=cube, field="CODE")), expected
    )
    named = qfl.open_labels(path, like=cube, field="crop")
    assert [named.class_names[int(named[5, x])] for x in (5, 20, 30)] == NAMES
    assert named.class_names == dict(zip([0, 7, 300], NAMES, strict=True))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_geodataframe_is_read_as_its_file_is(cube, tmp_path, dtype):
    shapes = [*shapely.force_3d(BOXES, 9), None, BOXES[0]]
    columns = {
        "crop": pd.array([*NAMES, "Urban", None], dtype),
        "code": pd.array([0, 7, 3, 3, None]),
    }
    frame = gpd.GeoDataFrame(columns, geometry=shapes, crs=GRID["crs"]).to_crs(4326)
    frame.to_file(tmp_path / "a.gpkg")
    frame = frame.rename_geometry("outline").set_axis(list("edcba"))
    for field in columns:
        found = qfl.open_labels(frame, like=cube, field=field)
        xr.testing.assert_identical(
            found, qfl.open_labels(tmp_path / "a.gpkg", like=cube, field=field)
        )
    assert as_plane(found)[5, [5, 12, 20, 30]].tolist() == [0, -1, 7, 3]


def test_a_geodataframe_trains_evaluates_and_assesses(cube):
    boxes = [ground_box(y + 1, x + 1, y + 9, x + 9) for y in (0, 15, 30) for x in (0, 13, 26)]
    classes = [TRUTH[y, x] for y in (0, 15, 30) for x in (0, 13, 26)]
    frame = gpd.GeoDataFrame({"class": classes}, geometry=boxes, crs=GRID["crs"])
    mapped = small_recipe().fit(cube, frame).predict(cube)
    assert qfl.assess(mapped, frame)["n_labelled"] == 9 * 64
    report = qfl.evaluate_pixels(cube, frame, model=small_recipe(), repeats=1)
    assert report["overall_accuracy"]["mean"] > 0.8


def test_an_unusable_dataframe_names_the_cause(cube):
    frame = gpd.GeoDataFrame({"label": [1, 2, 3.14159]}, geometry=BOXES, crs=GRID["crs"])
    for bad, message in [
        (frame, "holds amounts"),
        (frame.assign(a=1, b=2).drop(columns="label"), "columns a, b. Name .* `field`"),
        (frame[:0], "has no features"),
        (frame[["geometry"]], "no column that could hold a class"),
        (frame[["label"]], "must be a GeoDataFrame"),
        (frame[:2].set_crs(None, allow_override=True), "Name the labels' CRS"),
    ]:
        with pytest.raises(qfl.InputError, match=message):
            qfl.open_labels(bad, like=cube)


def test_burning_in_tiles_is_burning_the_whole(tmp_path):
    random, size = np.random.default_rng(0), (1100, 1200)
    centres = shapely.points(
        np.transpose(GRID["transform"] @ (np.mgrid[:12, :12].reshape(2, -1) * 102.3))
    )
    discs = shapely.buffer(centres, random.uniform(100, 1400, len(centres)))
    ids = random.integers(1, 9, len(discs))
    like = qfl.open_raster(write_tiff(tmp_path / "a.tif", np.ones((*size, 1), "u1"), **GRID))
    found = qfl.open_labels(write_shapes(tmp_path / "a.gpkg", discs, label=ids), like=like)
    pairs = zip(discs, ids, strict=True)
    expected = rasterio.features.rasterize(pairs, size, -1, transform=GRID["transform"], dtype="i4")
    np.testing.assert_array_equal(as_plane(found), expected)


@pytest.mark.parametrize("order", [1, -1])
def test_disputed_pixels_and_empty_features_are_left_out_and_counted(cube, tmp_path, order):
    shapes = [*BOXES, ground_box(5, 5, 7, 17), None, shapely.Polygon(), BOXES[0], BOXES[1]]
    classes = [1, 2, 3, 1, 2, 2, None, 2]
    path = write_shapes(tmp_path / "a.gpkg", shapes[::order], label=classes[::order])
    labels = qfl.open_labels(path, like=cube)
    assert as_plane(labels)[5, [7, 8, 14, 15, 16, 17]].tolist() == [1, 1, 1, -1, -1, 2]
    assert read_training_set([(cube, labels)], 0).left_out == {
        "pixel(s) that two classes claim": 4,
        "feature(s) without a geometry": 2,
        "feature(s) without a class": 1,
    }


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_labels_with_no_crs_or_elsewhere_name_both_extents(cube, tmp_path):
    gpd.GeoDataFrame({"label": [1, 2, 3]}, geometry=BOXES).to_file(tmp_path / "a.shp")
    both = r"covers \(500030, .*, but .*cube.tif covers \(500000, .*`crs` of `open_labels`"
    for options in {}, {"crs": 32634}:
        with pytest.raises(qfl.InputError, match=both):
            qfl.open_labels(tmp_path / "a.shp", like=cube, **options)
    assert qfl.open_labels(tmp_path / "a.shp", like=cube, crs="EPSG:32633")[5, 20] == 2


def test_a_class_with_no_pixel_is_named(cube, tmp_path):
    path = write_shapes(tmp_path / "a.gpkg", [*BOXES[:2], ground_box(90, 0, 99, 9)], label=NAMES)
    with pytest.raises(qfl.InputError, match=r"Class Urban in .*a.gpkg has no pixel"):
        small_recipe().fit(cube, path)


def test_a_file_of_several_layers_lists_them(cube, tmp_path):
    for layer in "train", "test":
        frame = gpd.GeoDataFrame({"label": [1, 2, len(layer)]}, geometry=BOXES, crs=GRID["crs"])
        frame.to_file(tmp_path / "a.gpkg", layer=layer)
    with pytest.raises(qfl.InputError, match=r"layers train, test. Name one with `layer`"):
        qfl.open_labels(tmp_path / "a.gpkg", like=cube)
    assert qfl.open_labels(tmp_path / "a.gpkg", like=cube, layer="test").max() == 4


@pytest.mark.parametrize(
    "text",
    [
        "x,y,class\n500075.5,3999955,a\n500015,3999985,b\n",
        "\ufeffX;Y;Class;\r\n\r\n500075,5;3999955; a ;\r\n;;;\r\n500015;3999985;b;\r\n",
        "Field trip\n\nrow\tcol\tcrop\n1\t2\ta\n0\t0\tb\n",
        "id,Latitude,Longitude,label\n1,36.14431,15.00084,a\n2,36.14458,15.00017,b\n",
        "WKT,class\nPOINT (500075 3999955),a\nPOINT (500015 3999985),b\n",
    ],
)
def test_tables_of_coordinates(cube, tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    labels = qfl.open_labels(tmp_path / "a.csv", like=cube)
    assert np.argwhere(as_plane(labels) > 0).tolist() == [[0, 0], [1, 2]]
    assert (labels.class_names, int(labels[1, 2])) == ({1: "a", 2: "b"}, 1)


def test_a_row_whose_coordinates_are_na_is_left_out_and_counted(cube, tmp_path):
    (tmp_path / "a.csv").write_text("row,col,class\n1,2,a\nNA,NA,a\n0,0,b\n")
    labels = qfl.open_labels(tmp_path / "a.csv", like=cube)
    assert read_training_set([(cube, labels)], 0).left_out == {"feature(s) without a geometry": 1}


def test_a_label_raster_on_another_grid_is_reprojected(cube, tmp_path):
    finer = GRID | {"transform": GRID["transform"] @ Affine.translation(3, 2) @ Affine.scale(1 / 3)}
    part = LABELS[2:, 3:].repeat(3, 0).repeat(3, 1)
    path = write_tiff(tmp_path / "fine.tif", part[..., None], **finer)
    expected = np.pad(
        np.where(LABELS, LABELS.astype(int), -1)[2:, 3:], [(2, 0), (3, 0)], constant_values=-1
    )
    np.testing.assert_array_equal(as_plane(qfl.open_labels(path, like=cube)), expected)
    geographic = qfl.open_raster(path).compute().rio.reproject(4326, nodata=0)
    np.testing.assert_array_equal(as_plane(qfl.open_labels(geographic, like=cube)), expected)
    with pytest.raises(qfl.InputError, match=r"fine.tif covers .* but .*cube.tif covers"):
        qfl.open_labels(path, like=cube, crs=32634)


def test_scenes_with_their_own_text_classes_share_one_legend(cube, tmp_path):
    first = write_shapes(tmp_path / "a.gpkg", BOXES[:2], label=["wheat", "water"])
    second = write_shapes(tmp_path / "b.gpkg", BOXES[1:], label=["Water ", "bare"])
    model = small_recipe().fit([cube, cube], [first, second])
    found = [model.class_names_[int(model.predict(cube)[5, x])].lower() for x in (5, 20, 30)]
    assert (found, len(model.classes_)) == (["wheat", "water", "bare"], 3)
    with pytest.raises(qfl.InputError, match=r"holds float64 up to 0.3.*cube.tif holds int16"):
        small_recipe().fit([cube, cube / 10_000], [first, second])


def test_real_polygons_and_points(real_data):
    folder = real_data / "historical-map"
    cube = qfl.open_raster(folder / "map_compress.tif")
    points = qfl.open_labels(folder / "train_centroid.gpkg", like=cube, field="Type")
    polygons = qfl.open_labels(folder / "train.gpkg", like=cube)
    assert "Forest" in points.class_names.values()
    assert (as_plane(points) > 0).sum() == len(gpd.read_file(folder / "train.gpkg"))
    assert np.unique(as_plane(polygons)).tolist() == [-1, 1, 2, 3, 4, 5]


def test_classes_as_typed():
    assert typed_classes(["1", "2.0", "", 3.0, np.nan]).tolist() == [1, 2, "", 3, ""]
    found = typed_classes(["Forest", "forest \0", "Forest", "Ap", "AP", "NA", "1.10"])
    assert found.tolist() == ["Forest"] * 3 + ["Ap", "AP", "NA", "1.10"]


FILES = np.array(["d/a/one.tif", "d/a/two.tif", "d/b/one.tif", "d/b/é 3.TIF"], object)


@pytest.mark.parametrize(
    "text",
    [
        "file,class\na/one.tif,x\nb/one.tif,y\né 3.TIF,y\n",
        "\ufeffFile Name;Label\r\n\r\nA\\ONE.tif; x\r\nd/b/one;y\r\n;\r\né 3.tif;y\r\ntwo.tif;\r\n",
        "sep=;\nkind;path\nx;C:\\old\\a\\one.tif\ny;/old/b/one.tif\ny;/é 3.TIF\n",
    ],
)
def test_a_table_of_file_and_class_as_a_spreadsheet_saves_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert labels_from_table(tmp_path / "a.csv", FILES).tolist() == ["x", "", "y", "y"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,class\none.tif,x\n", "could be d/a/one.tif, d/b/one.tif"),
        (b"file,class\nsix.tif,x\n", "not among the images: six.tif"),
        (b"file,class\ntwo.tif,x\ntwo.tif,y\n", "two classes, x and y"),
        (b"file,class\ntwo.tif,for\xeat\n", "not UTF-8"),
        (b"two.tif,x\n", "needs a header row"),
        (b"file,class\ntwo.tif,x,y\n", "not a table"),
    ],
)
def test_an_unclear_table_names_the_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(qfl.InputError, match=message):
        labels_from_table(tmp_path / "a.csv", FILES)


def test_a_point_on_an_edge_is_in_the_pixel_after_it(cube, tmp_path):
    points = shapely.points([GRID["transform"] @ at for at in ((0, 0), (4, 10))])
    labels = qfl.open_labels(write_shapes(tmp_path / "a.gpkg", points, label=["1", "2"]), like=cube)
    assert np.argwhere(as_plane(labels) > 0).tolist() == [[0, 0], [10, 4]]


def test_shared_labels_need_not_reach_every_scene(cube, tmp_path):
    path = write_shapes(tmp_path / "a.gpkg", BOXES, label=["1", "#N/A", "3"])
    far = cube.assign_coords(x=cube.x + 9000)
    assert small_recipe().fit([far, cube], path).classes_.tolist() == [1, 3]
    with pytest.raises(qfl.InputError, match=r"a.gpkg covers"):
        small_recipe().fit([far, far], path)

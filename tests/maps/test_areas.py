import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from affine import Affine

import qfl_dask as qfl
from tests.maps.support import in_tiles_of, speckled, write_classes
from tests.support import GRID, ground_box, write_shapes, write_tiff

PIXEL = 0.09  # hectares
NAMES = {1: "water", 2: "=wood"}
HALVES = np.repeat([[1, 2]], 5, axis=1).repeat(8, axis=0)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hectares(table, *keys):
    return table.set_index(list(keys))["hectares"].to_dict()


@pytest.mark.parametrize("side", [9, 1024])
def test_hectares_are_the_pixels_of_each_class_for_any_tiles(tmp_path, side):
    classes = speckled(5, 400, 400)[: 400 if side > 9 else 30]
    with in_tiles_of(side):
        table = qfl.areas(write_classes(tmp_path / "a.tif", classes))
    expected = pd.Series(classes[classes != 0]).value_counts() * PIXEL
    assert hectares(table, "class") == pytest.approx(expected.to_dict())


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:3857", Affine(1000, 0, 1e6, 0, -1000, 8.4e6)),
        ("EPSG:3857", Affine(0.1, 0, 0, 0, -0.1, 0)),
        ("EPSG:4326", Affine(0.01, 0, 179.9, 0, -0.01, -60)),
        ("EPSG:4326", Affine(0.01, 0.004, 10, 0.004, -0.01, 50)),
        ("EPSG:4807", Affine(0.01, 0, 0, 0, -0.01, 55)),  # in grads
        ("EPSG:2264", Affine(100, 0, 2e6, 0, -100, 7e5)),  # in feet
        ("EPSG:3413", Affine(1000, 0, -10_300, 0, -1000, 15_200)),  # over the pole
    ],
)
def test_areas_are_on_the_ground_in_any_crs(tmp_path, crs, transform):
    classes = np.arange(300).repeat(20).reshape(300, 20) // 100 + 1
    with in_tiles_of(128):
        table = qfl.areas(write_classes(tmp_path / "a.tif", classes, crs=crs, transform=transform))
    boxes = gpd.GeoSeries([shapely.box(0, y, 20, y + 100) for y in (0, 100, 200)], crs=crs)
    outlines = boxes.segmentize(0.1).affine_transform(transform.to_shapely()).to_crs(4326)
    expected = [abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(x)[0]) for x in outlines]
    assert (table["hectares"] * 10_000).tolist() == pytest.approx(expected, 3e-4)


def test_zones_in_another_crs_may_overlap_and_the_rest_is_told(tmp_path, qfl_command):
    write_classes(tmp_path / "map.tif", HALVES, NAMES)
    boxes = [(0, 0, 2, 7), (1, 0, 4, 2), (3, 1, 5, 2), (90, 90, 99, 99)]
    zones = [ground_box(*box) for box in boxes]
    write_shapes(tmp_path / "zones.gpkg", zones, 4326, size=[1.5] * 4, name=list("abbc"))
    with in_tiles_of(3):
        printed = qfl_command("areas map.tif --zones zones.gpkg -o areas.csv").out
    expected = {("a", "water"): 10 * PIXEL, ("a", "'=wood"): 4 * PIXEL, ("b", "water"): 7 * PIXEL}
    assert hectares(pd.read_csv("areas.csv"), "zone", "class") == pytest.approx(expected)
    assert f"{(80 - 19) * PIXEL:.2f} ha in no zone" in printed
    assert "has its centre in 1 zone: c." in printed


def test_a_zone_as_large_as_the_world_holds_the_whole_map(tmp_path):
    world = gpd.GeoDataFrame(geometry=[shapely.box(-180, -90, 180, 90)], crs=4326)
    table = qfl.areas(write_classes(tmp_path / "map.tif", HALVES), zones=world)
    assert table[["zone", "class", "pixels"]].to_numpy().tolist() == [[1, 1, 40], [1, 2, 40]]


def test_a_zone_whose_outline_crosses_itself_keeps_both_parts(tmp_path):
    corners = [GRID["transform"] @ at for at in [(0, 0), (10, 8), (10, 0), (0, 8)]]
    zones = gpd.GeoDataFrame(geometry=[shapely.Polygon(corners)], crs=GRID["crs"]).to_crs(4326)
    table = qfl.areas(write_classes(tmp_path / "map.tif", HALVES), zones=zones)
    assert table["pixels"].tolist() == [20, 20]


@pytest.mark.parametrize("is_finer_first", [False, True])
def test_change_is_counted_on_the_finer_of_two_grids(tmp_path, is_finer_first):
    fine = np.full((24, 27), 7)  # it lacks the last column of the other
    fine[:, :4] = 5
    maps = [
        write_classes(tmp_path / "a.tif", HALVES),
        write_classes(tmp_path / "b.tif", fine, transform=GRID["transform"] @ Affine.scale(1 / 3)),
    ]
    new, old = maps[::-1] if is_finer_first else maps
    table = qfl.areas(new, against=old)
    keys = ("from_class", "class") if is_finer_first else ("class", "from_class")
    assert hectares(table, *keys) == pytest.approx({(1, 5): 0.96, (1, 7): 2.64, (2, 7): 2.88})
    [note] = table.attrs["notes"]
    assert f"0.72 ha of {maps[0]}" in note


def test_a_folder_gives_each_map_and_passes_over_their_other_layers(tmp_path):
    write_classes(tmp_path / "maps/a.tif", HALVES)
    write_tiff(tmp_path / "maps/a.confidence.tif", np.full((8, 10, 1), 0.5, "f4"), **GRID)
    write_classes(tmp_path / "maps/b.tif", np.ones((8, 10)))
    table = qfl.areas("maps")
    assert [x[-5:] for x in table["map"]] == ["a.tif", "a.tif", "b.tif"]
    assert table["pixels"].tolist() == [40, 40, 80]


def test_what_has_no_hectares_is_refused_with_its_cause(tmp_path):
    write_classes(tmp_path / "map.tif", HALVES)
    write_classes(tmp_path / "far.tif", HALVES, transform=Affine(30, 0, 4e5, 0, -30, 0))
    write_tiff(tmp_path / "bare.tif", np.ones((3, 3, 1), "u1"))
    write_tiff(tmp_path / "shares.tif", np.full((3, 3, 1), 0.5, "f4"), **GRID)
    write_shapes(tmp_path / "far.gpkg", [ground_box(50, 50, 60, 60)], name=["a"])
    write_shapes(tmp_path / "points.gpkg", [ground_box(0, 0, 1, 1).centroid], name=["a"])
    for name, options, message in [
        ("bare.tif", {}, "has no CRS"),
        ("shares.tif", {}, "does not hold class numbers"),
        ("map.tif", {"against": "far.tif"}, "far.tif covers"),
        ("map.tif", {"zones": "far.gpkg"}, "far.gpkg has no zone on"),
        ("map.tif", {"zones": "far.gpkg", "zone_field": "id"}, "columns name, and no id"),
        ("map.tif", {"zones": "points.gpkg"}, "zones are polygons"),
        ("map.tif", {"path": "areas.xlsx"}, "must end in .csv"),
    ]:
        with pytest.raises(qfl.InputError, match=message):
            qfl.areas(name, **options)


def test_a_class_of_one_pixel_in_a_large_tile_is_counted(tmp_path):
    classes = np.repeat([0, 1, 2], 100)[None].repeat(300, 0)
    classes[7, 150] = 255
    table = qfl.areas(write_classes(tmp_path / "a.tif", classes))
    assert table[["code", "pixels"]].to_numpy().tolist() == [[1, 29_999], [2, 30_000], [255, 1]]

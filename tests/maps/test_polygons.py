import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
import xarray as xr
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.features import shapes

import qfl_dask as qfl
from qfl_dask.jobs.scratch import Scratch
from qfl_dask.maps import polygons as outlining
from qfl_dask.maps import writing
from qfl_dask.maps.class_maps import ClassMap
from qfl_dask.maps.polygons import Polygons, polygons_of
from tests.maps.support import in_tiles_of, speckled, write_classes
from tests.support import GRID


def described(polygons, classes):
    return sorted(zip(shapely.to_wkt(shapely.normalize(polygons)), classes, strict=True))


def gdals(classes, **options):
    found = shapes(classes, classes != 0, **options)
    return described(*zip(*((shapely.geometry.shape(x), value) for x, value in found), strict=True))


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(7, 45), st.integers(10, 40))
def test_polygons_equal_gdals_for_any_tiles_and_chunks(seed, side, chunk):
    classes = speckled(seed)
    mapped = xr.DataArray(classes, dims=("y", "x"), attrs={"nodata": 0}).chunk(chunk)
    with in_tiles_of(side), Scratch.temporary() as scratch:
        found = Polygons.joined(polygons_of(ClassMap.of(mapped), scratch))
    polygons = shapely.from_wkb(found.wkb)
    assert shapely.is_valid(polygons).all()
    assert described(polygons, found.classes) == gdals(classes)
    np.testing.assert_array_equal(found.areas, shapely.area(polygons))


def test_only_a_polygon_of_too_many_corners_is_cut_along_the_tiles(monkeypatch, caplog):
    monkeypatch.setattr(outlining, "MOST_CORNERS", 100)
    monkeypatch.setattr(outlining, "_CORNERS_AT_A_TIME", 10)
    classes = np.ones((20, 30), "u1")
    classes[1::3, 1::3], classes[17:] = 2, 3
    with in_tiles_of(16), Scratch.temporary() as scratch:
        found = Polygons.joined(polygons_of(ClassMap.of(classes), scratch))
    polygons = shapely.from_wkb(found.wkb)
    assert shapely.is_valid(polygons).all()
    assert found.areas[found.classes == 3].tolist() == [90]
    pieces = polygons[found.classes == 1]
    assert (shapely.bounds(pieces) @ [-1, 0, 1, 0]).max() == 16
    assert described([shapely.simplify(shapely.union_all(pieces), 0)], [1]) == gdals(
        classes * (classes == 1)
    )
    assert "1 polygon would have over 100 vertices" in caplog.text


def test_a_geopackage_has_class_name_and_area_in_the_maps_place(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_BYTES_AT_A_TIME", 2000)
    classes, names = speckled(3).clip(max=2), {1: "water", 2: "forêt <&>"}
    mapped = qfl.open_raster(write_classes(tmp_path / "map.tif", classes, names))[0]
    with in_tiles_of(16):
        qfl.write_map(mapped, tmp_path / "my [1]!.gpkg")
    found = gpd.read_file((tmp_path / "my [1]!.gpkg").rename(tmp_path / "a.gpkg"), layer=0)
    assert found.crs == GRID["crs"]
    assert described(found.geometry, found["class"]) == gdals(classes, transform=GRID["transform"])
    assert found["name"].tolist() == found["class"].map(names).tolist()
    np.testing.assert_allclose(found["area"], found.geometry.area)
    np.testing.assert_allclose(found["hectares"], found.geometry.area / 10_000)
    assert found.exterior.is_ccw.all()


def test_a_polygon_in_degrees_has_its_area_on_the_ground(tmp_path):
    grid = {"crs": "EPSG:4326", "transform": Affine(0.1, 0, 10, 0, -0.1, 70)}
    classes = np.arange(40).repeat(9).reshape(40, 9) // 25 + 1
    with in_tiles_of(16):
        qfl.write_map(
            qfl.open_raster(write_classes(tmp_path / "a.tif", classes, **grid))[0],
            tmp_path / "a.gpkg",
        )
    found, ellipsoid = gpd.read_file(tmp_path / "a.gpkg", layer=0), pyproj.Geod(ellps="WGS84")
    expected = [ellipsoid.geometry_area_perimeter(x)[0] for x in found.segmentize(0.01)]
    assert found["area"].tolist() == pytest.approx(expected, 1e-5)
    assert len(found) == 2


def test_a_map_of_nodata_gives_an_empty_layer(tmp_path):
    mapped = qfl.open_raster(write_classes(tmp_path / "a.tif", np.zeros((4, 4))))[0]
    qfl.write_map(mapped, tmp_path / "a.gpkg")
    assert len(gpd.read_file(tmp_path / "a.gpkg", layer=0)) == 0

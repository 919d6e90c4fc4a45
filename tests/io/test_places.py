"""A cube lies where its source says, and the right way up."""

import json

import h5netcdf
import numpy as np
import pandas as pd
import pyproj
import pystac
import pytest
import rasterio
import rioxarray
import xarray as xr
from PIL import Image, ImageOps
from rasterio import Affine

import qfl_dask as qfl
from qfl_dask.io.rasters.grids import Grid
from tests.io.test_formats import CUBE, PLANES, assert_placed, stac_item
from tests.support import GRID, write_tiff

ON_THE_GRID = Affine(30, 0, 500_010, 0, -30, 3_999_990)  # whole pixels, to which stackstac snaps


@pytest.fixture
def item(tmp_path):
    document = json.loads(stac_item(tmp_path).read_text())
    for band, (name, asset) in enumerate(document["assets"].items()):
        path = write_tiff(
            tmp_path / f"{name}.tif", CUBE[..., [band]], **GRID | {"transform": ON_THE_GRID}
        )
        asset |= {"href": str(path), "proj:transform": ON_THE_GRID[:6]}
    return document


@pytest.mark.parametrize("coordinates", ["topleft", "center"])
def test_a_stackstac_array_lies_where_its_files_do(item, tmp_path, monkeypatch, coordinates):
    import stackstac

    to_datetime = pd.to_datetime  # stackstac passes it an argument that pandas 3 has dropped
    monkeypatch.setattr(pd, "to_datetime", lambda times, **_: to_datetime(times))

    stack = stackstac.stack(
        [item], ["red", "nir"], xy_coords=coordinates, rescale=False, fill_value=np.float64("nan")
    )
    for source in stack, stack.median("time").drop_attrs(), stack[0].rio.write_crs(GRID["crs"]):
        cube = qfl.open_raster(qfl.open_raster(source))
        np.testing.assert_array_equal(cube, PLANES[:2])
        assert (cube.rio.crs, cube.rio.transform()) == (GRID["crs"], ON_THE_GRID)
    part = qfl.open_raster(stack[..., 3::3, 6::3])
    assert Grid.of(part).transform @ (0.5, 0.5) == ON_THE_GRID @ (6.5, 3.5)
    for name in "map.tif", "map.zarr":
        qfl.write_map(stack[0, 0].astype("i2"), tmp_path / name)
        assert qfl.open_raster(tmp_path / name).rio.transform() == ON_THE_GRID


def test_odc_and_rioxarray_objects_lie_where_their_files_do(item, tmp_path):
    import odc.stac

    loaded = odc.stac.load([pystac.Item.from_dict(item)], ["red", "nir"], chunks={})
    red = rioxarray.open_rasterio(tmp_path / "red.tif")
    for source in loaded, loaded.to_dataarray("band"), red:
        cube = qfl.open_raster(source)
        np.testing.assert_array_equal(cube[0], PLANES[0])
        assert (cube.rio.crs, cube.rio.transform()) == (GRID["crs"], ON_THE_GRID)
    pooled = qfl.open_raster(red.coarsen(x=2, y=2).mean())
    assert Grid.of(pooled).transform == ON_THE_GRID @ Affine.scale(2)


def test_rioxarrays_band_names_follow_their_bands(tmp_path):
    with rasterio.open(write_tiff(tmp_path / "a.tif", CUBE, **GRID), "r+") as file:
        file.descriptions = "blue", "green", "red", "nir"
    cube = qfl.open_raster(rioxarray.open_rasterio(tmp_path / "a.tif")[[3, 0]])
    assert cube.band_name.values.tolist() == ["nir", "blue"]


@pytest.mark.parametrize("mapping", ["crs", "/crs"])
def test_a_netcdf_group_takes_its_place_from_the_groups_above(tmp_path, mapping):
    with h5netcdf.File(tmp_path / "a.nc", "w") as file:
        file.dimensions = {"northing": 20, "easting": 30}
        file.create_variable("easting", ("easting",), data=500_015 + 30.0 * np.arange(30))
        file.create_variable("northing", ("northing",), data=3_999_985 - 30.0 * np.arange(20))
        file.create_variable("crs", (), "i4").attrs["crs_wkt"] = rasterio.CRS.from_epsg(32633).wkt
        group = file.create_group("science").create_group("bands")
        group.dimensions = {"band": 4}
        stored = group.create_variable("a", ("band", "northing", "easting"), data=PLANES)
        stored.attrs["grid_mapping"] = mapping
    np.testing.assert_array_equal(cube := qfl.open_raster(tmp_path / "a.nc"), PLANES)
    assert_placed(cube)


def in_degrees(path, plane, west, north, step, **profile):
    place = Affine(step, 0, west, 0, -step, north)
    return write_tiff(path, plane[..., None], crs="EPSG:4326", transform=place, **profile)


@pytest.mark.parametrize(("ours", "theirs"), [(0, -180), (-180, 0)])
def test_labels_may_count_longitude_another_way(tmp_path, ours, theirs):
    classes = np.arange(1, 37, dtype="u1")[None].repeat(6, 0)
    cube = in_degrees(tmp_path / "a.tif", classes, ours, 30, 10)
    labels = in_degrees(tmp_path / "b.tif", classes, theirs, 30, 10, nodata=0)
    np.testing.assert_array_equal(qfl.open_labels(labels, like=cube), np.roll(classes, 18, 1))


def test_bounds_may_count_longitude_another_way(tmp_path):
    path = in_degrees(tmp_path / "a.tif", PLANES[0], 260, 40, 1)
    found = qfl.open_raster(path, bounds=(-98, 30, -95, 40))
    np.testing.assert_array_equal(found[0], PLANES[0, :10, 2:5])


@pytest.mark.parametrize("west", [-180, 0])
def test_a_raster_across_the_antimeridian_meets_both_sides(tmp_path, west):
    x, y = pyproj.Transformer.from_crs(4326, 32701, always_xy=True).transform(180, -0.5)
    place = Affine(100, 0, x - 1500, 0, -100, y + 1000)
    cube = write_tiff(tmp_path / "a.tif", CUBE, crs="EPSG:32701", transform=place)
    is_east = (west + np.arange(360)) % 360 >= 180
    classes = np.tile(1 + is_east, (4, 1)).astype("u1")
    labels = in_degrees(tmp_path / "b.tif", classes, west, 2, 1, nodata=0)
    expected = np.tile(1 + (np.arange(30) >= 15), (20, 1))
    np.testing.assert_array_equal(qfl.open_labels(labels, like=cube), expected)


def test_longitudes_may_jump_at_the_antimeridian():
    places = {"lat": 9.0 - np.arange(20), "lon": (np.arange(170.5, 200) + 180) % 360 - 180}
    cube = qfl.open_raster(xr.DataArray(PLANES, places, ("band", "lat", "lon")))
    assert Grid.of(cube).bounds()[::2] == (170, 200)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_the_way_up_that_viewers_show(tmp_path, monkeypatch, orientation):
    monkeypatch.setattr("qfl_dask.io.rasters.array_files.chunk_shape", lambda *_: (3, 16, 16))
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray((CUBE[..., :3] // 20).astype("u1")).save(
        tmp_path / "a.jpg", exif=exif, subsampling=0
    )
    expected = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg"))).transpose(2, 0, 1)
    np.testing.assert_allclose(qfl.open_raster(tmp_path / "a.jpg").astype(int), expected, atol=3)


@pytest.mark.parametrize(
    ("shape", "bands"),
    [((4, 300, 200), 4), ((103, 610, 340), 103), ((300, 200, 4), 4), ((83, 86, 204), 204)],
)
def test_an_array_in_memory_may_have_its_bands_first_or_last(shape, bands):
    assert len(qfl.open_raster(np.broadcast_to(1, shape))) == bands


def test_the_undated_steps_of_a_netcdf_are_bands_or_the_way_on_is_named(tmp_path):
    series = xr.DataArray([PLANES, PLANES + 1], {"band": list("abcd")}, ("time", "band", "y", "x"))
    series.to_dataset("band").to_netcdf(tmp_path / "a.nc")
    cube = qfl.open_raster(tmp_path / "a.nc")
    assert cube.band_name.values.tolist()[:3] == ["a_1", "a_2", "b_1"]
    np.testing.assert_array_equal(cube[1::2], PLANES + 1)
    series.to_netcdf(tmp_path / "b.nc")
    with pytest.raises(qfl.InputError, match="no dates along its dimension time"):
        qfl.open_raster(tmp_path / "b.nc")
    np.testing.assert_array_equal(qfl.open_raster(series.isel(time=0)), PLANES)

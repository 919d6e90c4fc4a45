"""Alpha, declared values, fill borders and masks all end as nodata, and nothing else does."""

import dask
import dask.array as da
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from rasterio.enums import ColorInterp
from scipy import ndimage

import qfl_dask as qfl
from qfl_dask.io.rasters import fill_borders
from qfl_dask.io.rasters.opening import open_stored
from qfl_dask.io.rasters.spectra import band_sources
from tests.support import GRID, fields, refuse_to_compute, small_recipe, write_tiff

CUBE, TRUTH, LABELS = fields(40, 50, 4)
PLANES = np.moveaxis(CUBE, 2, 0)
ROWS, COLUMNS = np.indices(TRUTH.shape)
WEDGE = ROWS + COLUMNS < 12


def with_fill(fill, dtype="u2"):
    """A cube with a wedge of fill, and two real places that are as dark or as bright."""
    cube = (CUBE // 40 + 1 if dtype == "u1" else CUBE).astype(dtype)
    cube[WEDGE] = cube[20:24, 20:30] = fill
    cube[-1, :, 0] = fill
    return cube


@pytest.mark.parametrize(
    ("count", "dtype", "opaque", "nodata"),
    [(4, "u2", 65535, None), (3, "f4", 1, None), (3, "u1", 255, 7), (2, "i2", 255, 7)],
)
def test_alpha_counts_with_any_bands_and_beside_a_nodata_value(
    tmp_path, count, dtype, opaque, nodata
):
    pixels = np.dstack([CUBE[..., :count] // 40 + 10, opaque * ~WEDGE]).astype(dtype)
    pixels[30, 30, 0] = 7
    path = write_tiff(tmp_path / "a.tif", pixels, nodata=nodata, **GRID)
    with rasterio.open(path, "r+") as file:
        file.colorinterp = [*file.colorinterp[:-1], ColorInterp.alpha]
    planes = np.moveaxis(pixels[..., :-1], 2, 0)
    expected = np.where(WEDGE | (planes == nodata), np.nan, planes)
    np.testing.assert_array_equal(qfl.open_raster(path), expected)


@pytest.mark.parametrize(("fill", "dtype"), [(0, "u2"), (255, "u1"), (-9999, "f4")])
def test_a_fill_border_is_nodata_and_the_same_value_inside_is_data(tmp_path, fill, dtype):
    cube = with_fill(fill, dtype)
    files = [write_tiff(tmp_path / f"{i}.tif", cube[..., [i]], **GRID) for i in range(4)]
    bands = {name: (("y", "x"), cube[..., i]) for i, name in enumerate("abcd")}
    xr.Dataset(bands).to_netcdf(tmp_path / "a.nc")
    expected = np.where(WEDGE, np.nan, np.moveaxis(cube, 2, 0))
    whole = write_tiff(tmp_path / "a.tif", cube, **GRID)
    chunked = da.from_array(cube, 7), rioxarray.open_rasterio(whole, chunks={"x": 16})
    datasets = tmp_path / "a.nc", xr.Dataset(bands), xr.Dataset(bands).chunk(9)
    for source in whole, files, cube, *datasets, *chunked:
        with dask.config.set(scheduler=refuse_to_compute):
            opened = qfl.open_raster(source)
        np.testing.assert_array_equal(opened, expected)
    np.testing.assert_array_equal(qfl.open_raster(whole, nodata=np.nan), np.moveaxis(cube, 2, 0))


def test_a_fill_border_gives_the_map_of_a_declared_one(tmp_path):
    bordered = np.where(WEDGE[..., None], 0, CUBE)
    model = small_recipe().fit(qfl.open_raster(CUBE, scale=1e-4), LABELS)
    found = model.predict(write_tiff(tmp_path / "a.tif", bordered))
    np.testing.assert_array_equal(found == found.attrs["nodata"], WEDGE)
    declared = write_tiff(tmp_path / "b.tif", bordered, nodata=0)
    np.testing.assert_array_equal(found, model.predict(declared))


@pytest.mark.parametrize("side", [16, 48, 256])
def test_a_fill_border_of_any_shape_is_the_same_for_any_chunks(monkeypatch, side):
    monkeypatch.setattr(fill_borders, "REACH", 40)
    monkeypatch.setattr(fill_borders, "_MARGINS", (0, 10, 40))
    monkeypatch.setattr("qfl_dask.io.rasters.sources.TILE_SIZE", side)
    blank = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(150, 170)), 4) > 0.02
    blank[:40, :40] = True
    regions, _ = ndimage.label(blank)
    wide = [i for i, x in enumerate(ndimage.find_objects(regions), 1) if max(blank[x].shape) > 40]
    outer = [*regions[0], *regions[-1], *regions[:, 0], *regions[:, -1]]
    expected = blank & np.isin(regions, wide + outer)
    assert (blank & ~expected).any()
    found = qfl.open_raster(np.dstack([~blank * 9] * 3))
    np.testing.assert_array_equal(found[0].isnull(), expected)


def test_in_a_single_band_only_a_collar_is_border_and_a_bay_is_data():
    heights, bay = CUBE[..., 0].astype("f4"), np.hypot(ROWS, COLUMNS - 25) < 9
    assert not qfl.open_raster(np.where(bay, 0, heights)).isnull().any()
    np.testing.assert_array_equal(qfl.open_raster(np.where(WEDGE, 0, heights))[0].isnull(), WEDGE)


def test_class_0_at_the_edge_of_a_map_is_no_border(tmp_path):
    classes = np.where(WEDGE, 0, TRUTH % 5).astype("u1")
    found = qfl.open_raster(write_tiff(tmp_path / "a.tif", classes[..., None]))
    np.testing.assert_array_equal(found[0], classes, strict=True)


@pytest.mark.parametrize("n_files", [1, 2])
def test_arithmetic_cannot_turn_nodata_into_data(tmp_path, n_files):
    cube = np.where(WEDGE[..., None], -9999, CUBE)
    files = [
        write_tiff(tmp_path / f"{i}.tif", cube[..., [i]], nodata=-9999) for i in range(n_files)
    ]
    opened = qfl.open_raster(files)
    expected = np.where(WEDGE, np.nan, PLANES[:n_files])
    np.testing.assert_array_equal(opened * 2 + 1, expected * 2 + 1)
    np.testing.assert_array_equal(open_stored(opened * 2), expected * 2)
    stored = open_stored(opened)
    assert (stored.dtype, stored.attrs["nodata"]) == (CUBE.dtype, -9999)


def test_each_band_knows_its_file(tmp_path):
    files = [
        write_tiff(tmp_path / "a.tif", CUBE[..., :2]),
        write_tiff(tmp_path / "b.tif", CUBE[..., :1]),
    ]
    found = band_sources(qfl.open_raster(files, bands=[3, 2]))
    assert found == [str(files[1]), f"band 2 of {files[0]}"]


def hidden_by(mask, **rule):
    return qfl.open_raster(CUBE, mask=mask, **rule).isnull().all("band")


def test_a_mask_of_several_bands_needs_one_named():
    flags = np.dstack([ROWS < 3, COLUMNS < 5, WEDGE]).astype("u1")
    np.testing.assert_array_equal(hidden_by(flags, mask_band=3, mask_values=[1]), WEDGE)
    either = hidden_by(flags, mask_band=[1, 2], mask_bits=[0])
    np.testing.assert_array_equal(either, (ROWS < 3) | (COLUMNS < 5))
    with pytest.raises(qfl.InputError, match=r"has 3 bands\. .* `mask_band=1`"):
        hidden_by(flags, mask_values=[1])


@pytest.mark.parametrize("values", [[], [0], [1]])
def test_planets_udm2_hides_what_is_not_clear(tmp_path, values):
    flags = np.zeros((*WEDGE.shape, 8), "u1")
    flags[..., 0], flags[..., 5], flags[..., 6] = ~WEDGE, WEDGE, 90
    mask = write_tiff(tmp_path / "20230501_101010_24a1_3B_udm2_clip.tif", flags)
    np.testing.assert_array_equal(hidden_by(mask, mask_values=values), WEDGE)


def test_emits_mask_hides_cloud_and_not_water(tmp_path):
    flags = np.zeros((*WEDGE.shape, 8), "f4")
    flags[..., 0], flags[..., 2], flags[..., 5:7] = WEDGE, ROWS > 30, 0.2
    flags[..., 7] = WEDGE | (ROWS > 30)
    swath, mapped = ("downtrack", "crosstrack"), ("ortho_y", "ortho_x")
    arrays = {"mask": ((*swath, "bands"), flags), "band_mask": ((*swath, "packed"), CUBE)}
    place = {
        "geotransform": GRID["transform"].to_gdal(),
        "spatial_ref": rasterio.CRS.from_epsg(32633).wkt,
    }
    lookup = xr.Dataset({"glt_y": (mapped, ROWS + 1), "glt_x": (mapped, COLUMNS + 1)})
    tree = xr.DataTree.from_dict({"/": xr.Dataset(arrays, attrs=place), "location": lookup})
    tree.to_netcdf(mask := tmp_path / "mask.nc")
    np.testing.assert_array_equal(hidden_by(mask), WEDGE)
    np.testing.assert_array_equal(
        hidden_by(mask, mask_band="Water flag", mask_values=[1]), ROWS > 30
    )


@pytest.mark.parametrize("naming", [{"mask_band": 3}, {"mask": "3"}])
def test_a_band_of_the_raster_itself_can_be_its_mask(tmp_path, naming):
    pixels = np.dstack([CUBE[..., :2], 90 * WEDGE]).astype("i2")
    files = [write_tiff(tmp_path / f"{i}.tif", pixels[..., [i]], **GRID) for i in range(3)]
    whole, rule = write_tiff(tmp_path / "a.tif", pixels, **GRID), naming | {"mask_values": [90]}
    expected = np.where(WEDGE, np.nan, PLANES[:2])
    for source in whole, files:
        np.testing.assert_array_equal(qfl.open_raster(source, **rule), expected)
    series = qfl.open_rasters([whole] * 2, dates=["2021-01-01", "2021-02-01"], **rule).only()
    np.testing.assert_array_equal(series, [expected] * 2)


def test_a_mask_that_names_nothing_is_refused(tmp_path):
    files = [write_tiff(tmp_path / f"B0{i}.tif", CUBE[..., [i]], **GRID) for i in (2, 3)]
    with pytest.raises(qfl.InputError, match=r"has no band SCL\. Its bands are B02, B03"):
        qfl.open_raster(files, mask="SCL", mask_values=[9])

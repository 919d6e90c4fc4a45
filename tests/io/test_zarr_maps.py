import json
import re
import warnings

import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401 (adds `rio`)
import xarray as xr

import qfl_dask as qfl
from qfl_dask.io.outputs.gdal_zarr import flag_meanings
from tests.support import GRID

NAMES = {0: "Trees (broadleaf, wet)", 1: "Forêt/bare", 2: "Forêt bare", 3: "森林"}


def a_map(values, **attrs):
    pixels = np.resize(np.array(values, "uint8"), (280, 300))
    classes = xr.DataArray(pixels, dims=("y", "x"), attrs=attrs)
    x, y = 500_015 + 30 * np.arange(300.0), 3_999_985 - 30 * np.arange(280.0)
    return classes.assign_coords(x=x, y=y).rio.write_crs(GRID["crs"])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_gdal_sees_class_0_and_the_place(tmp_path, zarr_format):
    classes = a_map([0, 1, 2, 3, 255], nodata=255, class_names=NAMES)
    qfl.write_map(classes, tmp_path / "m.zarr", zarr_format=zarr_format)
    with rasterio.open(tmp_path / "m.zarr") as seen:
        assert (seen.nodata, seen.crs, seen.transform) == (255, GRID["crs"], GRID["transform"])
        np.testing.assert_array_equal(seen.read(1), classes)


def test_xarray_opens_a_map_without_a_warning_and_names_survive(tmp_path):
    classes = a_map([0, 1, 2, 3, 255], nodata=255, class_names=NAMES)
    qfl.write_map(classes, tmp_path / "m.zarr")
    with warnings.catch_warnings(action="error"):
        seen = xr.open_zarr(tmp_path / "m.zarr")["map"]
    np.testing.assert_array_equal(seen, classes)
    assert seen.flag_meanings == "Trees_broadleaf_wet Foret_bare@1 Foret_bare@2 class_3"
    assert seen.class_names == {str(number): name for number, name in NAMES.items()}
    assert json.loads((tmp_path / "m.zarr/map/zarr.json").read_text())["fill_value"] == 255


def test_a_map_without_nodata_hides_no_value(tmp_path):
    qfl.write_map(a_map([0, 254, 255]), tmp_path / "m.zarr")
    assert json.loads((tmp_path / "m.zarr/map/zarr.json").read_text())["fill_value"] == 253
    with rasterio.open(tmp_path / "m.zarr") as seen:
        assert seen.read_masks(1).all()


def test_flag_meanings_has_one_allowed_word_for_each_class():
    words = flag_meanings([-1, 4, 5], {4: " \n", 5: "a\tb;c"})
    assert re.fullmatch(r"[\w.+@ -]+", words, re.ASCII)
    assert words.split() == ["-1", "class_4", "a_b_c"]


@pytest.mark.parametrize("harm", ["flipped", "cut", "removed"])
def test_a_harmed_chunk_is_an_error(tmp_path, harm):
    values = np.random.default_rng(0).integers(0, 200, 5000)
    qfl.write_map(a_map(values, nodata=255), tmp_path / "m.zarr")
    content = bytearray((chunk := tmp_path / "m.zarr/map/0.0").read_bytes())
    content[100] ^= 1
    chunk.write_bytes(content[:90] if harm == "cut" else content)
    if harm == "removed":
        chunk.unlink()
    with pytest.raises(qfl.InputError, match="is damaged"):
        qfl.open_raster(tmp_path / "m.zarr").compute()

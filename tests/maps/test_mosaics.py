import numpy as np
import pytest
from affine import Affine

import qfl_dask as qfl
from tests.support import GRID, fields, write_tiff

CUBE = fields(45, 50, 4)[0]


def write_tile(path, top, left, bottom, right, cube=CUBE, **profile):
    place = GRID | {"transform": GRID["transform"] @ Affine.translation(left, top)}
    return write_tiff(path, cube[top:bottom, left:right], **place | profile)


def test_tiles_in_any_order_are_the_raster_that_they_were_cut_from(tmp_path):
    cube = np.random.default_rng(0).integers(0, 999, (700, 300, 20)).astype("i2")
    boxes = (270, 100, 700, 300), (0, 0, 280, 300), (270, 0, 700, 100)
    mosaic = qfl.open_mosaic([write_tile(tmp_path / f"{x[1]}{x[0]}.tif", *x, cube) for x in boxes])
    assert mosaic.dtype == np.int16
    assert mosaic.rio.transform() == GRID["transform"]
    np.testing.assert_array_equal(mosaic.transpose("y", "x", "band"), cube)


def test_a_gap_is_nodata_and_an_overlap_takes_the_first_tile_with_data(tmp_path):
    holed = CUBE.copy()
    holed[5, 25, 2] = -1
    write_tile(tmp_path / "a.tif", 0, 0, 20, 30, holed, nodata=-1)
    write_tile(tmp_path / "b.tif", 0, 20, 45, 50, CUBE + 1)
    expected = CUBE + 1.0
    expected[:20, :30], expected[20:, :20] = CUBE[:20, :30], np.nan
    expected[5, 25] += 1
    np.testing.assert_array_equal(qfl.open_mosaic(tmp_path).transpose("y", "x", "band"), expected)


def test_bounds_may_miss_a_tile(tmp_path):
    tiles = [write_tile(tmp_path / f"{x}.tif", 0, x, 45, x + 25) for x in (0, 25)]
    bounds = 500_000 + 30 * 30, 4_000_000 - 30 * 10, 500_000 + 30 * 40, 4_000_000
    mosaic = qfl.open_mosaic(qfl.open_rasters(tiles, bounds=bounds))
    np.testing.assert_array_equal(mosaic.transpose("y", "x", "band"), CUBE[:10, 30:40])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"crs": "EPSG:32634"}, "is in EPSG:32634"),
        ({"transform": GRID["transform"] @ Affine.scale(2)}, "another size"),
        ({"transform": GRID["transform"] @ Affine.translation(25.5, 0)}, "part of a pixel"),
        ({"transform": GRID["transform"] @ Affine.translation(9000, 9000)}, "far apart"),
        ({"cube": CUBE[..., :3]}, "has 3 band"),
    ],
)
def test_a_tile_that_does_not_fit_is_named(tmp_path, change, message):
    write_tile(tmp_path / "a.tif", 0, 0, 45, 25)
    write_tile(tmp_path / "b.tif", 0, 25, 45, 50, **change)
    with pytest.raises(qfl.InputError, match=message):
        qfl.open_mosaic(tmp_path)

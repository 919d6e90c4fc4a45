import base64
import io

import numpy as np
import pytest
import rasterio
from PIL import Image

import qfl_dask as qfl
from qfl_dask.io.rasters.opening import open_stored
from qfl_dask.labelling.chips import pixel_views
from qfl_dask.labelling.sheets import pixel_table
from tests.support import GRID, write_tiff


def decoded(view):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(view.url.partition(",")[2]))))


def test_a_chip_has_its_point_in_the_middle_in_true_colour_on_any_grid(tmp_path):
    coarse = open_stored(write_tiff(tmp_path / "map.tif", np.ones((20, 20, 1), "u1"), **GRID))
    table = pixel_table(coarse, np.array([0, 11]), np.array([19, 2]), {})
    pixels = np.zeros((60, 60, 3), np.uint8)
    pixels[1, 58], pixels[34, 7] = (10, 20, 30), (40, 50, 60)
    finer = GRID | {"transform": GRID["transform"] @ rasterio.Affine.scale(1 / 3)}
    path = write_tiff(tmp_path / "photo.tif", pixels, photometric="minisblack", **finer)
    views = pixel_views(open_stored(path, band_names=["blue", "green", "red"]), table)
    assert [decoded(close)[15, 15].tolist() for close, _ in views] == [[30, 20, 10], [60, 50, 40]]
    with pytest.raises(qfl.InputError, match="1 of the 2 points lie off"):
        pixel_views(open_stored(path)[:, :30], table)
    with pytest.raises(qfl.InputError, match="points lie off"):
        qfl.sample(coarse, tmp_path / "a.html", count=20, imagery=open_stored(path)[:, :30])
    assert not (tmp_path / "a.html").exists()

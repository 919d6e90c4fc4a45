import numpy as np
import pytest

import qfl_dask as qfl
from qfl_dask.reports.views import shown_bands


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("nir blue green red", "red green blue"),
        ("B02 B03 B04 B08", "B04 B03 B02"),
        ("B1 B2 B3 B4 B5 B6 B7 B8 B8A", "B4 B3 B2"),
        ("SR_B1 SR_B2 SR_B3 SR_B4 SR_B5 SR_B7", "SR_B3 SR_B2 SR_B1"),
        ("b1 b2 b3 b4", "b3 b2 b1"),
    ],
)
def test_a_picture_is_in_true_colour_where_the_names_tell(names, expected):
    names = names.split()
    cube = qfl.open_raster(np.ones((40, 40, len(names))), band_names=names)
    assert [names[band] for band in shown_bands(cube)] == expected.split()


@pytest.mark.parametrize(
    ("count", "dtype", "expected"),
    [(3, "u2", [0, 1, 2]), (4, "u1", [0, 1, 2]), (6, "u1", [2, 1, 0]), (13, "u2", [3, 2, 1])],
)
def test_unnamed_bands_are_a_photographs_or_in_order_of_wavelength(count, dtype, expected):
    assert shown_bands(qfl.open_raster(np.ones((40, 40, count), dtype))) == expected


@pytest.mark.parametrize(("bands", "expected"), [([4, "red", 1], [40, 30, 10]), ([2], [20] * 3)])
def test_a_picture_shows_the_chosen_bands(bands, expected):
    pixels = np.tile(np.array([10, 20, 30, 40], "u1"), (9, 9, 1))
    cube = qfl.open_raster(pixels, band_names=["blue", "green", "red", "nir"])
    for picture in (
        qfl.pictures.imagery(cube, bands),
        qfl.pictures.maps(pixels[..., 0], cube, bands=bands),
    ):
        np.testing.assert_allclose(picture.axes[0].images[0].get_array()[0, 0], expected)

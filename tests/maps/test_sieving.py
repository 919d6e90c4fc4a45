import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.features import sieve as gdal_sieve

import qfl_dask as qfl
from tests.maps.support import in_tiles_of, speckled


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(2, 40), st.integers(3, 45), st.integers(2, 30))
def test_the_sieve_equals_gdals_for_any_tiles_and_chunks(seed, min_pixels, side, chunk):
    classes = speckled(seed)
    expected = gdal_sieve(classes, min_pixels, mask=classes != 0)
    mapped = xr.DataArray(classes, dims=("y", "x"), attrs={"nodata": 0}).chunk(chunk + 8)
    with in_tiles_of(side + 2):
        found = qfl.sieve(mapped, min_pixels).compute(scheduler="sync")
    np.testing.assert_array_equal(found, expected)


def test_zero_is_a_class_and_nan_is_nodata():
    classes = np.array([[0, 0, 0, np.nan], [0, 5, 0, np.nan], [0, 0, np.nan, 7]])
    found = qfl.sieve(classes, 2)
    assert found.where(found != found.nodata, -1).values.tolist() == [
        [0, 0, 0, -1],
        [0, 0, 0, -1],
        [0, 0, -1, 7],
    ]


def test_a_unit_of_no_pixels_is_refused():
    with pytest.raises(qfl.InputError, match="min_pixels must be from 1"):
        qfl.sieve(np.ones((3, 3), "u1"), 0)

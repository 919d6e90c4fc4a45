"""The scale that a product's metadata gives its files, and when the user's replaces it."""

from typing import Any

import xarray as xr

from qfl_dask.io.rasters.spectra import PRODUCT_SCALE


def with_product_scale(cube: xr.DataArray, scales: Any, offsets: Any = 0) -> xr.DataArray:
    """The cube with a scale and offset that are its product's, and that the file does not hold."""
    return cube.assign_attrs({"scales": scales, "offsets": offsets, PRODUCT_SCALE: "metadata"})


def is_for_raw_numbers(scale: float | None, offset: float | None) -> bool:
    """Whether a scale or offset can only be meant for raw numbers, as it would ruin reflectance."""
    return abs(offset or 0) >= 100 if scale is None else abs(scale) <= 0.01


def without_product_scale(cube: xr.DataArray) -> xr.DataArray:
    """Undo `with_product_scale`. A scale that the file itself declares stays."""
    if PRODUCT_SCALE not in cube.attrs or "scales" not in cube.attrs:
        return cube
    cube = cube.assign_attrs(scales=1, offsets=0)
    del cube.attrs[PRODUCT_SCALE]
    return cube

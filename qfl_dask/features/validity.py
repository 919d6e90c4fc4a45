"""Which values and pixels are data."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.value_range import LARGEST_VALUE


def is_data(values: Array, nodata: float | None) -> Array:
    """Where values are neither `nodata`, NaN nor an extreme fill value."""
    is_float = values.dtype.kind == "f"
    known = np.abs(values) < LARGEST_VALUE if is_float else np.ones(values.shape, bool)
    return known if nodata is None else known & (values != nodata)


def valid_pixels(block: Array, nodata: float | None) -> Array:
    """Where every band of (band, ...) has data."""
    if nodata is not None and block.dtype.kind != "f":
        limits = np.iinfo(block.dtype)
        is_possible = limits.min <= nodata <= limits.max and nodata % 1 == 0
        nodata = block.dtype.type(nodata) if is_possible else None  # so no band is cast to float
    valid = np.ones(block.shape[1:], bool)
    if nodata is not None or block.dtype.kind == "f":
        for band in block:
            valid &= is_data(band, nodata)
    return valid

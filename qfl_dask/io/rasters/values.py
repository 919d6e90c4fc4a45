"""What a cube's numbers mean: their scale, and which are nodata."""

from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.io.gdal import unpacked
from qfl_dask.kernels import Array

_MARKERS = ("_FillValue", "nodata")
_CF_MARKERS = ("_fillvalue", "missing_value", "data_ignore_value", "nodata")


def nodata_of(array: xr.DataArray) -> Any:
    """The value that marks nodata, if one is declared. NaN is nodata in any case."""
    decoded = np.nan if array.encoding.get("_FillValue") is not None else None
    return array.attrs.get("_FillValue", array.attrs.get("nodata", decoded))


def with_nan_for(nodata: float | None, values: Array) -> Array:
    """The values with NaN in place of nodata. If they have none, they are not copied."""
    if nodata is not None and (missing := values == nodata).any():
        return np.where(missing, np.float32(np.nan), values)
    return values


def _rescale(block: Array, scales: Array, offsets: Array, nodata: Any) -> Array:
    values = unpacked(block, scales.ravel(), offsets.ravel())
    if nodata is not None:
        values[block == nodata] = np.nan
    return values


def as_floats(cube: xr.DataArray, scale: Any = 1, offset: Any = 0) -> xr.DataArray:
    """`cube × scale + offset`, with NaN for nodata."""
    factors = (np.broadcast_to(np.ravel(x), len(cube)).astype(float) for x in (scale, offset))
    scales, offsets = (
        da.from_array(x[:, None, None], (cube.data.chunks[0], 1, 1)) for x in factors
    )
    meta = unpacked(np.empty((0, 0, 0), cube.dtype), [], [])
    values = cube.data.map_blocks(_rescale, scales, offsets, nodata_of(cube), meta=meta)
    result = cube.copy(deep=False, data=values)
    result.attrs = {k: v for k, v in cube.attrs.items() if k not in _MARKERS} | {"nodata": np.nan}
    return result


def with_scale_applied(cube: xr.DataArray) -> xr.DataArray:
    """Apply any scale and offset that are still attributes, as rioxarray leaves them."""
    cube = cube.copy(deep=False)
    scale = cube.attrs.pop("scales", cube.attrs.pop("scale_factor", 1))
    offset = cube.attrs.pop("offsets", cube.attrs.pop("add_offset", 0))
    is_plain = np.all(np.equal(scale, 1)) and np.all(np.equal(offset, 0))
    return cube if is_plain else as_floats(cube, scale, offset)


def can_hold(dtype: np.dtype, value: Any) -> bool:
    if value is None or dtype.kind not in "iu":
        return value is not None and dtype.kind == "f"
    return bool(value % 1 == 0 and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)


def with_nodata(cube: xr.DataArray, nodata: float) -> xr.DataArray:
    """The cube with this value as nodata too, beside any that it declares."""
    declared = nodata_of(cube)
    if not can_hold(cube.dtype, nodata):
        return cube
    if declared is None or declared == nodata:
        return cube.assign_attrs(nodata=nodata)
    return cube.copy(deep=False, data=np.where(cube.data == nodata, declared, cube.data))


def _blank_invalid(block: Array, markers: list[float], low: float, high: float) -> Array:
    is_valid = (
        (block >= low) & (block <= high) & ~np.isin(block, np.array(markers).astype(block.dtype))
    )
    return np.where(is_valid, block, np.nan).astype(np.result_type(block, np.float32))


def with_cf_nodata(array: xr.DataArray) -> xr.DataArray:
    """The many ways in which NetCDF and HDF5 mark nodata, as one value or else as NaN."""
    attrs, data = {str(name).lower(): value for name, value in array.attrs.items()}, array.data
    stored, numbers = data.dtype, {}
    if str(attrs.get("_unsigned")).lower() == "true" and stored.kind == "i":
        data = data.astype(f"u{stored.itemsize}")
    for name in (*_CF_MARKERS, "valid_range", "valid_min", "valid_max"):
        if (values := np.ravel(attrs.get(name, []))).dtype.kind in "iuf":
            numbers[name] = (
                values.astype(data.dtype) if values.dtype == stored else values
            ).tolist()
    markers = sorted({x for name in _CF_MARKERS for x in numbers.get(name, ()) if not np.isnan(x)})
    low, high = numbers.get("valid_range") or [
        (numbers.get(f"valid_{end}") or [unbounded])[0]
        for end, unbounded in (("min", -np.inf), ("max", np.inf))
    ]
    has_whole_limit = isinstance(low, int) or isinstance(high, int)
    is_of_packed = "scale_factor" not in attrs or stored.kind == "f" or has_whole_limit
    kept = {k: v for k, v in array.attrs.items() if str(k).lower() not in _CF_MARKERS}
    if len(markers) > 1 or (is_of_packed and np.isfinite([low, high]).any()):
        low, high = (low, high) if is_of_packed else (-np.inf, np.inf)
        data, markers = data.map_blocks(_blank_invalid, markers, low, high), [np.nan]
    array = array.copy(deep=False, data=data)
    array.attrs = kept | ({"nodata": markers[0]} if markers else {})
    return array

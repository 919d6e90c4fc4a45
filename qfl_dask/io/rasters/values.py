"""What a cube's numbers mean: their scale, and which are nodata."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from qfl_dask.io.gdal import unpacked
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.kernels import Array

STORED_DTYPE = "stored_dtype"  # in the encoding, which slices keep and arithmetic drops

STORED_NODATA = "stored_nodata"  # likewise: the value that NaN stands for
IS_MAP = "is_map"  # in the encoding

_MARKERS = ("_FillValue", "nodata")
_PACKING = ("dtype", "rasterio_dtype", "scale_factor", "add_offset")  # by which xarray would save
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


def is_class_map(cube: xr.DataArray) -> bool:
    """Whether a raster's numbers are known to be classes, on which no arithmetic is done."""
    has_legend = not {"class_names", "classes", "flag_values"}.isdisjoint(cube.attrs)
    return len(cube) == 1 and (has_legend or IS_MAP in cube.encoding)


def stored_dtype(cube: xr.DataArray) -> np.dtype:
    """The dtype of a cube's numbers. Integers that became floats only to hold NaN are integers."""
    return np.dtype(str(cube.encoding.get(STORED_DTYPE, cube.dtype)))


def with_marker(cube: xr.DataArray, data: da.Array, nodata: Any) -> xr.DataArray:
    """The cube with the same numbers in `data`, where another value marks nodata."""
    result = cube.copy(deep=False, data=data)
    result.attrs = {k: v for k, v in cube.attrs.items() if k not in _MARKERS} | {"nodata": nodata}
    kept = {k: v for k, v in cube.encoding.items() if k not in (*_PACKING, STORED_NODATA)}
    result.encoding = kept | {STORED_DTYPE: stored_dtype(cube).name}
    return result


def blanked(block: Array, missing: Array) -> Array:
    """A copy of a block as floats that hold every value, with NaN where it is `missing`."""
    floats = block.astype(np.result_type(block, np.float32))
    np.copyto(floats, np.nan, where=missing)
    return floats


def _blank_marker(block: Array, nodata: Any) -> Array:
    return blanked(block, block == nodata)


def _blank_task(name: str, nodata: Any, *index: int) -> Task:
    return Task(None, _blank_marker, TaskRef((name, *index)), nodata)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ShownWithNan(Blocks):
    """Blocks with NaN for nodata, which remember the array that has a marker in its place."""

    stored: da.Array
    nodata: Any


def shown_with_nan(cube: xr.DataArray) -> xr.DataArray:
    """The cube with NaN for nodata, which no arithmetic turns into data. `as_stored` undoes it."""
    nodata, stored = nodata_of(cube), cube.data
    if not can_hold(cube.dtype, nodata) or np.isnan(nodata) or is_class_map(cube):
        return cube
    name = f"nan-{tokenize(stored.name, float(nodata))}"
    task = partial(_blank_task, stored.name, nodata)
    blocks = _ShownWithNan(name, stored.numblocks, task, [stored], stored=stored, nodata=nodata)
    floats = blocks.as_array(stored.chunks, np.result_type(stored.dtype, np.float32))
    result = with_marker(cube, floats, np.nan)
    result.encoding[STORED_NODATA] = nodata
    return result


def as_stored(cube: xr.DataArray) -> xr.DataArray:
    """An unchanged result of `shown_with_nan` as it was, which for integers is half the size."""
    if cube.chunks is None or str(cube.attrs.get("nodata", np.nan)) != "nan":
        return cube
    blocks = getattr(cube.data.dask.layers.get(cube.data.name), "blocks", None)
    is_shown = isinstance(blocks, _ShownWithNan)
    return with_marker(cube, blocks.stored, blocks.nodata) if blocks and is_shown else cube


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
    result = with_marker(cube, values, np.nan)
    if not _is_plain(scale, offset):
        del result.encoding[STORED_DTYPE]
    return result


def _is_plain(scale: Any, offset: Any) -> bool:
    return bool(np.all(np.equal(scale, 1)) and np.all(np.equal(offset, 0)))


def is_raw(cube: xr.DataArray) -> bool:
    """Whether a cube holds integers, and declares no scale for them."""
    scale, offset = cube.attrs.get("scales", 1), cube.attrs.get("offsets", 0)
    return stored_dtype(cube).kind in "iu" and _is_plain(scale, offset)


def with_scale_applied(cube: xr.DataArray) -> xr.DataArray:
    """Apply any scale and offset that are still attributes, as rioxarray leaves them."""
    cube = cube.copy(deep=False)
    scale = cube.attrs.pop("scales", cube.attrs.pop("scale_factor", 1))
    offset = cube.attrs.pop("offsets", cube.attrs.pop("add_offset", 0))
    return cube if _is_plain(scale, offset) else as_floats(cube, scale, offset)


def can_hold(dtype: np.dtype, value: Any) -> bool:
    """Whether numbers of this dtype can be this value, which may be None."""
    if value is None or dtype.kind not in "iu":
        return value is not None and dtype.kind == "f"
    return bool(value % 1 == 0 and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)


def with_room_for_nodata(cube: xr.DataArray) -> xr.DataArray:
    """The cube itself if it has a value that marks nodata, and else as floats."""
    return cube if can_hold(cube.dtype, nodata_of(cube)) else as_floats(cube)


def _replaced(block: Array, value: float, marker: float) -> Array:
    found = block == value
    return np.where(found, block.dtype.type(marker), block) if found.any() else block


def with_nodata(cube: xr.DataArray, nodata: float) -> xr.DataArray:
    """The cube with this value as nodata too, beside any that it declares."""
    declared = nodata_of(cube)
    if not can_hold(cube.dtype, nodata):
        return cube
    if declared is None or declared == nodata:
        return cube.assign_attrs(nodata=nodata)
    if not can_hold(cube.dtype, declared):
        return with_marker(cube, cube.data, nodata)
    marked = cube.data.map_blocks(_replaced, nodata, declared, meta=cube.data._meta)
    return cube.copy(deep=False, data=marked)


def _blank_invalid(block: Array, markers: tuple[float, ...], low: float, high: float) -> Array:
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
        data, markers = data.map_blocks(_blank_invalid, tuple(markers), low, high), [np.nan]
    array = array.copy(deep=False, data=data)
    array.attrs = kept | ({"nodata": markers[0]} if markers else {})
    return array

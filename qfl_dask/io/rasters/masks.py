"""Cloud and quality masks: which of their pixels hide a cube's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few, require_integer
from qfl_dask.io.band_layouts import band_names
from qfl_dask.io.rasters import reshaping
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.regridding import regrid
from qfl_dask.io.rasters.spectra import select_bands
from qfl_dask.io.rasters.stacking import require_same_size
from qfl_dask.io.rasters.values import nodata_of, with_room_for_nodata
from qfl_dask.kernels import Array

_EMIT_OBSCURED = re.compile(r"(cloud|cirrus|spacecraft|dilated cloud) flag")


def _has_any(block: Array, values: Sequence[float], bits: int) -> Array:
    flags = np.nan_to_num(block).astype(np.int64)
    return np.asarray(np.isnan(block) | np.isin(block, values) | (flags & bits != 0))


def _hidden_by_values(block: Array, values: Sequence[float], bits: int) -> Array:
    return np.asarray(_has_any(block, values, bits).any(axis=0, keepdims=True), np.uint8)


def _hidden_by_emit(block: Array, names: Sequence[str]) -> Array:
    flags = dict(zip(names, block != 0, strict=True))  # a fill value sets them all
    hidden = np.any([x for name, x in flags.items() if _EMIT_OBSCURED.fullmatch(name)], axis=0)
    if {"aggregate flag", "water flag"} <= flags.keys():  # which adds thick aerosol, and water
        hidden |= flags["aggregate flag"] & ~flags["water flag"]
    return np.asarray(hidden[None], np.uint8)


def _pooled(function: Any, mask: xr.DataArray, *arguments: Any) -> da.Array:
    """One plane of bytes from all of a mask's bands.

    No argument may be a list. Dask gives a long one a random name, so the job could not resume.
    """
    planes = reshaping.rechunk(mask.data, (-1, *mask.data.chunks[1:]))
    chunks, meta = ((1,), *planes.chunks[1:]), np.empty((0, 0, 0), "u1")
    pooled: da.Array = planes.map_blocks(function, *arguments, chunks=chunks, meta=meta)
    return pooled


def _hidden(mask: xr.DataArray, values: Sequence[int], bits: Sequence[int]) -> da.Array:
    if not len(values) and not len(bits):
        raise InputError(
            f"Say what to hide in {mask.encoding['source']}: `mask_values=[1]` for a cloud mask, "
            "`mask_values=[0, 1, 3, 8, 9, 10]` for Sentinel-2's SCL, or "
            "`mask_bits=[0, 1, 2, 3, 4]` for Landsat's QA_PIXEL."
        )
    for bit in bits:
        require_integer("mask_bits", bit, 0, min(8 * mask.dtype.itemsize, 63) - 1)
    pattern = sum(1 << bit for bit in set(bits))
    unknown = [nodata] if (nodata := nodata_of(mask)) else []  # a zero is more often "clear"
    return _pooled(_hidden_by_values, mask, (*values, *unknown), pattern)


def _hidden_by_product(mask: xr.DataArray, values: Sequence[int], bits: Sequence[int]) -> da.Array:
    """What a mask of several flags calls obscured, if it is Planet's UDM2 or EMIT's."""
    names = [name.lower() for name in band_names(mask) or ()]
    if "clear" in names and list(values) in ([], [0], [1]) and not len(bits):
        return _hidden(select_bands(mask, ["clear"]), [0], ())  # where another of its flags is 1
    if "cloud flag" in names and list(values) in ([], [1]) and not len(bits):
        return _pooled(_hidden_by_emit, mask, tuple(names))
    listed = f" ({few(names)})" if names else ""
    raise InputError(
        f"{mask.encoding['source']} has {len(mask)} bands{listed}. Say which to read, by name or "
        "by number, as in `mask_band=1`."
    )


@dataclass(frozen=True, eq=False)
class Mask:
    """The pixels that a mask hides, on its own grid."""

    raster: xr.DataArray
    hidden: da.Array  # (1, y, x), and not 0 there

    @classmethod
    def of(
        cls,
        raster: xr.DataArray,
        bands: Sequence[int | str] | None,
        values: Sequence[int],
        bits: Sequence[int],
    ) -> Self:
        """Hide where one of these bands has one of these values or bits, or has no data."""
        if bands is not None:
            raster = select_bands(raster, bands)
        elif len(raster) > 1:
            return cls(raster, _hidden_by_product(raster, values, bits))
        return cls(raster, _hidden(raster, values, bits))

    def over(self, cube: xr.DataArray) -> xr.DataArray:
        """The cube with nodata where any part of a pixel is hidden, or lies outside the mask."""
        hidden, source, target = self.hidden, Grid.of(self.raster), Grid.of(cube)
        if source and target:
            names = self.raster.encoding["source"], cube.encoding["source"]
            hidden = regrid(hidden, source, target, "max", 2, names)
        else:
            require_same_size(self.raster, cube)
        cube = with_room_for_nodata(cube)
        hidden = reshaping.chunked_like(hidden, cube.data)
        fill: Any = np.array(nodata_of(cube)).astype(cube.dtype)
        return cube.copy(deep=False, data=da.where(hidden != 0, fill, cube.data))

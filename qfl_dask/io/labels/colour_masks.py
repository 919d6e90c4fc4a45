"""Label images whose classes are colours."""

from functools import partial

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.colours import parse_colour
from qfl_dask.io.labels.layers import AMOUNTS_HINT, ClassList
from qfl_dask.io.rasters.reshaping import without_pixels
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.jobs.blocks import blocks_of
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.kernels import Array

MOST_COLOURS = 256

_GREY, _DARK = 0x010101, 64  # darker greys are class numbers that were saved as RGB
_MISSING = -1


def _packed(block: Array, nodata: float | None) -> Array:
    """0xRRGGBB for each pixel of (band, y, x). A fourth band is alpha."""
    is_missing = np.isnan(block).all(axis=0) | (block == nodata).all(axis=0)
    if len(block) == 4:
        is_missing |= block[3] == 0
    red, green, blue = np.nan_to_num(block[:3]).astype(np.int32)
    is_colour = (np.nan_to_num(block[:3]).clip(0, 255).round() == np.nan_to_num(block[:3])).all(0)
    packed = np.where(is_colour, red << 16 | green << 8 | blue, 1 << 24)
    return np.where(is_missing, _MISSING, packed).astype(np.int32)[None]


def _distinct(block: Array) -> Array:
    return np.unique(block)[: MOST_COLOURS + 2]


def _numbered(block: Array, colours: Array, numbers: Array) -> Array:
    return np.asarray(numbers[np.searchsorted(colours, block)])


def colour_classes(planes: xr.DataArray, unlabelled: int | str | None) -> xr.DataArray:
    """An RGB or RGBA raster as one band of classes, each named as its colour. It is read once.

    Black becomes 0 unless it is surely a class: where another colour is `unlabelled`, or pixels
    are transparent.
    """
    source, meta = planes.encoding["source"], np.empty((0, 0, 0), np.int32)
    bands: da.Array = planes.data.rechunk({0: -1})
    chunks = (1,), *bands.chunks[1:]
    packed = bands.map_blocks(_packed, nodata_of(planes), chunks=chunks, meta=meta)
    found = compute_blocks(blocks_of(packed.map_blocks(_distinct, meta=meta)), "Listing colours")
    colours = np.unique(np.concatenate(found))
    if len(colours) > MOST_COLOURS or colours[-1] >> 24 > 0:
        raise InputError(
            f"{source} has {len(planes)} bands, and over {MOST_COLOURS} colours or values that are "
            "none. Labels are one band of classes, or a mask with one colour for each class. JPEG "
            "and smoothing blur a mask's colours: export it as PNG, without antialiasing. "
            + AMOUNTS_HINT
        )
    shown = colours[colours != _MISSING].tolist()
    numbers, listed = {x: x // _GREY for x in shown}, ClassList()
    if any(x % _GREY or x // _GREY >= _DARK for x in shown) or not any(shown):
        blank = "#000000" if unlabelled == 0 else parse_colour(str(unlabelled))
        if isinstance(unlabelled, str) and not blank:
            raise InputError(f"{source} is in colours. Give `unlabelled` as one, such as #9b9b9b.")
        numbers = {x: _MISSING for x in shown if f"#{x:06x}" == blank}
        if unlabelled is None and len(shown) == len(colours):
            numbers[0] = 0
        classes = dict(enumerate((x for x in shown if x not in numbers), 1))
        numbers |= {colour: number for number, colour in classes.items()}
        names = {number: f"#{colour:06x}" for number, colour in classes.items()}
        listed = ClassList(names, names, by_name=True)
    table = np.array([numbers.get(x, _MISSING) for x in colours.tolist()], np.int16)
    renumber = partial(_numbered, colours=colours, numbers=table)
    data = packed.map_blocks(renumber, meta=meta.astype(np.int16))
    layout = without_pixels(planes)[:1]
    attrs = listed.attrs | ({"nodata": _MISSING} if _MISSING in table else {})
    classes_plane = xr.DataArray(data, layout.coords, layout.dims, attrs=attrs)
    classes_plane.encoding["source"] = source
    return classes_plane

"""Imagery of any bands and scale, as RGB for the eye."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.features.validity import valid_pixels
from qfl_dask.io.band_layouts import BandLayout, band_key
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.kernels import Array
from qfl_dask.pixels.bands import good_bands

MOST_PIXELS_A_SIDE = 1024

_THUMBNAIL = 256
_COLOURS = {"red": 650, "green": 550, "blue": 470}  # in nanometres
_FALSE_COLOUR = (0.245, 0.13, 0.08)  # of a long spectrum: near infrared, red and green in AVIRIS


def thinning(array: xr.DataArray, most: int = MOST_PIXELS_A_SIDE) -> int:
    """The step between pixels that leaves at most `most` of them a side."""
    return math.ceil(max(array.sizes["y"], array.sizes["x"]) / most)


def thinned(array: xr.DataArray, most: int = MOST_PIXELS_A_SIDE) -> xr.DataArray:
    return array.thin(dict.fromkeys("yx", thinning(array, most)))


def _colour_names(names: set[str]) -> Sequence[str]:
    """What the red, green and blue bands would be called, among bands that have these names."""
    if names & {"b8a", "b10", "b11", "b12"} or ("b8" in names and "b1" not in names):
        return "b4", "b3", "b2"  # Sentinel-2, or Landsat 8 and 9
    if names >= {"b1", "b5", "b7"} and "b6" not in names:
        return "b3", "b2", "b1"  # Landsat 4 to 7, whose sixth band is thermal
    return list(_COLOURS)


def shown_bands(array: xr.DataArray) -> list[int]:
    """The bands to show as red, green and blue: as chosen, or by name, wavelength or position."""
    count, *chosen = array.attrs.get("rgb", [0])
    if count == array.sizes["band"]:
        return list(chosen)
    layout, good = BandLayout.of(array), np.flatnonzero(good_bands(array.transpose("band", ...)))
    keys = list(map(band_key, layout.names or ()))
    colours = list(_COLOURS) if layout.wavelengths else _colour_names(set(keys))
    if set(colours) <= set(keys):
        return list(map(keys.index, colours))
    if len(good) < 3:
        return [0, 0, 0]
    indices = np.multiply(_FALSE_COLOUR, len(good)).astype(int) if len(good) > 20 else np.arange(3)
    if layout.wavelengths:
        gaps = np.subtract.outer(list(_COLOURS.values()), np.array(layout.wavelengths)[good])
        indices = nearest if len(set(nearest := np.abs(gaps).argmin(axis=1))) == 3 else indices
    return list(good[indices].tolist())


def colour_view(array: xr.DataArray) -> Array:
    """(y, x, 3) from 0 to 1, with nodata in white. Bytes are shown as they are."""
    pixels = thinned(array).isel(band=shown_bands(array)).transpose("y", "x", "band").values
    known = valid_pixels(np.moveaxis(pixels, 2, 0), nodata_of(array))
    is_stretched = pixels.dtype != np.uint8 and known.any()
    low, high = np.quantile(pixels[known] * 1.0, [0.01, 0.99], 0) if is_stretched else (0, 255)
    stretched = (pixels.astype(float) - low) / np.where(high > low, np.subtract(high, low), 1)
    return np.where(known[..., None], stretched.clip(0, 1), 1)


def thumbnail(image: ImageCollection | str) -> Array | None:
    """A small view of a collection's only image, or of a file. None if it cannot be read."""
    try:
        array = as_collection(image).to_array()[0]
        if "height" in array.coords:
            array = array[: int(array.height), : int(array.width)]
        return colour_view(thinned(array, _THUMBNAIL))
    except InputError:
        return None


def short_name(file: str) -> str:
    """A file's folder and name: enough to find it by, and nothing of the machine it is on."""
    return "/".join(file.partition("?")[0].split("/")[-2:]) if "/" in file else file

"""Imagery of any bands and scale, as RGB for the eye."""

import math

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.features.validity import valid_pixels
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.io.true_colour import bands_by_position, true_colour_bands
from qfl_dask.kernels import Array
from qfl_dask.pixels.bands import good_bands

MOST_PIXELS_A_SIDE = 1024

_THUMBNAIL = 256


def thinning(array: xr.DataArray, most: int = MOST_PIXELS_A_SIDE) -> int:
    """The step between pixels that leaves at most `most` of them a side."""
    return math.ceil(max(array.sizes["y"], array.sizes["x"]) / most)


def thinned(array: xr.DataArray, most: int = MOST_PIXELS_A_SIDE) -> xr.DataArray:
    return array.thin(dict.fromkeys("yx", thinning(array, most)))


def shown_bands(array: xr.DataArray) -> list[int]:
    """The bands to show as red, green and blue: as chosen, or by name, wavelength or position."""
    count, *chosen = array.attrs.get("rgb", [0])
    if count == array.sizes["band"]:
        return list(chosen)
    layout, good = BandLayout.of(array), np.flatnonzero(good_bands(array.transpose("band", ...)))
    return true_colour_bands(layout, good) or bands_by_position(good)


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

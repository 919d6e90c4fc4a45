"""Imagery of any bands and scale, as 8-bit RGB for the eye. Every picture and page uses this."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from dask.task_spec import Task

from qfl_dask.features.validity import valid_pixels
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.rasters.spectra import RGB
from qfl_dask.io.rasters.values import nodata_of, stored_dtype
from qfl_dask.io.true_colour import bands_by_position, true_colour_bands
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array

MOST_PIXELS_A_SIDE = 1024
WHITE = 255, 255, 255

_QUANTILES = 0.01, 0.5, 0.9, 0.99
_MIDDLE_GREY, _LEAST_GAMMA = 0.42, 0.35
_SAMPLE_SIZE = 20_000  # pixels that set a stretch
_MOST_IN_A_PHOTOGRAPH = 4  # bands


def thinning(array: xr.DataArray) -> int:
    """The step between pixels that makes a raster small enough for a picture."""
    return math.ceil(max(array.sizes["y"], array.sizes["x"]) / MOST_PIXELS_A_SIDE)


def thinned(array: xr.DataArray) -> xr.DataArray:
    return array.thin(dict.fromkeys("yx", thinning(array)))


def is_photograph(dtype: np.dtype, n_bands: int) -> bool:
    """Whether imagery was made for the eye, so that its values are shown as they are."""
    return dtype == np.uint8 and n_bands <= _MOST_IN_A_PHOTOGRAPH


def default_bands(layout: BandLayout, dtype: np.dtype, good: Array) -> list[int]:
    """The indices of red, green and blue among the `good` ones: by name, wavelength or position."""
    return true_colour_bands(layout, good) or bands_by_position(good, dtype == np.uint8)


def shown_bands(cube: xr.DataArray) -> list[int]:
    """The indices of a raster's bands to show as red, green and blue: as chosen, or by default."""
    count, *chosen = cube.attrs.get(RGB, [0])
    if count == len(cube):
        return list(chosen)
    good = np.flatnonzero(cube["good"]) if "good" in cube.coords else np.arange(len(cube))
    return default_bands(BandLayout.of(cube), stored_dtype(cube), good)


def _stretch(sample: Array) -> tuple[Array, Array, float]:
    """Each band's black level and its range, and a gamma, for (pixels, 3)."""
    low, median, most, high = np.quantile(sample, _QUANTILES, axis=0).astype(np.float32)
    # A little cloud would otherwise leave all the ground black.
    spread = np.where(most > low, np.minimum(high - low, 2.5 * (most - low)), high - low)
    spread[spread == 0] = 1
    level = np.clip(np.mean((median - low) / spread), 1e-3, _MIDDLE_GREY)
    return low, spread, max(math.log(_MIDDLE_GREY, level), _LEAST_GAMMA)


def in_colour(
    images: Sequence[Array], is_photograph: bool, blank: tuple[int, ...] = WHITE
) -> list[Array]:
    """8-bit RGB for some float (y, x, 3), with NaN in the colour `blank`.

    They share one stretch, so that their colours can be compared.
    """
    step = math.isqrt(sum(image.size // 3 for image in images) // _SAMPLE_SIZE) or 1
    sample = np.vstack([image[::step, ::step].reshape(-1, 3) for image in images])
    sample = sample[np.isfinite(sample).all(axis=1)]
    if len(sample) and not is_photograph:
        low, spread, gamma = _stretch(sample)
        images = [255 * ((image - low) / spread).clip(0, 1) ** gamma for image in images]
    filled = (np.where(np.isnan(image), np.array(blank, "f4"), image) for image in images)
    return [(image.clip(0, 255) + 0.5).astype(np.uint8) for image in filled]


def as_floats(planes: Array, nodata: float | None) -> Array:
    """(3, y, x) as float32 (y, x, 3), with NaN where any band has no data."""
    known = np.where(valid_pixels(planes, nodata), planes, np.float32("nan"))
    return np.moveaxis(known, 0, 2).astype(np.float32, order="C")


def colour_view(cube: xr.DataArray) -> Array:
    """A (band, y, x) raster as 8-bit (y, x, 3), thinned for a picture, and with nodata in white."""
    step = thinning(cube)
    planes = np.asarray(cube.data[:, ::step, ::step][shown_bands(cube)])
    [view] = in_colour(
        [as_floats(planes, nodata_of(cube))], is_photograph(stored_dtype(cube), len(cube))
    )
    return view


def _centred(window: Array, bands: list[int], nodata: float | None, at: Array, reach: int) -> Array:
    square = np.full((2 * reach + 1, 2 * reach + 1, 3), np.nan, np.float32)
    top, left = np.maximum(reach - at, 0)
    square[top:, left:][: window.shape[1], : window.shape[2]] = as_floats(window[bands], nodata)
    return square


def chips(
    cube: xr.DataArray, places: Array, reach: int, blank: tuple[int, ...] = WHITE
) -> list[Array]:
    """8-bit (y, x, 3) of a raster, `reach` pixels to each side of each (row, column) in `places`.

    Nodata, and ground past the raster's edge, are in the colour `blank`.
    """
    windows, bands, nodata = Windows(cube.data), shown_bands(cube), nodata_of(cube)

    def read(place: Array) -> Task:
        spans = ((at - reach, at + reach + 1) for at in place.tolist())
        window = windows.task((0, len(cube)), *spans)
        return Task(None, _centred, window, bands, nodata, place, reach)

    squares = compute_tasks(list(map(read, places)), [cube.data], "Reading chips")
    return in_colour(squares, is_photograph(stored_dtype(cube), len(cube)), blank)

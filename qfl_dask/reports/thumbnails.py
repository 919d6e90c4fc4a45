"""Small views of the images of an archive."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.decoding import fetch, read_image
from qfl_dask.io.images.file_collection import FileCollection
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.kernels import Array
from qfl_dask.locations import side_by_side
from qfl_dask.reports.views import as_floats, default_bands, in_colour, is_photograph
from qfl_dask.scenes.descriptors import Descriptors, ImageRows


def image_at(images: ImageRows, row: int) -> ImageCollection | str:
    """The path of an archive's image or, if that is not a file, a collection of it alone."""
    one = images.take(np.array([row]))
    if isinstance(one, Descriptors):
        return str(one.paths(one.files)[0])
    return one.paths[0] if isinstance(one, FileCollection) else one


def _small(side: int, image: ImageCollection | str) -> Array | None:
    """A photograph as 8-bit RGB, or other imagery as floats that have yet to be stretched."""
    from PIL import Image

    try:
        if isinstance(image, ImageCollection):
            array = image.to_array()[0]
            if "height" in array.coords:
                array = array[: int(array.height), : int(array.width)]
            pixels: Any = array.data
            dtype, layout, nodata = array.dtype, BandLayout.of(array), nodata_of(array)
        else:
            decoded = read_image(str(image), fetch(str(image)), by_window=True)
            pixels, dtype = decoded.pixels, np.dtype(decoded.format.dtype)
            layout, nodata = decoded.imaging.layout, None
        is_ready = is_photograph(dtype, layout.count)
        step = math.ceil(max(pixels.shape[:2]) / (2 * side if is_ready else side))
        planes = np.moveaxis(np.asarray(pixels[::step, ::step]), 2, 0)
    except InputError:
        return None
    floats = as_floats(planes[default_bands(layout, dtype, np.arange(layout.count))], nodata)
    if not is_ready:
        return floats
    smoothed = Image.fromarray(in_colour([floats], is_photograph=True)[0])
    smoothed.thumbnail((side, side))
    return np.asarray(smoothed)


def thumbnails(images: Sequence[ImageCollection | str], side: int = 256) -> list[Array | None]:
    """8-bit (y, x, 3) of each file, or collection of one image. None if it cannot be read.

    Those that need a stretch share one, so that a dark image stays darker than a bright one.
    """
    views = side_by_side(partial(_small, side), images)
    raw = {i: view for i, view in enumerate(views) if view is not None and view.dtype != np.uint8}
    stretched = in_colour(list(raw.values()), is_photograph=False) if raw else []
    for index, view in zip(raw, stretched, strict=True):
        views[index] = view
    return views


def short_name(file: str) -> str:
    """A file's folder and name: enough to find it by, and nothing of the machine it is on."""
    return "/".join(file.partition("?")[0].split("/")[-2:]) if "/" in file else file

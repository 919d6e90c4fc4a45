"""A query and the images most like it, in one picture."""

import math

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from qfl_dask.errors import InputError
from qfl_dask.io.images.decoding import fetch, read_image
from qfl_dask.kernels import Array

_ACROSS, _MOST, _THUMBNAIL = 6, 120, 256


def _thumbnail(path: str) -> Array:
    pixels = read_image(path, fetch(path)).pixels
    step = math.ceil(max(pixels.shape[:2]) / _THUMBNAIL)
    view = pixels[::step, ::step, [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]]
    if view.dtype == np.uint8:
        return view
    low, high = np.nanquantile(view, [0.01, 0.99])
    return np.asarray(np.nan_to_num((view - low) / (high - low or 1), nan=1).clip(0, 1))


def contact_sheet(found: xr.DataArray) -> Figure:
    """From one query's row of `search`. An image that is no longer at its path is left blank."""
    files = [found["query"].item(), *found.file.values[:_MOST]]
    titles = ["Query", *(f"{rank}: {x:.3f}" for rank, x in enumerate(found.values[:_MOST], 1))]
    n_rows = math.ceil(len(files) / _ACROSS)
    figure = Figure((2 * _ACROSS, 2.4 * n_rows), layout="constrained")
    for place, (file, title) in enumerate(zip(files, titles, strict=True), 1):
        axes = figure.add_subplot(n_rows, _ACROSS, place)
        axes.set_axis_off()
        name = "/".join(file.split("/")[-2:])[-30:]
        axes.set_title(f"{title}\n{name}", fontsize=8, parse_math=False)
        try:
            axes.imshow(_thumbnail(file))
        except InputError:
            axes.text(0.5, 0.5, "not found", ha="center")
    return figure

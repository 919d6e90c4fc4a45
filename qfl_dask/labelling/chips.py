"""What a labelling page shows of a pixel: a close view and a wider one."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.cube import Cube
from qfl_dask.features.stack import plain_band_names
from qfl_dask.features.validity import valid_pixels
from qfl_dask.io.rasters.grids import Grid, transformer
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.labelling.page import View
from qfl_dask.reports.views import shown_bands

_CLOSE, _WIDE = 15, 100  # pixels on each side of the marked one
_STRETCH = 0.01, 0.99  # quantiles
_GAMMA = 0.7  # most ground is dark beside roofs and cloud
_NO_DATA = 0.13, 0.16, 0.2  # the grey of the page


def _places(imagery: xr.DataArray, table: pd.DataFrame) -> Array:
    """(points, 2): the row and column in the imagery of each point of a sheet."""
    grid, crs = Grid.of(imagery), table.attrs.get("crs")
    if grid is None:
        places = table[["row", "col"]].to_numpy()
    else:
        x, y = table["x"].to_numpy(), table["y"].to_numpy()
        if crs and grid.crs and grid.crs.to_wkt() != crs:
            x, y = transformer(crs, grid.crs.to_wkt()).transform(x, y)
        places = np.floor(np.column_stack((~grid.transform @ (x, y))[::-1]))
    is_inside = ((places >= 0) & (places < imagery.shape[1:])).all(axis=1)
    if not is_inside.all():
        raise InputError(
            f"{np.sum(~is_inside):,} of the {len(table):,} points lie off "
            f"{imagery.encoding.get('source', 'the imagery')}. Give imagery that covers them all."
        )
    return np.asarray(places, int)


def _centred(window: Array, nodata: float | None, place: Array, reach: int) -> Array:
    """float32 (y, x, 3) with the place in its middle, and NaN at nodata and past the edges."""
    values = np.where(valid_pixels(window, nodata), window, np.nan)
    square = np.full((2 * reach + 1, 2 * reach + 1, 3), np.nan, np.float32)
    top, left = np.maximum(reach - place, 0)
    square[top:, left:][: window.shape[1], : window.shape[2]] = np.moveaxis(values, 0, 2)
    return square


def _stretched(windows: list[Array], is_photograph: bool) -> Iterator[Array]:
    """The windows from 0 to 1. They share one stretch, so that their colours can be compared."""
    sample = np.vstack([window[::8, ::8].reshape(-1, 3) for window in windows])
    sample = sample[~np.isnan(sample).any(axis=1)]
    low, high, gamma = 0, 255, 1.0
    if len(sample) and not is_photograph:
        (low, high), gamma = np.quantile(sample, _STRETCH, axis=0), _GAMMA
    for window in windows:
        levels = (window - low) / np.where(high > low, high - low, 1)
        yield np.where(np.isnan(window), _NO_DATA, levels.clip(0, 1) ** gamma)


def pixel_views(imagery: xr.DataArray, table: pd.DataFrame) -> list[list[View]]:
    """For each row of a sheet, a close and a wider view of a (band, y, x) raster around it."""
    bands = shown_bands(imagery)
    cube = Cube.of(imagery, np.array(bands))
    reach = int(np.clip(max(imagery.shape[1:]) // 2, 2 * _CLOSE, _WIDE))

    def read(place: Array) -> Task:
        y, x = place.tolist()
        window = cube.read(Tile(0, (y, y + 1), (x, x + 1)), reach)
        return Task(None, _centred, window, cube.nodata, place, reach)

    tasks = list(map(read, _places(imagery, table)))
    windows = compute_tasks(tasks, [cube.data], "Reading chips")
    is_photograph = imagery.dtype == np.uint8 and len(imagery) == 3
    names = ", ".join(dict.fromkeys(np.array(plain_band_names(imagery))[bands]))
    middle = slice(reach - _CLOSE, reach + _CLOSE + 1)
    views = []
    for wide in _stretched(windows, is_photograph):
        close = wide[middle, middle]
        views.append(
            [
                View.of(close, f"Close up. Bands: {names}", marked=1 / len(close)),
                View.of(wide, f"{len(wide)} pixels across", marked=len(close) / len(wide)),
            ]
        )
    return views

"""What a labelling page shows of a pixel: a close view and a wider one."""

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.band_layouts import band_names
from qfl_dask.io.rasters.grids import Grid, transformer
from qfl_dask.kernels import Array
from qfl_dask.labelling.page import View
from qfl_dask.reports.pages import data_url
from qfl_dask.reports.views import chips, shown_bands

_CLOSE, _WIDE = 15, 100  # pixels on each side of the marked one
_NO_DATA = 34, 41, 51  # the grey of the page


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


def pixel_views(imagery: xr.DataArray, table: pd.DataFrame) -> list[list[View]]:
    """For each row of a sheet, a close and a wider view of a (band, y, x) raster around it."""
    reach = int(np.clip(max(imagery.shape[1:]) // 2, 2 * _CLOSE, _WIDE))
    every_name = band_names(imagery) or range(1, len(imagery) + 1)
    names = ", ".join(dict.fromkeys(str(every_name[band]) for band in shown_bands(imagery)))
    middle = slice(reach - _CLOSE, reach + _CLOSE + 1)

    def views_of(wide: Array) -> list[View]:
        close = wide[middle, middle]
        return [
            View(data_url(close), f"Close up. Bands: {names}", marked=1 / len(close)),
            View(data_url(wide), f"{len(wide)} pixels across", marked=len(close) / len(wide)),
        ]

    return list(map(views_of, chips(imagery, _places(imagery, table), reach, _NO_DATA)))

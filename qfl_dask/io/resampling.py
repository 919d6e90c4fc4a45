"""A raster at the pixel size of a model."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import xarray as xr

from qfl_dask.io.pixel_sizes import PixelSize, usual_size
from qfl_dask.io.rasters.grids import Grid, crs_of
from qfl_dask.io.rasters.regridding import regridded
from qfl_dask.io.rasters.values import as_floats
from qfl_dask.jobs.notices import notify

MOST_PIXEL_ZOOM = 4  # for a pixel model

_PROBES_A_SIDE = 3


def pixel_size_of(cube: xr.DataArray, at: Sequence[float] | None = None) -> PixelSize | None:
    """The size on the ground of a cube's pixel at a (row, column), or else at its centre."""
    if not crs_of(cube) or not (grid := Grid.of(cube)):
        return None
    row, column = (grid.height / 2, grid.width / 2) if at is None else at
    return PixelSize.at(grid.crs, grid.transform, row, column)


def _has_size(grid: Grid, wanted: PixelSize) -> bool:
    """Whether pixels are of about this size anywhere. Across a continent, their size varies."""
    probes = product(
        *(np.linspace(0.5, x - 0.5, _PROBES_A_SIDE) for x in (grid.height, grid.width))
    )
    sizes = list(filter(None, (PixelSize.at(grid.crs, grid.transform, *at) for at in probes)))
    nearest = np.clip(wanted, np.min(sizes, axis=0), np.max(sizes, axis=0)) if sizes else wanted
    return not PixelSize(*nearest).zoom_to(wanted)


def _step(zoom: float) -> float:
    """The old pixels in a new one. Two digits keep the edges of 10 m and 30 m pixels together."""
    return 1 / float(f"{zoom:.2g}") if zoom > 1 else float(f"{1 / zoom:.2g}")


def at_pixel_size(
    cube: xr.DataArray, wanted: PixelSize | None, most_zoom: float, way_on: str
) -> xr.DataArray:
    """The cube itself if its pixel size is near the wanted one, or unknown; or else resampled.

    Finer pixels are averaged and coarser ones repeated, with a warning. Those over `most_zoom`
    times too large are refused, with the sentence `way_on`.
    """
    size = pixel_size_of(cube) if wanted else None
    if not (wanted and size and (zoom := size.zoom_to(wanted)) and (grid := Grid.of(cube))):
        return cube
    if _has_size(grid, wanted):
        return cube
    source = cube.encoding["source"]
    size.require_detail(wanted, most_zoom, source, way_on)
    notify(
        f"Warning: {source} has pixels of {size}. It is resampled to the model's {wanted}, which "
        "may cost accuracy.",
        topic=(cube.data.name, wanted),
    )
    return regridded(as_floats(cube), grid, grid.scaled(*map(_step, zoom)), source)


def at_one_pixel_size(cubes: Sequence[xr.DataArray]) -> list[xr.DataArray]:
    """Rasters that one model is to learn from, each at their median pixel size."""
    wanted = usual_size(map(pixel_size_of, cubes))
    way_on = "Leave it out, or give all the rasters its pixel size, with `resolution`."
    return [at_pixel_size(cube, wanted, MOST_PIXEL_ZOOM, way_on) for cube in cubes]

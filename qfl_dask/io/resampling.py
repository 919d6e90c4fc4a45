"""A raster at the pixel size of a model."""

import math

import numpy as np
import xarray as xr
from affine import Affine

from qfl_dask.io.pixel_sizes import PixelSize
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.regridding import regrid
from qfl_dask.io.rasters.values import as_floats
from qfl_dask.jobs.notices import notify


def pixel_size_of(cube: xr.DataArray) -> PixelSize | None:
    """The size on the ground of a cube's pixels, if it has a CRS."""
    grid = Grid.of(cube) if cube.rio.crs else None
    return PixelSize.of(grid.crs, grid.transform, grid.height, grid.width) if grid else None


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
    source = cube.encoding["source"]
    size.require_detail(wanted, most_zoom, source, way_on)
    notify(
        f"Warning: {source} has pixels of {size}. It is resampled to the model's {wanted}, which "
        "may cost accuracy.",
        topic=(source, size, wanted),
    )
    across, down = map(_step, zoom)
    height, width = (math.ceil(x - 1e-6) for x in (grid.height / down, grid.width / across))
    target = Grid(grid.crs, grid.transform @ Affine.scale(across, down), height, width)
    floats = as_floats(cube)
    data = regrid(floats.data, grid, target, "average", np.nan, (source, source))
    of_bands = {name: x.variable for name, x in cube.coords.items() if x.dims == ("band",)}
    resampled = target.attach(xr.DataArray(data, of_bands, cube.dims, cube.name, floats.attrs))
    resampled.encoding |= floats.encoding
    return resampled

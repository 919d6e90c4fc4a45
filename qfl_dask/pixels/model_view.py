"""A new raster as a pixel model reads it, and the model's results back on that raster's grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.features.cube import Cube, TilePlanes
from qfl_dask.features.validity import valid_pixels
from qfl_dask.io.pixel_sizes import PixelSize, usual_size
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import with_margin
from qfl_dask.io.rasters.regridding import regrid
from qfl_dask.io.rasters.reshaping import crop
from qfl_dask.io.resampling import MOST_PIXEL_ZOOM, at_pixel_size, pixel_size_of
from qfl_dask.jobs.inputs import in_tiles
from qfl_dask.jobs.tiling import Span, Tile
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.pixels.bands import Bands
from qfl_dask.pixels.labelled import TrainingSet

_TRAIN_COARSER = "Train at this pixel size, with `resolution`."


def pixel_size_at_labels(training: TrainingSet) -> PixelSize | None:
    """The median of the training rasters' pixel sizes, each taken in the middle of its labels."""
    pixels, sizes = training.pixels, []
    numbers, firsts = np.unique(pixels.raster, return_index=True)
    places = np.split(np.column_stack([pixels.y, pixels.x]), firsts[1:])
    for number, own in zip(numbers, places, strict=True):
        sizes.append(pixel_size_of(training.rasters[number], np.median(own, axis=0).tolist()))
    return usual_size(sizes)


def _where_valid(planes: Array, bands: Array, nodata: float | None) -> Array:
    return np.where(valid_pixels(bands, nodata), planes, np.float32(np.nan))


@dataclass(frozen=True)
class ModelView:
    """A raster in a model's bands and at its pixel size, with any ground around a crop."""

    raster: xr.DataArray  # with all its bands
    cube: Cube
    given: Cube  # the same ground in the raster's own pixels
    spans: Sequence[Span] | None  # the raster's rows and columns in `given`, if it is a crop
    grids: tuple[Grid, Grid] | None  # of `cube` and of `given`, if they differ
    clear_dates: da.Array | None = None  # of a series: float32 (1, y, x) on the raster's own grid

    @classmethod
    def of(cls, bands: Bands, raster: xr.DataArray, reach: int) -> Self:
        """The view with `reach` of the model's pixels around a raster that `bounds` cropped."""
        size = pixel_size_of(raster) if bands.pixel_size else None
        if size and bands.pixel_size and (zoom := size.zoom_to(bands.pixel_size)):
            reach = int(np.ceil((reach + 1) / min(zoom)))
        wide, spans = with_margin(raster, reach)
        counts = None
        if bands.series:
            planes = in_tiles(bands.series.planes(wide))
            wide, n_planes = bands.series.features(wide, planes), len(planes)
            counts = crop(
                planes, (n_planes - 1, n_planes), *(spans or [(0, n) for n in wide.shape[1:]])
            )
        else:
            wide = bands.read_alike(wide)
        given = bands.in_order(wide)
        resampled = at_pixel_size(wide, bands.pixel_size, MOST_PIXEL_ZOOM, _TRAIN_COARSER)
        if resampled is not wide and (ours := Grid.of(resampled)) and (theirs := Grid.of(wide)):
            return cls(resampled, bands.in_order(resampled), given, spans, (ours, theirs), counts)
        return cls(wide, given, given, spans, None, counts)

    def pixels_at(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """The rows and columns of `cube` that hold the centres of these pixels of the raster."""
        if self.spans:
            rows, columns = rows + self.spans[0][0], columns + self.spans[1][0]
        if self.grids:
            x, y = ~self.grids[0].transform @ self.grids[1].centres(rows, columns)
            rows, columns = y.astype(np.int64), x.astype(np.int64)
        return rows, columns

    def on_raster(self, planes: da.Array) -> da.Array:
        """Float32 (plane, y, x) on the raster's own grid, from planes on that of `cube`."""
        if self.grids:
            names = self.cube.source, self.given.source
            planes = self._without_nodata(regrid(planes, *self.grids, "average", np.nan, names))
        return crop(planes, (0, len(planes)), *self.spans) if self.spans else planes

    def _without_nodata(self, planes: da.Array) -> da.Array:
        """A pixel of nodata gets no result, though the larger one that it lies in has one."""
        windows, given = Windows(planes), self.given

        def task(tile: Tile) -> Task:
            window = windows.task((0, len(planes)), tile.y, tile.x)
            return Task(None, _where_valid, window, given.read(tile), given.nodata)

        name = f"where-valid-{tokenize(planes.name, given.token)}"
        return given.lazy(name, TilePlanes(task, [planes, given.data]), len(planes), np.float32)

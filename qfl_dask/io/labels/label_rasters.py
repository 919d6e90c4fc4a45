"""Bringing a raster of labels onto the grid of some imagery."""

from abc import ABC, abstractmethod
from typing import Any

import dask.array as da
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.labels.layers import no_label
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.regridding import regrid
from qfl_dask.io.rasters.reshaping import only_band, without_pixels


class LabelRaster(ABC):
    """One band of classes or of amounts, which can be brought to any grid."""

    is_blank = False
    pooling: str  # GDAL's name for how finer pixels become one

    def __init__(self, planes: xr.DataArray, is_file: bool) -> None:
        self.name, self.is_file = planes.encoding["source"], is_file
        self.layout = without_pixels(planes).isel(band=0, drop=True)
        self.grid = Grid.of(self.layout)

    @abstractmethod
    def _labels(self) -> da.Array:
        """The labels on their own grid, as (1, y, x)."""

    @abstractmethod
    def _layer(self, labels: da.Array, is_regridded: bool) -> xr.DataArray:
        """The layer of these (y, x) labels."""

    def _plain_layer(self, labels: da.Array, is_regridded: bool) -> xr.DataArray:
        coords: dict[Any, Any] = {} if is_regridded else dict(self.layout.coords.variables)
        layer = xr.DataArray(labels, coords, ("y", "x"))
        if "crs" in self.layout.attrs and not is_regridded:
            layer.attrs["crs"] = self.layout.attrs["crs"]
        layer.encoding["source"] = self.name
        return layer

    def _placed_grid(self, target: Grid, theirs: str) -> Grid:
        if not self.grid or not self.grid.crs or not target.crs:
            raise InputError(
                f"{self.name} covers {self.grid}, but {theirs} covers {target}. Give both a CRS, "
                "or put the labels on its grid."
            )
        return self.grid

    def on_grid(self, target: Grid, theirs: str) -> xr.DataArray:
        """The layer on another grid. `theirs` names the raster that has that grid."""
        grid, labels = self._placed_grid(target, theirs), self._labels()
        blank, names = no_label(labels.dtype), (self.name, theirs)
        moved = regrid(labels, grid, target, self.pooling, blank, names)
        return self._layer(only_band(moved), is_regridded=True)

    def on_own_grid(self) -> xr.DataArray:
        return self._layer(only_band(self._labels()), is_regridded=False)

    def on(self, cube: xr.DataArray) -> xr.DataArray:
        """The layer on a cube's grid. It is `Elsewhere` if it does not reach the cube."""
        target, theirs = Grid.of(cube), cube.encoding["source"]
        if self.grid and target and not target.matches(self.grid):
            return self.on_grid(target, theirs)
        if self.is_file and not self.grid and target and target.crs and target.transform.e > 0:
            raise InputError(
                f"{theirs} is stored from south to north, and {self.name} has no "
                "georeference to say which way up it is. Give it one."
            )
        if self.layout.shape != cube.shape[1:]:
            raise InputError(
                "{} has {}×{} pixels, but {} has {}×{} in {} bands. Put the labels on its grid, or "
                "set `band_axis` if its axes are mistaken.".format(
                    self.name, *self.layout.shape, theirs, *cube.shape[1:], len(cube)
                )
            )
        return self.on_own_grid()

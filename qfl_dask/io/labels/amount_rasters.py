"""Rasters of amounts, such as biomass."""

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.task_spec import Task, TaskRef

from qfl_dask.io.band_layouts import band_names
from qfl_dask.io.labels.amount_fields import HoldsClasses, WantedAmount, marker_of, require_few
from qfl_dask.io.labels.label_rasters import LabelRaster
from qfl_dask.io.labels.layers import QUANTITIES
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.regridding import is_finer
from qfl_dask.io.rasters.reshaping import rechunk, take_bands
from qfl_dask.io.rasters.values import as_floats, is_class_map
from qfl_dask.jobs.notices import notify
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.kernels import Array

_FEW_CODES, _MOST_BLOCKS = 20, 64


def _amounts(block: Array, marker: float) -> Array:
    is_known = np.isfinite(block) & (block != block.dtype.type(marker))
    return np.where(is_known, block.astype(np.float64), np.nan)


def _distinct(block: Array) -> Array:
    """A block's distinct (pixels, bands), or enough of them to show that there are many."""
    pixels = pd.DataFrame(block.reshape(len(block), -1).T).dropna().drop_duplicates()
    return np.asarray(pixels.to_numpy()[: _FEW_CODES + 1])


def _distinct_pixels(planes: da.Array) -> Array:
    """The distinct (pixels, bands) in a bounded sample of a raster's blocks."""
    from qfl_dask.kernels.strata import at_most

    planes = rechunk(planes, (-1, *planes.chunksize[1:]))
    numbers = at_most(_MOST_BLOCKS, np.arange(planes.npartitions))
    indices = np.transpose(np.unravel_index(numbers, planes.numblocks)).tolist()
    tasks = [Task(None, _distinct, TaskRef((planes.name, *index))) for index in indices]
    return np.unique(np.vstack(compute_tasks(tasks, [planes], "Reading labels")), axis=0)


class AmountRaster(LabelRaster):
    """One band of a raster of amounts. On a coarser grid, each pixel takes the mean beneath it."""

    pooling = "average"

    def __init__(
        self,
        planes: xr.DataArray,
        unlabelled: int | float | str | None,
        is_file: bool,
        wanted: WantedAmount,
    ) -> None:
        super().__init__(planes, is_file)
        self.wanted = wanted
        self.has_legend = is_class_map(planes) and planes.dtype.kind != "f"
        floats, meta = as_floats(planes).data, np.empty((0, 0, 0), np.float64)
        self.bands = floats.map_blocks(_amounts, marker_of(unlabelled), meta=meta)
        numbered = [f"amount_{band + 1}" for band in range(len(planes))]
        self.quantities = band_names(planes) or (numbered if len(planes) > 1 else ["amount"])
        require_few(self.quantities, self.name)

    def _labels(self) -> da.Array:
        return take_bands(self.bands, [self.wanted.number % len(self.bands)])

    def _layer(self, labels: da.Array, is_regridded: bool) -> xr.DataArray:
        layer = self._plain_layer(labels, is_regridded)
        layer.attrs[QUANTITIES] = self.quantities
        if "has_polygons" in self.layout.attrs:
            layer.attrs["has_polygons"] = self.layout.attrs["has_polygons"]
        return layer

    def _holds_classes(self, is_fine: bool) -> bool:
        """A mean of class codes means nothing, so a finer raster of a few is taken as classes."""
        if self.wanted.fractions is not None:
            return self.wanted.fractions
        if self.has_legend or not is_fine:
            return self.has_legend
        codes = _distinct_pixels(self.bands)
        if not 2 < len(codes) <= _FEW_CODES or np.any(codes % 1):
            return False
        notify(
            f"{self.name} is finer than the imagery and holds only {len(codes)} whole numbers, so "
            "they are taken as classes, and the fraction of each is learned. To learn their mean, "
            "give `fractions=False`."
        )
        return True

    def _refuse_classes(self, is_fine: bool) -> None:
        if self._holds_classes(is_fine):
            raise HoldsClasses(f"{self.name} holds classes.", self.grid, self.layout.shape)

    def on_grid(self, target: Grid, theirs: str) -> xr.DataArray:
        self._refuse_classes(is_finer(self._placed_grid(target, theirs), target))
        return super().on_grid(target, theirs)

    def on(self, cube: xr.DataArray) -> xr.DataArray:
        are_placed = self.grid and Grid.of(cube)  # then `on_grid` compares their pixels
        self._refuse_classes(is_fine=not are_placed and len(self.layout) > cube.shape[1])
        return super().on(cube)

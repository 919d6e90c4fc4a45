"""The fraction of each class in each pixel, from classes that are drawn finer than the pixels."""

from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from affine import Affine
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from qfl_dask.io.labels.amount_fields import HoldsClasses
from qfl_dask.io.labels.layers import (
    NO_SHAPE,
    PARTLY,
    UNLABELLED,
    ZERO,
    blocks_to_read,
    shapes_of,
    tiles_reached,
    unzipped,
)
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.tiling import Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array

_ZOOM, _MOST_ZOOM = 16, 64  # the cells along a pixel's side in which classes are counted
_FINE_SIDE = 1024
_LEAST_COVER = 0.9  # of a pixel, for its fractions to be known


def _zoom(cube: xr.DataArray, found: HoldsClasses) -> int:
    """A raster's own cells are counted if they nest in the pixels, which is exact."""
    target = Grid.of(cube)
    if found.grid and target:
        cells = ~found.grid.transform @ target.transform
        is_nested = found.grid.crs == target.crs and np.allclose(cells, np.round(cells), atol=1e-3)
        is_square = np.allclose([cells.e, cells.b, cells.d], [cells.a, 0, 0], atol=1e-3)
        return round(cells.a) if is_nested and is_square and 0.5 < cells.a <= _MOST_ZOOM else _ZOOM
    return max(found.shape[0] // cube.shape[1], 1) if found.shape else _ZOOM


def finer_stand_in(cube: xr.DataArray, found: HoldsClasses) -> xr.DataArray:
    """A blank raster of the cube's ground, with the cells in which classes are counted."""
    zoom, grid = _zoom(cube, found), Grid.of(cube) or Grid(None, Affine.identity(), *cube.shape[1:])
    fine = grid.scaled(1 / zoom, 1 / zoom)
    blank = xr.DataArray(np.broadcast_to(0, (1, fine.height, fine.width)), dims=cube.dims)
    blank = fine.attach(blank.chunk(-1)) if Grid.of(cube) or not found.shape else blank
    blank.encoding["source"] = cube.encoding["source"]
    return blank


def classes_in(layer: xr.DataArray) -> set[int]:
    """The classes that a layer holds. A raster is read for this."""
    if "classes" in layer.attrs:
        return set(layer.attrs["classes"])
    tasks = [Task(None, _distinct, TaskRef((layer.data.name, *at))) for at in blocks_to_read(layer)]
    return set().union(*compute_tasks(tasks, [layer.data], "Listing classes")) - {UNLABELLED}


def _distinct(block: Array) -> list[int]:
    return list(pd.unique(block.ravel() if any(block.strides) else block[:1, 0]).tolist())


def _pooled(
    numbers: Array, zoom: int, classes: Array, shapes: Array | None = None
) -> tuple[Array, ...]:
    """A block's plane of fractions for each class, and then why any pixels lack them."""

    def counted(is_counted: Array) -> Array:
        rows = is_counted.reshape(-1, zoom, is_counted.shape[1]).sum(axis=1, dtype=np.uint16)
        return np.asarray(rows.reshape(len(rows), -1, zoom).sum(axis=2))

    counts = np.array([counted(classes == number) for number in numbers])
    totals = counts.sum(axis=0)
    is_known = totals >= _LEAST_COVER * zoom**2
    causes = np.where(~is_known & (totals > 0), PARTLY, NO_SHAPE).astype(np.int32)
    if shapes is not None:
        causes[~is_known & (counted(shapes == ZERO) > 0)] = ZERO
    return *np.where(is_known, counts / totals.clip(1), np.nan), causes


def _blank(n_classes: int, *size: int) -> tuple[Array, ...]:
    return *[np.broadcast_to(np.nan, size)] * n_classes, np.broadcast_to(np.int32(NO_SHAPE), size)


class Fractions(NamedTuple):
    planes: list[da.Array]  # (y, x) for each class, with NaN where unknown
    causes: da.Array  # as in a layer's coordinate `shape`
    reached: list[tuple[int, int]]  # the blocks that may hold any


def fractions_of(layer: xr.DataArray, numbers: list[int], height: int, width: int) -> Fractions:
    """The lazy fraction of each of these classes, on a grid whose pixels nest the layer's cells."""
    zoom, shapes = len(layer) // height, shapes_of(layer)
    tiling = Tiling(height, width, max(_FINE_SIDE // zoom, 1))
    reached = tiles_reached(layer, zoom * tiling.size)
    arrays = [layer.data] if shapes is None else [layer.data, shapes]
    windows = list(map(Windows, arrays))

    def task(row: int, column: int) -> Task:
        spans = tiling.at(row, column)[1:]
        if (row, column) not in reached:
            return Task(None, _blank, len(numbers), *(stop - start for start, stop in spans))
        fine = [(zoom * start, zoom * stop) for start, stop in spans]
        return Task(None, _pooled, np.array(numbers), zoom, *(x.task(*fine) for x in windows))

    name = f"fractions-{tokenize(layer.data.name, numbers, zoom)}"
    dtypes = [np.float64] * len(numbers) + [np.int32]
    *planes, causes = unzipped(Blocks(name, tiling.shape, task, arrays), dtypes, tiling.chunks)
    return Fractions(planes, causes, sorted(reached))

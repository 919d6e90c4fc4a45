"""The share of each class in each pixel, from classes that are drawn finer than the pixels."""

import operator
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from affine import Affine
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from qfl_dask.io.labels.amount_values import HoldsClasses
from qfl_dask.io.labels.layers import (
    NO_SHAPE,
    PARTLY,
    UNLABELLED,
    ZERO,
    blocks_to_read,
    shapes_of,
)
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.tiling import Tiling
from qfl_dask.jobs.windows import Windows, block_edges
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
    fine = Grid(
        grid.crs, grid.transform @ Affine.scale(1 / zoom), *(zoom * x for x in cube.shape[1:])
    )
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


def _pooled(numbers: Array, zoom: int, classes: Array, shapes: Array | None) -> tuple[Array, Array]:
    """A block's fractions (class, y, x), and why the pixels that have none lack them."""

    def counted(is_counted: Array) -> Array:
        rows = is_counted.reshape(-1, zoom, is_counted.shape[1]).sum(axis=1, dtype=np.uint16)
        return np.asarray(rows.reshape(len(rows), -1, zoom).sum(axis=2))

    counts = np.array([counted(classes == number) for number in numbers])
    totals = counts.sum(axis=0)
    is_known = totals >= _LEAST_COVER * zoom**2
    causes = np.where(~is_known & (totals > 0), PARTLY, NO_SHAPE).astype(np.int32)
    if shapes is not None:
        causes[~is_known & (counted(shapes == ZERO) > 0)] = ZERO
    return np.where(is_known, counts / totals.clip(1), np.nan), causes


def _blank(shape: tuple[int, int, int]) -> tuple[Array, Array]:
    return np.broadcast_to(np.nan, shape), np.broadcast_to(np.int32(NO_SHAPE), shape[1:])


class Fractions(NamedTuple):
    planes: list[da.Array]  # (y, x) for each class, with NaN where unknown
    causes: da.Array  # as in a layer's coordinate `shape`
    reached: list[tuple[int, int]]  # the blocks that may hold any


def _plane_of(block: tuple[Array, Array], index: int) -> Array:
    return np.asarray(block[0][index])


def fractions_of(layer: xr.DataArray, numbers: list[int], height: int, width: int) -> Fractions:
    """The lazy share of each of these classes, on a grid whose pixels the layer's cells nest in."""
    zoom, shapes = len(layer) // height, shapes_of(layer)
    tiling = Tiling(height, width, max(_FINE_SIDE // zoom, 1))
    edges, side, reached = list(map(block_edges, layer.data.chunks)), zoom * tiling.size, set()
    for index in blocks_to_read(layer):
        spans = zip(edges, index, strict=True)
        rows, columns = (range(x[i] // side, (x[i + 1] - 1) // side + 1) for x, i in spans)
        reached |= {(row, column) for row in rows for column in columns}
    windows = Windows(layer.data), None if shapes is None else Windows(shapes)

    def task(row: int, column: int) -> Task:
        spans = tiling.at(row, column)[1:]
        if (row, column) not in reached:
            return Task(None, _blank, (len(numbers), *(stop - start for start, stop in spans)))
        fine = [(zoom * start, zoom * stop) for start, stop in spans]
        return Task(None, _pooled, np.array(numbers), zoom, *(x and x.task(*fine) for x in windows))

    name = f"fractions-{tokenize(layer.data.name, numbers, zoom)}"
    both = Blocks(name, tiling.shape, task, [layer.data, *([] if shapes is None else [shapes])])

    def part(title: object, pick: Any, index: int, dtype: type) -> da.Array:
        def picking(*at: int) -> Task:
            return Task(None, pick, both.ref(*at), index)

        blocks = Blocks(f"{title}-{name}", tiling.shape, picking, [both])
        return blocks.as_array(tiling.chunks, dtype)

    planes = [part(index, _plane_of, index, np.float64) for index in range(len(numbers))]
    return Fractions(planes, part("causes", operator.getitem, 1, np.int32), sorted(reached))

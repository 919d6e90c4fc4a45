"""Labelled shapes onto a raster's grid. A pixel belongs to a polygon that holds its centre."""

from functools import partial
from typing import Any

import numpy as np
import shapely
import xarray as xr
from affine import Affine
from dask.base import tokenize
from dask.task_spec import Task
from rasterio.features import rasterize

from qfl_dask.errors import MAX_CLASSES, Elsewhere, InputError
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.io.gdal import environment
from qfl_dask.io.labels.vector_files import Shapes
from qfl_dask.io.rasters.grids import Grid, transformer
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.tiling import TILE_SIZE, Tile, Tiling
from qfl_dask.jobs.windows import block_edges
from qfl_dask.kernels import Array

UNLABELLED = np.iinfo(np.int64).min
NO_SHAPE, DISPUTED = 0, -1  # in the coordinate `shape`, which otherwise numbers them from 1

_NUDGE = Affine.translation(0, 1e-9)  # the identity would draw a warning


def _extent(geometries: Array, crs: Any) -> str:
    left, bottom, right, top = shapely.total_bounds(geometries)
    return f"({left:.8g}, {top:.8g}) to ({right:.8g}, {bottom:.8g}) in {crs or 'no CRS'}"


def in_pixels(geometries: Array, crs: Any, grid: Grid | None) -> Array:
    def convert(x: Array, y: Array) -> Any:
        assert grid is not None
        if crs and crs != grid.crs:
            x, y = transformer(crs.to_wkt(), grid.crs.to_wkt()).transform(x, y)
        if grid.crs and grid.crs.is_geographic and grid.bounds()[2] > 181:
            x = x % 360
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(~grid.transform @ (x, y), nan=-1e9, posinf=-1e9, neginf=-1e9)

    if grid is None:
        return geometries
    return np.asarray(shapely.transform(geometries, convert, interleaved=False))


def _centres(points: Array) -> Array:
    return np.floor(points + 1e-7) + 0.5


def _burn(geometries: Array, numbers: Array, ranks: Array, tile: Tile) -> Array:
    """The number of the shape at each pixel of a tile; DISPUTED where two classes overlap."""
    size = tile.y[1] - tile.y[0], tile.x[1] - tile.x[0]
    if not len(geometries):
        return np.broadcast_to(np.int32(NO_SHAPE), size)
    transform = Affine.translation(tile.x[0], tile.y[0])
    is_point = shapely.get_dimensions(geometries) == 0  # one on an edge is in the pixel after it
    geometries = np.where(is_point, shapely.transform(geometries, _centres), geometries)
    by_class = np.argsort(ranks, kind="stable")
    pairs = [(geometries[i].__geo_interface__, i + 1) for i in by_class]
    with environment():
        highest, lowest = (
            rasterize(order, size, transform=transform @ _NUDGE, dtype="int32")
            for order in (pairs, pairs[::-1])
        )
    ranks, numbers = np.append(-1, ranks), np.append(NO_SHAPE, numbers)
    return np.where(ranks[highest] == ranks[lowest], numbers[highest], DISPUTED).astype(np.int32)


def _burn_task(tree: shapely.STRtree, ranks: Array, tiling: Tiling, row: int, column: int) -> Task:
    tile = tiling.at(row, column)
    near = np.sort(tree.query(shapely.box(tile.x[0], tile.y[0], tile.x[1], tile.y[1])))
    return Task(None, _burn, tree.geometries[near], near + 1, ranks[near], tile)


def _blocks_reached(tree: shapely.STRtree, chunks: Any) -> list[tuple[int, int]]:
    """The row and column of each block that meets the bounds of a shape."""
    y, x = np.array(block_edges(chunks[0]))[:, None], np.array(block_edges(chunks[1]))
    boxes = shapely.box(x[:-1], y[:-1], x[1:], y[1:])
    return [divmod(at, len(x) - 1) for at in np.unique(tree.query(boxes.ravel())[0]).tolist()]


def _classes_of(numbers: Array, table: Array) -> Array:
    """Each pixel's class, from its shape's number. A block with no shape still takes no memory."""
    if not any(numbers.strides):
        return np.broadcast_to(table[numbers[0, 0]], numbers.shape)
    return table.take(numbers)


def _numbered(classes: Array, source: str) -> tuple[Array, dict[int, str]]:
    """Each shape's class number and, for text, the legend. Text is numbered from 1, sorted."""
    distinct, indices = np.unique(classes, return_inverse=True)
    if len(distinct) > MAX_CLASSES:
        raise InputError(f"{source} has {len(distinct):,} classes; the limit is {MAX_CLASSES:,}.")
    if isinstance(distinct[0], str):
        return indices + 1, dict(enumerate(distinct.tolist(), 1))
    return classes.astype(np.int64), {}


def burn(shapes: Shapes, source: str, cube: xr.DataArray, unlabelled: int | None) -> xr.DataArray:
    """Lazy (y, x) class numbers on the cube's grid, with each pixel's shape as a coordinate."""
    grid, (height, width) = Grid.of(cube), cube.shape[1:]
    has_geometry = ~(shapely.is_missing(shapes.geometries) | shapely.is_empty(shapes.geometries))
    has_class = (shapes.classes != NO_CLASS) & (shapes.classes != unlabelled)
    if not (usable := has_geometry & has_class).any():
        raise InputError(f"{source} has no feature with both a geometry and a class.")
    geometries, (ids, names) = shapes.geometries[usable], _numbered(shapes.classes[usable], source)
    mismatch = (
        f"{source} covers {_extent(geometries, shapes.crs)}, but {cube.encoding['source']} covers "
        f"{grid or f'{height}×{width} pixels with no georeference'}."
    )
    has_crs = bool(grid and grid.crs)
    if shapes.crs and not has_crs:
        raise InputError(f"{mismatch} Give the raster its CRS.")
    pixels = in_pixels(geometries, shapes.crs, None if shapes.units == "pixels" else grid)
    is_inside = shapely.intersects(shapely.box(0, 0, width, height), shapely.envelope(pixels))
    if has_crs and not shapes.crs and shapes.units == "crs":
        raise InputError(f"{mismatch} Name the labels' CRS with `crs` of `open_labels`.")
    if not is_inside.any():
        hint = " If their CRS is another, name it with `crs` of `open_labels`."
        raise Elsewhere(mismatch if shapes.units == "pixels" else mismatch + hint)

    pixels, owners = shapely.get_parts(pixels, return_index=True)  # each a shape of its own
    ids = ids[owners]
    ranks, tiling = np.unique(ids, return_inverse=True)[1], Tiling(height, width, 4 * TILE_SIZE)
    name = f"burn-{tokenize(shapely.to_wkb(pixels).tolist(), ranks, height, width)}"
    task = partial(_burn_task, tree := shapely.STRtree(pixels), ranks, tiling)
    numbers = Blocks(name, tiling.shape, task).as_array(tiling.chunks, np.int32)
    table = np.concatenate([[UNLABELLED], ids, [UNLABELLED]])
    classes = numbers.map_blocks(_classes_of, table, meta=np.empty((0, 0), np.int64))
    left_out = {
        "without a geometry": int(np.sum(~has_geometry)),
        "without a class": int(np.sum(has_geometry & ~has_class)),
        "off the raster": int(np.sum(~is_inside)),
    }
    attrs: dict[str, Any] = {"classes": np.unique(ids).tolist(), "features_left_out": left_out}
    attrs["has_polygons"] = bool(shapely.get_dimensions(geometries).any())  # or lines
    if not attrs["has_polygons"] and shapely.get_num_coordinates(pixels).max() == 1:
        x, y = np.floor(_centres(shapely.get_coordinates(pixels))).astype(np.int64).T
        points = np.column_stack([y, x, ids[~shapely.is_empty(pixels)]])  # two may share a pixel
        attrs["points"] = points[(y >= 0) & (y < height) & (x >= 0) & (x < width)]
    attrs |= {"class_names": names, "numbered_by_name": True} if names else {}
    labels = xr.DataArray(classes, {"shape": (("y", "x"), numbers)}, ("y", "x"), attrs=attrs)
    labels.encoding["blocks_reached"] = {classes.name: _blocks_reached(tree, classes.chunks)}
    return labels


def blocks_to_read(labels: xr.DataArray) -> list[tuple[int, ...]]:
    """The blocks that may hold a label: all, unless the array is still just as `burn` made it."""
    reached = labels.encoding.get("blocks_reached", {}).get(labels.data.name)
    return list(reached or np.ndindex(labels.data.numblocks))

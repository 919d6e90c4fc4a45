"""Rasterising labelled shapes whose coordinates are pixels.

A pixel belongs to a polygon that holds its centre. A polygon that holds none counts as a point.
"""

import json
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import shapely
import xarray as xr
from affine import Affine
from dask.base import tokenize
from dask.task_spec import Task
from rasterio.features import rasterize

from qfl_dask.io.gdal import environment
from qfl_dask.io.labels.layers import (
    DISPUTED,
    NO_SHAPE,
    REACHED,
    no_label,
    pixelwise,
)
from qfl_dask.io.labels.placing import holds_a_centre, pixel_centres
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.tiling import TILE_SIZE, Tile, Tiling
from qfl_dask.jobs.windows import block_edges
from qfl_dask.kernels import Array

BLOCK_SIZE = 4 * TILE_SIZE

_NUDGE = Affine.translation(0, 1e-9)  # the identity would draw a warning


def _burn(geometries: Array, numbers: Array, classes: Array, tile: Tile) -> Array:
    """The number of the shape at each pixel of a tile; DISPUTED where two classes overlap."""
    size = tile.y[1] - tile.y[0], tile.x[1] - tile.x[0]
    if not len(geometries):
        return np.broadcast_to(np.int32(NO_SHAPE), size)
    transform = Affine.translation(tile.x[0], tile.y[0]) @ _NUDGE
    by_class = np.argsort(classes, kind="stable")
    # GEOS writes GeoJSON several times faster than shapely builds `__geo_interface__`.
    shapes = map(json.loads, shapely.to_geojson(geometries[by_class]))
    pairs = list(zip(shapes, (by_class + 1).tolist(), strict=True))
    with environment():  # the last shape wins, so the two differ in class only where classes meet
        highest, lowest = (
            rasterize(order, size, transform=transform, dtype="int32")
            for order in (pairs, pairs[::-1])
        )
    inside = np.flatnonzero(highest != 0)
    last, first = highest.ravel()[inside] - 1, lowest.ravel()[inside] - 1
    highest.ravel()[inside] = np.where(classes[last] == classes[first], numbers[last], DISPUTED)
    return np.asarray(highest)


def _burn_task(
    tree: shapely.STRtree, numbers: Array, classes: Array, tiling: Tiling, row: int, column: int
) -> Task:
    tile = tiling.at(row, column)
    near = np.sort(tree.query(shapely.box(tile.x[0], tile.y[0], tile.x[1], tile.y[1])))
    return Task(None, _burn, tree.geometries[near], numbers[near], classes[near], tile)


def _blocks_reached(tree: shapely.STRtree, chunks: Any) -> list[tuple[int, int]]:
    """The row and column of each block that meets the bounds of a shape."""
    y, x = np.array(block_edges(chunks[0]))[:, None], np.array(block_edges(chunks[1]))
    boxes = shapely.box(x[:-1], y[:-1], x[1:], y[1:])
    return [divmod(at, len(x) - 1) for at in np.unique(tree.query(boxes.ravel())[0]).tolist()]


def _look_up(numbers: Array, keys: Array, labels: Array) -> Array:
    """Each pixel's label, from its shape's number. `keys` are the numbers, ascending."""
    found = np.full(numbers.shape, no_label(labels.dtype))
    has_shape = numbers > NO_SHAPE
    found[has_shape] = labels[np.searchsorted(keys, numbers[has_shape])]
    return found


def burnt(pixels: Array, numbers: Array, labels: Array, height: int, width: int) -> xr.DataArray:
    """The lazy layer of some shapes in pixels, each with a number from 1 and a label."""
    tiling, tree = Tiling(height, width, BLOCK_SIZE), shapely.STRtree(pixels)
    token = tokenize(b"".join(shapely.to_wkb(pixels)), numbers, labels, height, width)
    classes = np.unique(labels, return_inverse=True)[1]  # equal amounts agree, as a class does
    task = partial(_burn_task, tree, numbers, classes, tiling)
    shapes = Blocks(f"burn-{token}", tiling.shape, task).as_array(tiling.chunks, np.int32)
    keys, firsts = np.unique(numbers, return_index=True)
    look_up = partial(_look_up, keys=keys, labels=labels[firsts])
    meta = np.empty((0, 0), labels.dtype)
    plane = shapes.map_blocks(pixelwise, look_up, name=f"burnt-labels-{token}", meta=meta)
    layer = xr.DataArray(plane, {"shape": (("y", "x"), shapes)}, ("y", "x"))
    layer.encoding[REACHED] = {plane.name: _blocks_reached(tree, plane.chunks)}
    return layer


def means_by_pixel(pixels: Array, amounts: Array) -> Array:
    """The amounts of some shapes, where points at one place all take their mean."""
    is_point, amounts = shapely.get_dimensions(pixels) == 0, amounts.copy()
    spots = np.unique(shapely.get_coordinates(pixels[is_point]), axis=0, return_inverse=True)[1]
    means = np.bincount(spots, amounts[is_point]) / np.bincount(spots)
    amounts[is_point] = means[spots]
    return amounts


class Snapped(NamedTuple):
    pixels: Array  # the shapes
    is_used: Array
    is_crowded: Array  # small polygons in a pixel whose centre a polygon of another label holds


def snapped(pixels: Array, labels: Array, grid: Grid) -> Snapped:
    """Shapes in pixels, with points and small polygons moved to the centre of their pixel."""
    dimensions, pixels = shapely.get_dimensions(pixels), pixels.copy()
    is_small = dimensions == 2
    is_small[is_small] = ~holds_a_centre(pixels[is_small])
    is_point, is_large = is_small | (dimensions == 0), (dimensions == 2) & ~is_small
    inner = shapely.get_coordinates(shapely.point_on_surface(pixels[is_point]))
    pixels[is_point] = shapely.points(pixel_centres(inner))
    margin = np.where(dimensions == 1, 0, 0.499)  # a line labels every pixel that it crosses
    is_on = shapely.intersects(
        shapely.box(margin, margin, *[x - margin for x in (grid.width, grid.height)]), pixels
    )
    small, large = np.flatnonzero(is_small & is_on), np.flatnonzero(is_large)
    holders, held = shapely.STRtree(pixels[small]).query(pixels[large], "contains")
    is_crowded = np.zeros(len(pixels), bool)
    is_crowded[small[held[labels[large[holders]] != labels[small[held]]]]] = True
    return Snapped(pixels, is_on & ~is_crowded, is_crowded)

"""Labelled shapes onto a raster's grid. A pixel belongs to a polygon that holds its centre."""

from typing import Any

import dask.array as da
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
from qfl_dask.jobs.graphs import array_of
from qfl_dask.jobs.tiling import TILE_SIZE, Tile, Tiling
from qfl_dask.kernels import Array

UNLABELLED = np.iinfo(np.int64).min
NO_SHAPE, DISPUTED = 0, -1  # in the coordinate `shape`, which otherwise numbers them from 1

_NUDGE = Affine.translation(0, 1e-9)  # the identity would draw a warning


def _extent(geometries: Array, crs: Any) -> str:
    left, bottom, right, top = shapely.total_bounds(geometries)
    return f"({left:.8g}, {top:.8g}) to ({right:.8g}, {bottom:.8g}) in {crs or 'no CRS'}"


def _in_pixels(geometries: Array, crs: Any, grid: Grid | None) -> Array:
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
    """The shape at each pixel. The lowest and the highest class there must agree."""
    size = tile.y[1] - tile.y[0], tile.x[1] - tile.x[0]
    if not len(geometries):
        return np.broadcast_to(np.int32(NO_SHAPE), size)
    transform = Affine.translation(tile.x[0], tile.y[0])
    is_point = shapely.get_dimensions(geometries) == 0  # one on an edge is in the pixel after it
    geometries = np.where(is_point, shapely.transform(geometries, _centres), geometries)
    places = np.argsort(ranks, kind="stable")
    pairs = [(geometries[i].__geo_interface__, i + 1) for i in places]
    with environment():
        highest, lowest = (
            rasterize(order, size, transform=transform @ _NUDGE, dtype="int32")
            for order in (pairs, pairs[::-1])
        )
    ranks, numbers = np.append(-1, ranks), np.append(NO_SHAPE, numbers)
    return np.where(ranks[highest] == ranks[lowest], numbers[highest], DISPUTED).astype(np.int32)


def _numbered(classes: Array, source: str) -> tuple[Array, dict[int, str]]:
    """Text gets numbers from 1, in sorted order."""
    distinct, places = np.unique(classes, return_inverse=True)
    if len(distinct) > MAX_CLASSES:
        raise InputError(f"{source} has {len(distinct):,} classes; the limit is {MAX_CLASSES:,}.")
    if isinstance(distinct[0], str):
        return places + 1, dict(enumerate(distinct.tolist(), 1))
    return classes.astype(np.int64), {}


def burn(shapes: Shapes, source: str, cube: xr.DataArray, unlabelled: int | None) -> xr.DataArray:
    grid, (height, width) = Grid.of(cube), cube.shape[1:]
    has_place = ~(shapely.is_missing(shapes.geometries) | shapely.is_empty(shapes.geometries))
    has_class = (shapes.classes != NO_CLASS) & (shapes.classes != unlabelled)
    if not (usable := has_place & has_class).any():
        raise InputError(f"{source} has no feature with both a geometry and a class.")
    geometries, (ids, names) = shapes.geometries[usable], _numbered(shapes.classes[usable], source)
    mismatch = (
        f"{source} covers {_extent(geometries, shapes.crs)}, but {cube.encoding['source']} covers "
        f"{grid or f'{height}×{width} pixels with no georeference'}."
    )
    is_placed = bool(grid and grid.crs)
    if shapes.crs and not is_placed:
        raise InputError(f"{mismatch} Give the raster its CRS.")
    hint = "" if shapes.units == "pixels" else " If their CRS is another, name it with --label-crs."
    pixels = _in_pixels(geometries, shapes.crs, None if shapes.units == "pixels" else grid)
    is_inside = shapely.intersects(shapely.box(0, 0, width, height), shapely.envelope(pixels))
    if is_placed and not shapes.crs and shapes.units == "crs":
        raise InputError(f"{mismatch} Name the labels' CRS with --label-crs.")
    if not is_inside.any():
        raise Elsewhere(mismatch + hint)

    pixels, owners = shapely.get_parts(pixels, return_index=True)  # each a shape of its own
    ids = ids[owners]
    tree, tiling = shapely.STRtree(pixels), Tiling(height, width, 4 * TILE_SIZE)
    ranks = np.unique(ids, return_inverse=True)[1]

    def task(tile: Tile) -> Task:
        near = np.sort(tree.query(shapely.box(tile.x[0], tile.y[0], tile.x[1], tile.y[1])))
        return Task(None, _burn, pixels[near], near + 1, ranks[near], tile)

    name = f"burn-{tokenize(shapely.to_wkb(pixels).tolist(), ranks, height, width)}"
    numbers = array_of(name, tiling.tasks(task), tiling.chunks, np.int32, [])
    table = np.concatenate([[UNLABELLED], ids, [UNLABELLED]])
    classes: da.Array = numbers.map_blocks(table.take, meta=np.empty((0, 0), np.int64))
    left_out = {
        "without a geometry": int(np.sum(~has_place)),
        "without a class": int(np.sum(has_place & ~has_class)),
        "off the raster": int(np.sum(~is_inside)),
    }
    attrs: dict[str, Any] = {"classes": np.unique(ids).tolist(), "features_left_out": left_out}
    attrs["has_polygons"] = bool(shapely.get_dimensions(geometries).any())  # or lines
    if not attrs["has_polygons"] and shapely.get_num_coordinates(pixels).max() == 1:
        x, y = np.floor(_centres(shapely.get_coordinates(pixels))).astype(np.int64).T
        points = np.column_stack([y, x, ids[~shapely.is_empty(pixels)]])  # two may share a pixel
        attrs["points"] = points[(y >= 0) & (y < height) & (x >= 0) & (x < width)]
    attrs |= {"class_names": names, "numbered_by_name": True} if names else {}
    return xr.DataArray(classes, {"shape": (("y", "x"), numbers)}, ("y", "x"), attrs=attrs)

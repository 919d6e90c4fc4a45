"""Labelled shapes onto a raster's grid.

A pixel belongs to a polygon that holds its centre. A polygon that holds none counts as a point.
"""

from functools import cached_property, partial
from typing import Any

import numpy as np
import shapely
import xarray as xr
from affine import Affine
from dask.base import tokenize
from dask.task_spec import Task
from rasterio.features import rasterize

from qfl_dask.errors import Elsewhere, InputError
from qfl_dask.io.gdal import environment
from qfl_dask.io.labels.amount_values import averaged_by_pixel
from qfl_dask.io.labels.layers import (
    DISPUTED,
    NO_SHAPE,
    OFF_THE_RASTER,
    QUANTITIES,
    REACHED,
    UNLABELLED,
    USES,
    Use,
    pixelwise,
)
from qfl_dask.io.labels.periods import OUT_OF_PERIOD
from qfl_dask.io.labels.placing import holds_a_centre, in_crs, pixel_centres, shapes_near
from qfl_dask.io.labels.shapes import Shapes
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.series import series_of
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
    transform = Affine.translation(tile.x[0], tile.y[0])
    by_class = np.argsort(classes, kind="stable")
    pairs = [(geometries[i].__geo_interface__, i + 1) for i in by_class]
    with environment():
        highest, lowest = (
            rasterize(order, size, transform=transform @ _NUDGE, dtype="int32")
            for order in (pairs, pairs[::-1])
        )
    classes, numbers = np.append(UNLABELLED, classes), np.append(NO_SHAPE, numbers)
    is_agreed = classes[highest] == classes[lowest]
    return np.where(is_agreed, numbers[highest], DISPUTED).astype(np.int32)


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


def _look_up(numbers: Array, keys: Array, classes: Array) -> Array:
    """Each pixel's class, from its shape's number. `keys` are the numbers, ascending."""
    found = np.full(numbers.shape, UNLABELLED)
    has_shape = numbers > NO_SHAPE
    found[has_shape] = classes[np.searchsorted(keys, numbers[has_shape])]
    return found


def _burnt(pixels: Array, numbers: Array, classes: Array, height: int, width: int) -> xr.DataArray:
    tiling, tree = Tiling(height, width, BLOCK_SIZE), shapely.STRtree(pixels)
    name = f"burn-{tokenize(shapely.to_wkb(pixels).tolist(), numbers, classes, height, width)}"
    task = partial(_burn_task, tree, numbers, classes, tiling)
    shapes = Blocks(name, tiling.shape, task).as_array(tiling.chunks, np.int32)
    keys, firsts = np.unique(numbers, return_index=True)
    look_up = partial(_look_up, keys=keys, classes=classes[firsts])
    ids = shapes.map_blocks(pixelwise, look_up, meta=np.empty((0, 0), np.int64))
    layer = xr.DataArray(ids, {"shape": (("y", "x"), shapes)}, ("y", "x"))
    layer.encoding[REACHED] = {ids.name: _blocks_reached(tree, ids.chunks)}
    return layer


def _as_burnt(pixels: Array, classes: Array, grid: Grid) -> tuple[Array, Array, Array]:
    """Shapes in pixels, with points and small polygons moved to the centre of their pixel.

    Also returns which are on the raster, and which small ones yield to another class's polygon.
    """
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
    is_crowded[small[held[classes[large[holders]] != classes[small[held]]]]] = True
    return pixels, is_on & ~is_crowded, is_crowded


class ShapeLabels:
    """Shapes, indexed so that each raster costs only as much as the shapes that are on it."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes, self.name = shapes, shapes.source
        self.is_blank = not len(shapes.geometries)
        self.trees: dict[tuple[str, bool], shapely.STRtree] = {}
        self.attrs = shapes.listed.attrs | {
            "classes": np.unique(shapes.classes).tolist(),
            "has_polygons": bool(shapely.get_dimensions(shapes.geometries).any()),  # or lines
            "n_shapes": len(shapes.geometries),
        }
        if shapes.quantities:
            self.attrs[QUANTITIES] = shapes.quantities

    @cached_property
    def bounds(self) -> Array:
        return np.asarray(shapely.total_bounds(self.shapes.geometries))

    def _near(self, grid: Grid, is_swapped: bool = False) -> tuple[Array, Array]:
        if (key := (str(grid.crs), is_swapped)) not in self.trees:
            geometries = self.shapes.geometries
            geometries = shapely.transform(geometries, np.fliplr) if is_swapped else geometries
            crs = self.shapes.crs if grid.crs else None
            self.trees[key] = shapely.STRtree(in_crs(geometries, crs, grid.crs))
        return shapes_near(self.trees[key], grid)

    def _mismatch(self, cube: xr.DataArray) -> str:
        left, bottom, right, top = self.bounds
        theirs = Grid.of(cube) or "{}×{} pixels with no georeference".format(*cube.shape[1:])
        return (
            f"{self.name} covers ({left:.8g}, {top:.8g}) to ({right:.8g}, {bottom:.8g}) in "
            f"{self.shapes.crs or 'no CRS'}, but {cube.encoding['source']} covers {theirs}."
        )

    def _elsewhere(self, cube: xr.DataArray, grid: Grid) -> Elsewhere:
        if self.shapes.units == "pixels":
            return Elsewhere(self._mismatch(cube))
        if len(self._near(grid, is_swapped=True)[0]):
            axes = (
                "x and y" if not grid.crs or self.bounds.max() > 360 else "longitude and latitude"
            )
            return Elsewhere(
                f"{self.name} has {axes} swapped, it seems: only the other way round are its "
                f"labels on {cube.encoding['source']}. Swap the two columns, or the coordinates."
            )
        hint = "If their CRS is another, name it with `crs` of `open_labels`."
        return Elsewhere(f"{self._mismatch(cube)} {hint}")

    def _grid_for(self, cube: xr.DataArray) -> Grid:
        """The grid that takes the shapes' coordinates to the cube's pixels."""
        grid, shapes = Grid.of(cube), self.shapes
        has_crs = bool(grid and grid.crs)
        if shapes.crs and not has_crs and not self.is_blank:
            raise InputError(f"{self._mismatch(cube)} Give the raster its CRS.")
        if has_crs and not shapes.crs and shapes.units == "crs" and not self.is_blank:
            hint = "Name the labels' CRS with `crs` of `open_labels`."
            raise InputError(f"{self._mismatch(cube)} {hint}")
        if grid is None or shapes.units == "pixels":
            return Grid(None, Affine.identity(), *cube.shape[1:])
        return grid

    def on(self, cube: xr.DataArray) -> xr.DataArray:
        """The layer of these labels on a cube's grid. It is `Elsewhere` if none is on it."""
        shapes, grid = self.shapes, self._grid_for(cube)
        near, pixels = self._near(grid)
        attrs, elsewhere = self.attrs, OFF_THE_RASTER
        if shapes.periods and (series := series_of(cube)):
            if not (holds := shapes.periods.hold_for(series.dates)).any():
                raise Elsewhere(
                    f"No label in {self.name} holds for the dates of {series.source}, from "
                    f"{series.dates[0]} to {series.dates[-1]}. Check their periods."
                )
            near, pixels, elsewhere = near[holds[near]], pixels[holds[near]], OUT_OF_PERIOD
            if "classes" in attrs:
                attrs = attrs | {"classes": np.unique(shapes.classes[holds]).tolist()}
        pixels, is_used, is_crowded = _as_burnt(pixels, shapes.classes[near], grid)
        if not is_used.any() and not self.is_blank:
            raise self._elsewhere(cube, grid)
        used, pixels = near[is_used], pixels[is_used]
        classes = shapes.classes[used]
        if shapes.quantities:
            classes = averaged_by_pixel(pixels, classes)
        layer = _burnt(pixels, used + 1, classes, grid.height, grid.width)
        n_usable = int(shapes.features[-1]) + 1 if len(shapes.features) else 0
        features = shapes.features[used], shapes.features[near[is_crowded]]
        use = Use("feature(s)", shapes.unusable, n_usable, *features, elsewhere)
        layer.attrs = attrs | {"features_left_out": Use.left_out([use])}
        if not self.attrs["has_polygons"]:  # then each point is listed, as two may share a pixel
            x, y = np.floor(shapely.get_coordinates(pixels)).astype(np.int64).T
            layer.attrs["points"] = np.column_stack([y, x, shapes.classes[used]])
            if shapes.samples is not None:
                layer.attrs["point_samples"] = shapes.samples[used]
        layer.encoding |= {"source": self.name, USES: {self.name: use}}
        return layer

"""Where shapes lie on a raster: in its CRS, on its side of the antimeridian, and in its pixels."""

from typing import Any

import numpy as np
import shapely
from affine import Affine

from qfl_dask.io.rasters.grids import Grid, transformer
from qfl_dask.kernels import Array

_FAR = -1e15  # where a point goes that a projection cannot show
_TURN = 360
_LONG = 1e6  # pixels of outline, past which a polygon is not searched for a centre


def _moved(geometries: Array, transform: Affine) -> Array:
    moved = shapely.transform(geometries, lambda x, y: transform @ (x, y), interleaved=False)
    return np.asarray(moved)


def _unwrapped(geometries: Array) -> tuple[Array, Array]:
    """Shapes in degrees whose edges take the short way round; and which of them had to change.

    An edge that ends on the 180th or the prime meridian is taken as drawn, like that of a
    hemisphere.
    """
    points, owners = shapely.get_coordinates(geometries, return_index=True)
    x = points[:, 0]
    is_free = (x % 180 != 0) & (x != _FAR)
    is_edge = (owners[1:] == owners[:-1]) & is_free[1:] & is_free[:-1]
    turns = np.append(0, np.cumsum(np.round(np.diff(x) / _TURN) * is_edge))[: len(x)]
    turns -= turns[np.searchsorted(owners, owners)]
    points[:, 0] -= _TURN * turns
    is_changed = np.bincount(owners, turns != 0, len(geometries)) > 0
    if is_changed.any():
        geometries = shapely.set_coordinates(geometries.copy(), points)
    return geometries, is_changed


def _cut_at_antimeridian(geometries: Array) -> Array:
    """Shapes in degrees, in two pieces where they cross it, so that projections can show them."""
    geometries, is_crossing = _unwrapped(geometries)
    left, _, right, _ = shapely.bounds(geometries).T
    is_crossing |= ((left < 180) & (right > 180)) | ((left < -180) & (right > -180))
    geometries, world = geometries.copy(), shapely.box(-180, -90, 180, 90)
    for index in np.flatnonzero(is_crossing & (np.maximum(-left, right) < 2 * _TURN)):
        whole = np.array([shapely.make_valid(geometries[index])])
        turned = [_moved(whole, Affine.translation(x, 0))[0] for x in (-_TURN, 0, _TURN)]
        geometries[index] = shapely.union_all(shapely.intersection(turned, world))
    return geometries


def in_crs(geometries: Array, crs: Any, target: Any) -> Array:
    """Shapes in another CRS. With no `crs`, they are in it already."""

    def convert(x: Array, y: Array) -> Any:
        moved = transformer(crs.to_wkt(), target.to_wkt()).transform(x, y)
        return np.nan_to_num(moved, nan=_FAR, posinf=_FAR, neginf=_FAR)

    if crs and crs != target:
        if crs.is_geographic and not target.is_geographic:
            geometries = _cut_at_antimeridian(geometries)
        geometries = np.asarray(shapely.transform(geometries, convert, interleaved=False))
    return _unwrapped(geometries)[0] if target and target.is_geographic else geometries


def shapes_near(tree: shapely.STRtree, grid: Grid) -> tuple[Array, Array]:
    """The shapes of a tree in the grid's CRS whose bounds meet it: their indices, and in pixels.

    In degrees, a shape that lies across the seam of a global raster comes once for each side.
    """
    left, bottom, right, top = grid.bounds()
    indices, pixels = [], []
    for turn in (0, -_TURN, _TURN) if grid.crs and grid.crs.is_geographic else (0,):
        indices.append(np.sort(tree.query(shapely.box(left + turn, bottom, right + turn, top))))
        to_pixels = ~grid.transform @ Affine.translation(-turn, 0)
        pixels.append(_moved(tree.geometries[indices[-1]], to_pixels))
    return np.concatenate(indices), np.concatenate(pixels)


def pixel_centres(points: Array) -> Array:
    """The centre of the pixel that each (x, y) is in. One on an edge is in the pixel after it."""
    return np.floor(points + 1e-7) + 0.5


def _along_outlines(polygons: Array) -> tuple[Array, Array]:
    """Points at most half a pixel apart on the polygons' edges, and the polygon of each."""
    corners, owners = shapely.get_coordinates(polygons, return_index=True)
    edges = np.flatnonzero(owners[1:] == owners[:-1])
    steps = corners[edges + 1] - corners[edges]
    counts = np.ceil(2 * np.hypot(*steps.T)).astype(int)
    which = np.repeat(np.arange(len(edges)), counts)
    fractions = (np.arange(len(which)) - (np.cumsum(counts) - counts)[which]) / counts[which]
    return corners[edges][which] + fractions[:, None] * steps[which], owners[edges][which]


def holds_a_centre(polygons: Array) -> Array:
    """Whether each polygon, in pixels, holds the centre of any."""
    inner = pixel_centres(shapely.get_coordinates(shapely.point_on_surface(polygons)))
    holds = shapely.contains_xy(polygons, *inner.T) | ~(shapely.length(polygons) < _LONG)
    # Of the centres that a polygon holds, some are beside its outline.
    rest = np.flatnonzero(~holds)
    points, owners = _along_outlines(polygons[rest])
    shapely.prepare(polygons[rest])
    for step in (-0.5, -0.5), (-0.5, 0.5), (0.5, -0.5), (0.5, 0.5):
        is_held = shapely.contains_xy(polygons[rest][owners], *(np.floor(points + step) + 0.5).T)
        holds[rest[owners[is_held]]] = True
    return np.asarray(holds)

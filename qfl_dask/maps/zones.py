"""Zones to add up areas in. A pixel is in each zone that holds its centre."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import shapely
from affine import Affine
from dask.base import tokenize
from rasterio.crs import CRS
from rasterio.features import rasterize

from qfl_dask.errors import InputError, few
from qfl_dask.io.gdal import environment
from qfl_dask.io.labels.placing import in_crs, shapes_near
from qfl_dask.io.tables import find_column
from qfl_dask.io.vector_files import read_layer
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike, is_path
from qfl_dask.maps.class_maps import ClassMap
from qfl_dask.maps.counting import NO_ZONE

_NAME_COLUMNS = ("zone", "name", "zonename")
# A longer edge is cut up, since in another CRS it is a curve.
_LONGEST_DEGREES, _LONGEST_UNITS = 0.25, 25_000
_NUDGE = Affine.translation(0, 1e-9)  # the identity would draw a warning


def _names(frame: Any, field: str | None, source: str) -> pd.Series:
    """Each feature's zone: from `field`, a column of a usual name, or one that tells them apart."""
    columns = [name for name in frame if name != frame.active_geometry_name]
    chosen = find_column(columns, _NAME_COLUMNS if field is None else (field, field.casefold()))
    if field is not None and chosen is None:
        raise InputError(f"{source} has the columns {few(columns, 30)}, and no {field}.")
    if chosen is None:
        distinct = [x for x in columns if frame[x].dtype.kind != "f" and frame[x].is_unique]
        ranked = sorted(distinct, key=lambda name: frame[name].dtype.kind != "O")
        chosen = columns[0] if len(columns) == 1 else next(iter(ranked), None)
    numbers = pd.Series(range(1, len(frame) + 1), frame.index)
    if chosen is None:
        return numbers
    return frame[chosen].astype(object).fillna("feature " + numbers.astype(str))


@dataclass(frozen=True)
class TileZones:
    """The polygons near a tile, in pixels, and the number of each one's zone."""

    tile: Tile
    polygons: Array
    numbers: Array

    def masks(self) -> Iterator[tuple[int, tuple[slice, slice], Array]]:
        """Each zone that has pixels here, a window of the tile, and the mask of those in it.

        The pixels that are in no zone come last, as NO_ZONE.
        """
        (top, bottom), (left, right) = self.tile.y, self.tile.x
        is_outside = np.ones((bottom - top, right - left), bool)
        boxes = shapely.bounds(self.polygons) - [left, top, left, top]
        with environment():
            for zone, rows in pd.Series(self.numbers).groupby(self.numbers).indices.items():
                x0, y0 = np.floor(boxes[rows, :2].min(axis=0)).clip(0).astype(int)
                x1, y1 = np.ceil(boxes[rows, 2:].max(axis=0)).astype(int)
                window = slice(y0, y1), slice(x0, x1)
                if not is_outside[window].size:
                    continue
                transform = Affine.translation(left + x0, top + y0) @ _NUDGE
                shape = is_outside[window].shape
                inside = rasterize(self.polygons[rows], shape, transform=transform, dtype="uint8")
                if inside.any():
                    is_outside[window] &= inside == 0
                    yield zone, window, inside.view(bool)
        if is_outside.any():
            yield NO_ZONE, (slice(None), slice(None)), is_outside


@dataclass(frozen=True)
class PlacedZones:
    """Zones in the pixels of one map."""

    tree: shapely.STRtree
    numbers: Array

    def near(self, tile: Tile) -> TileZones:
        found = self.tree.query(shapely.box(tile.x[0], tile.y[0], tile.x[1], tile.y[1]))
        return TileZones(tile, self.tree.geometries[found], self.numbers[found])


@dataclass(frozen=True, eq=False)
class Zones:
    """Polygons with names. Those of one name are one zone."""

    source: str
    names: list[Any]
    polygons: Array
    numbers: Array  # each polygon's index in the names
    crs: Any

    @classmethod
    def read(cls, zones: "PathLike | pd.DataFrame", field: str | None, layer: str | None) -> Self:
        source = str(zones) if is_path(zones) else "The GeoDataFrame"
        try:
            frame: Any = read_layer(source, layer) if is_path(zones) else zones
        except InputError as error:
            raise type(error)(str(error).replace("`layer`", "`zone_layer`")) from None
        if getattr(frame, "active_geometry_name", None) is None or not len(frame):
            raise InputError(f"{source} has no polygons to serve as zones.")
        numbers, names = pd.factorize(_names(frame, field, source))
        shapes = shapely.force_2d(frame.geometry.to_numpy())
        if np.isin(shapely.get_dimensions(shapes), (0, 1)).any():
            raise InputError(f"{source} has points or lines, but zones are polygons.")
        is_crossed = ~shapely.is_valid(shapes)  # a crossed outline cannot be clipped
        shapes[is_crossed] = shapely.make_valid(
            shapes[is_crossed], method="structure", keep_collapsed=False
        )
        polygons, owners = shapely.get_parts(shapes, return_index=True)
        if not frame.crs:
            raise InputError(f"{source} has no CRS, so its zones cannot be placed. Give it one.")
        crs = CRS.from_wkt(frame.crs.to_wkt())
        return cls(source, names.tolist(), polygons, numbers[owners], crs)

    @cached_property
    def token(self) -> str:
        return tokenize(shapely.to_wkb(self.polygons).tolist(), self.numbers, str(self.crs))

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.polygons)

    @cached_property
    def _east(self) -> float:
        return float(shapely.total_bounds(self.polygons)[2])

    def on(self, mapped: ClassMap) -> PlacedZones:
        """The zones that reach a map, which must have a CRS."""
        grid = mapped.grid
        assert grid is not None
        polygons, numbers = self.polygons, self.numbers
        if self.crs != grid.crs:
            longest = _LONGEST_DEGREES if self.crs.is_geographic else _LONGEST_UNITS
            left, bottom, right, top = grid.bounds(self.crs)
            is_plain = np.isfinite([left, bottom, right, top]).all() and left < right
            if is_plain and not (self.crs.is_geographic and max(right, self._east) > 181):
                # Far from the map, its projection may fold ground back onto it.
                box = left - longest, bottom - longest, right + longest, top + longest
                near = self._tree.query(shapely.box(*box))
                polygons, numbers = shapely.clip_by_rect(polygons[near], *box), numbers[near]
            polygons = shapely.segmentize(polygons, longest)
        near, pixels = shapes_near(shapely.STRtree(in_crs(polygons, self.crs, grid.crs)), grid)
        return PlacedZones(shapely.STRtree(pixels), numbers[near])

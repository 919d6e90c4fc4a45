"""Where a raster's pixels lie on the ground."""

import functools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from pyproj import Transformer
from rasterio.crs import CRS
from rioxarray.rioxarray import affine_to_coords

from qfl_dask.errors import InputError
from qfl_dask.jobs.tiling import Span

GRID_MAPPING = "spatial_ref"  # the coordinate that holds the CRS

_PLACING_ATTRS = "crs", "transform", "grid_mapping"
_TOLERANCE = 0.25  # pixels


@functools.lru_cache
def transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def _is_north_up(transform: Affine) -> bool:
    return bool(transform.b == transform.d == 0)


def _is_in_degrees(crs: Any) -> bool:
    return bool(crs and crs.is_geographic and crs.units_factor[0].startswith("degree"))


@functools.lru_cache
def _parsed_crs(wkt: str) -> CRS:
    return CRS.from_user_input(wkt)


def crs_of(array: xr.DataArray) -> Any:
    """An array's CRS or None, as `array.rio.crs` gives it, but parsed once for all arrays."""
    mapping = array.coords.variables.get(array.rio.grid_mapping)
    wkt = mapping is not None and mapping.attrs.get("spatial_ref")
    return _parsed_crs(wkt) if wkt else array.rio.crs


@functools.lru_cache
def _grid_mapping_attrs(crs: str) -> dict[str, Any]:
    """The attributes by which CF and GDAL know a CRS."""
    return dict(xr.DataArray(0).rio.write_crs(crs)[GRID_MAPPING].attrs)


def declared_transform(array: xr.DataArray) -> Affine | None:
    """The transform in an array's attributes, which a crop leaves out of date."""
    mapping = array.coords.variables.get(array.rio.grid_mapping)
    with suppress(KeyError, TypeError, ValueError):
        if mapping is not None and "GeoTransform" in mapping.attrs:
            return Affine.from_gdal(*map(float, mapping.attrs["GeoTransform"].split()))
        return Affine(*array.attrs["transform"][:6])
    return None


def _spacing(
    coordinate: xr.Variable, lone_step: float, is_longitude: bool = False
) -> tuple[float, float]:
    """The first value and the step of an evenly spaced coordinate."""
    values = coordinate.values.astype(float)
    if is_longitude and len(values) > 2:  # 179.5 may be followed by -179.5
        values = np.unwrap(values, period=360)
    step = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else lone_step
    errors = values - values[0] - step * np.arange(len(values))
    if not step or np.abs(errors).max() > abs(step) * _TOLERANCE:
        raise InputError(
            f"The raster's {coordinate.dims[0]} coordinate is not evenly spaced, so it has no grid."
        )
    return values[0], step


class Overlap(NamedTuple):
    """The part of a grid that lies within some bounds."""

    spans: tuple[Span, Span]  # its rows and columns
    grid: "Grid"  # of that part, with longitudes as the bounds count them


@dataclass(frozen=True)
class Grid:
    """A raster's size and georeference. The transform takes (column, row) to the CRS."""

    crs: Any  # rasterio's, or None
    transform: Affine
    height: int
    width: int

    @classmethod
    def of(cls, array: xr.DataArray) -> "Grid | None":
        """An array's grid, if any. Coordinates overrule its transform, which a crop outdates."""
        crs, coords = crs_of(array), array.coords.variables
        is_mapped, has_axes = array.rio.grid_mapping in coords, {"x", "y"} <= set(coords)
        if not (crs or is_mapped or (has_axes and coords["x"].dtype.kind == "f")):
            return None
        stored = (declared_transform(array) if is_mapped else None) or Affine.identity()
        if has_axes and _is_north_up(stored):
            x, dx = _spacing(coords["x"], stored.a, _is_in_degrees(crs))
            y, dy = _spacing(coords["y"], stored.e)
            stored = Affine(dx, 0, x - dx / 2, 0, dy, y - dy / 2)
        elif {"row", "column"} <= set(coords):
            (x, dx), (y, dy) = _spacing(coords["column"], 1), _spacing(coords["row"], 1)
            stored = stored @ Affine(dx, 0, x + (1 - dx) / 2, 0, dy, y + (1 - dy) / 2)
        return cls(crs, stored, array.sizes["y"], array.sizes["x"])

    def attach(self, array: xr.DataArray) -> xr.DataArray:
        """The array with this grid's coordinates: x and y or, if it is rotated, row and column."""
        # rioxarray's `write_crs` and `write_transform` each copy the whole array, several times.
        coords: dict[Any, Any] = dict(array.coords.variables)
        if _is_north_up(self.transform):
            coords |= affine_to_coords(self.transform, self.width, self.height)
        else:
            coords |= {"row": ("y", np.arange(self.height)), "column": ("x", np.arange(self.width))}
        crs = self.crs or crs_of(array)
        mapping = _grid_mapping_attrs(crs.to_wkt() if isinstance(crs, CRS) else crs) if crs else {}
        placing = {"GeoTransform": " ".join(map(str, self.transform.to_gdal()))}
        coords[name := array.rio.grid_mapping] = xr.Variable((), 0, mapping | placing)
        attrs = {key: x for key, x in array.attrs.items() if key not in _PLACING_ATTRS}
        placed = xr.DataArray(array.variable, coords, name=array.name)
        placed.attrs, placed.encoding = attrs, array.encoding | {"grid_mapping": name}
        return placed

    @property
    def _box(self) -> GeoBox:
        return GeoBox((self.height, self.width), self.transform, None)

    @property
    def corners(self) -> list[tuple[float, float]]:
        """The (x, y) where the first row starts, where it ends, and where the last row ends."""
        return [self.transform @ at for at in ((0, 0), (self.width, 0), (self.width, self.height))]

    @property
    def size(self) -> int:
        return self.height * self.width

    @property
    def pixel_area(self) -> float:
        """In the units of the CRS, and rounded, so that grids of one resolution compare equal."""
        return float(f"{abs(self.transform.determinant):.4g}")

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.crs and self.crs.to_wkt(), tuple(self.transform[:6]), self.height, self.width

    def has_corners_of(self, other: "Grid") -> bool:
        ours, theirs = ([~self.transform @ at for at in grid.corners] for grid in (self, other))
        same_crs = not self.crs or not other.crs or self.crs is other.crs or self.crs == other.crs
        return same_crs and bool(np.abs(np.subtract(ours, theirs)).max() <= _TOLERANCE)

    def matches(self, other: "Grid") -> bool:
        is_as_large = (self.height, self.width) == (other.height, other.width)
        return is_as_large and self.has_corners_of(other)

    def window(self, rows: Span, columns: Span) -> "Grid":
        part = self._box[slice(*rows), slice(*columns)]
        return Grid(self.crs, part.transform, part.height, part.width)

    def scaled(self, across: float, down: float) -> "Grid":
        """A grid that covers the same ground, with pixels so many times as wide and as high."""
        height, width = (math.ceil(x - 1e-6) for x in (self.height / down, self.width / across))
        return Grid(self.crs, self.transform @ Affine.scale(across, down), height, width)

    def bounds(self, crs: Any = None) -> Sequence[float]:
        """Left, bottom, right and top, in this CRS or another. Longitudes may run past 180."""
        box = self._box.boundingbox.bbox
        if crs and self.crs and crs != self.crs:
            projection = transformer(self.crs.to_wkt(), crs.to_wkt())
            left, bottom, right, top = projection.transform_bounds(*box)
            is_across_antimeridian = right < left and _is_in_degrees(crs)
            return left, bottom, right + 360 if is_across_antimeridian else right, top
        return box

    def spans(self, bounds: Sequence[float], margin: int = 0) -> tuple[Span, Span] | None:
        """The rows and columns that reach into these bounds, if any do."""
        if not np.isfinite(bounds).all():
            return None
        pixels = np.array([~self.transform @ (x, y) for x in bounds[::2] for y in bounds[1::2]])
        left, top = np.floor(pixels.min(axis=0) + 1e-6 - margin).clip(0).tolist()
        right, bottom = np.ceil(pixels.max(axis=0) - 1e-6 + margin).tolist()
        rows, columns = (top, min(bottom, self.height)), (left, min(right, self.width))
        if rows[0] >= rows[1] or columns[0] >= columns[1]:
            return None
        return (int(rows[0]), int(rows[1])), (int(columns[0]), int(columns[1]))

    def overlaps(self, bounds: Sequence[float], margin: int = 0) -> list[Overlap]:
        """The parts that reach into these bounds. In degrees, a whole turn makes no difference."""
        found = []
        for turn in (0, -360, 360) if _is_in_degrees(self.crs) else (0,):
            turned = replace(self, transform=Affine.translation(turn, 0) @ self.transform)
            if spans := turned.spans(bounds, margin):
                found.append(Overlap(spans, turned.window(*spans)))
        return found

    def centres(self, rows: Any, columns: Any) -> Any:
        """The x and the y, in the CRS, of the centres of these pixels."""
        return self.transform @ (columns + 0.5, rows + 0.5)

    def __str__(self) -> str:
        first, _, last = (f"({x:.8g}, {y:.8g})" for x, y in self.corners)
        return f"{first} to {last} in {self.crs or 'no CRS'}"

"""The area that each pixel of a grid covers on the ground, in any CRS."""

import functools
from dataclasses import dataclass

import numpy as np
import pyproj

from qfl_dask.io.rasters.grids import Grid
from qfl_dask.jobs.tiling import Span
from qfl_dask.kernels import Array

SQUARE_METRES, HECTARE = "metre²", 10_000

# A projection that keeps areas this well all over a map, as UTM does, is taken at its word. Its
# areas then equal those that a GIS gives.
_TOLERANCE = 0.005
_FEW_NODES, _MANY_NODES = 9, 257


def _nodes(length: int, most: int) -> Array:
    return np.linspace(0, length - 1, min(length, most))


@functools.lru_cache(16)
def _measured(grid: Grid, most: int) -> Array:
    """Square metres of the ellipsoid in each pixel of an even lattice. NaN is off the Earth."""
    crs = pyproj.CRS(grid.crs.to_wkt())
    geodetic, ellipsoid = crs.geodetic_crs, crs.get_geod()
    assert geodetic is not None
    assert ellipsoid is not None
    unproject = pyproj.Transformer.from_crs(crs, geodetic, always_xy=True).transform
    radians = geodetic.axis_info[0].unit_conversion_factor
    columns, rows = np.meshgrid(_nodes(grid.width, most), _nodes(grid.height, most))

    def in_space(down: float, across: float) -> Array:
        """Positions from the Earth's centre, which have no seam at a pole or the antimeridian."""
        lon, lat = np.multiply(unproject(*grid.centres(rows + down, columns + across)), radians)
        radius = ellipsoid.a / np.sqrt(1 - ellipsoid.es * np.sin(lat) ** 2)
        x, y = radius * np.cos(lat) * [np.cos(lon), np.sin(lon)]
        return np.stack([x, y, radius * (1 - ellipsoid.es) * np.sin(lat)], axis=-1)

    with np.errstate(invalid="ignore"):
        sides = in_space(0.5, 0) - in_space(-0.5, 0), in_space(0, 0.5) - in_space(0, -0.5)
        return np.asarray(np.linalg.norm(np.cross(*sides), axis=-1))


@functools.lru_cache(16)
def _lattice(grid: Grid) -> Array:
    """The areas that others are interpolated from. Nodes off the Earth take the nearest one's."""
    areas = _measured(grid, _MANY_NODES)
    if np.isfinite(areas).all():
        return areas
    from scipy.ndimage import distance_transform_edt

    return np.asarray(areas[tuple(distance_transform_edt(np.isnan(areas), None, False, True))])


def _interpolated(values: Array, span: Span, length: int) -> Array:
    """Rows that are spread evenly over `length` pixels, at each pixel of the span."""
    at = np.arange(*span) * (len(values) - 1) / max(length - 1, 1)
    before = at.astype(int)
    after = np.minimum(before + 1, len(values) - 1)
    return np.asarray(values[before] + (at - before)[:, None] * (values[after] - values[before]))


@dataclass(frozen=True)
class PixelAreas:
    """The areas of a grid's pixels. They are in square metres if it has a CRS with a unit."""

    grid: Grid | None
    each: float | None  # None where pixels differ
    unit: str = SQUARE_METRES

    @classmethod
    def of(cls, grid: Grid | None) -> "PixelAreas":
        if grid is None:
            return cls(grid, 1.0, "pixels")
        nominal = abs(grid.transform.determinant)
        if not grid.crs:
            return cls(grid, nominal, "map units²")
        crs = pyproj.CRS(grid.crs.to_wkt())
        nominal *= crs.axis_info[0].unit_conversion_factor ** 2
        if crs.geodetic_crs is None:  # the flat grid of a site
            return cls(grid, nominal)
        is_distorted = np.abs(_measured(grid, _FEW_NODES) / nominal - 1) > _TOLERANCE
        return cls(grid, None if is_distorted.any() else nominal)

    def within(self, rows: Span, columns: Span) -> Array:
        """The (y, x) areas of the pixels in a window."""
        if self.each is not None:
            return np.broadcast_to(self.each, (rows[1] - rows[0], columns[1] - columns[0]))
        assert self.grid is not None
        across = _interpolated(_lattice(self.grid).T, columns, self.grid.width)
        return _interpolated(np.ascontiguousarray(across.T), rows, self.grid.height)

    @property
    def typical(self) -> float:
        """The area of a usual pixel."""
        return self.each or float(np.nanmedian(_measured(self.grid, _FEW_NODES)))

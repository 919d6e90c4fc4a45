"""A source of labelled shapes, and the layer that it gives on any raster."""

from functools import cached_property

import numpy as np
import shapely
import xarray as xr
from affine import Affine

from qfl_dask.errors import Elsewhere, InputError
from qfl_dask.io.labels.burning import burnt, means_by_pixel, snapped
from qfl_dask.io.labels.layers import (
    OFF_THE_RASTER,
    QUANTITIES,
    USES,
    Usage,
)
from qfl_dask.io.labels.periods import OUT_OF_PERIOD
from qfl_dask.io.labels.placing import in_crs, shapes_near
from qfl_dask.io.labels.shapes import Shapes
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.series import series_of
from qfl_dask.kernels import Array


class ShapeLabels:
    """Shapes, indexed so that each raster costs only as much as the shapes that are on it."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes, self.name = shapes, shapes.source
        self.is_blank = not len(shapes.geometries)
        self.trees: dict[tuple[str, bool], shapely.STRtree] = {}
        self.attrs = shapes.listed.attrs | {
            "has_polygons": bool(shapely.get_dimensions(shapes.geometries).any()),  # or lines
            "n_shapes": len(shapes.geometries),
        }
        if shapes.quantities:
            self.attrs[QUANTITIES] = shapes.quantities
        else:
            self.attrs["classes"] = np.unique(shapes.labels).tolist()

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
                attrs = attrs | {"classes": np.unique(shapes.labels[holds]).tolist()}
        pixels, is_used, is_crowded = snapped(pixels, shapes.labels[near], grid)
        if not is_used.any() and not self.is_blank:
            raise self._elsewhere(cube, grid)
        used, pixels = near[is_used], pixels[is_used]
        labels = shapes.labels[used]
        if shapes.quantities:
            labels = means_by_pixel(pixels, labels)
        layer = burnt(pixels, used + 1, labels, grid.height, grid.width)
        n_usable = int(shapes.features[-1]) + 1 if len(shapes.features) else 0
        features = shapes.features[used], shapes.features[near[is_crowded]]
        use = Usage("feature(s)", shapes.unusable, n_usable, *features, elsewhere)
        layer.attrs = attrs | {"features_left_out": Usage.left_out([use])}
        if not attrs["has_polygons"] and not shapes.quantities:  # two points may share a pixel
            x, y = np.floor(shapely.get_coordinates(pixels)).astype(np.int64).T
            layer.attrs["points"] = np.column_stack([y, x, labels])
            if shapes.samples is not None:
                layer.attrs["point_samples"] = shapes.samples[used]
        layer.encoding |= {"source": self.name, USES: {self.name: use}}
        return layer

"""A source of labels, read once however many rasters it serves: shapes, a raster, or a folder."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from rasterio.crs import CRS

from qfl_dask.errors import Elsewhere, InputError, ReadError
from qfl_dask.io.labels.adding import Piece, added
from qfl_dask.io.labels.amount_rasters import AmountRaster
from qfl_dask.io.labels.class_rasters import ClassRaster
from qfl_dask.io.labels.coordinates import HEADINGS
from qfl_dask.io.labels.label_rasters import LabelRaster
from qfl_dask.io.labels.layers import USES, Usage
from qfl_dask.io.labels.shape_labels import ShapeLabels
from qfl_dask.io.labels.shapes import LabelOptions, read_shapes
from qfl_dask.io.rasters.array_files import Wanted
from qfl_dask.io.rasters.folders import RASTER_SUFFIXES, is_folder, rasters_in
from qfl_dask.io.rasters.grids import Grid, transformer
from qfl_dask.io.rasters.opening import open_planes
from qfl_dask.io.tables import has_header, is_table
from qfl_dask.io.unreadable import UnknownFormat
from qfl_dask.io.vector_files import datasets_among, holds_vectors, why_not_vectors
from qfl_dask.locations import existing, is_path, locate, names_in, suffix_of
from qfl_dask.signatures import shown

Source: TypeAlias = "ShapeLabels | LabelRaster | TileLabels"

_DEGREES = CRS.from_epsg(4326)
_ROLES = re.compile(r"[\W_]*(?<![a-z])(image|img|label|mask|gt)s?(?![a-z])")


def _holds_shapes(path: str) -> bool:
    return is_table(path) or (suffix_of(path) not in RASTER_SUFFIXES and holds_vectors(path))


def _open_file(source: Any, options: LabelOptions) -> ShapeLabels | LabelRaster:
    if isinstance(source, pd.DataFrame):
        return ShapeLabels(read_shapes(source, options))
    if is_path(source) and _holds_shapes(str(source)):
        return ShapeLabels(read_shapes(str(source), options))
    try:
        is_picture = getattr(source, "ndim", 2) == 3 and not isinstance(source, xr.DataArray)
        planes = open_planes(source, Wanted(3 if is_picture else 2, options.variable))
    except UnknownFormat:
        if has_header(str(source), HEADINGS):
            return ShapeLabels(read_shapes(str(source), replace(options, is_text=True)))
        raise ReadError(
            f"{source} cannot be read as labels ({why_not_vectors(str(source))}). Labels are "
            "shapes or a raster in a format that GDAL reads, or a table of coordinates as UTF-8 "
            "text, .xlsx or .ods."
        ) from None
    planes = planes.rio.write_crs(options.given_crs) if options.crs else planes
    if options.amount:
        return AmountRaster(planes, options.unlabelled, is_path(source), options.amount)
    return ClassRaster(planes, options.unlabelled, is_path(source))


def _tile_name(path: str) -> str:
    """What an image and its labels have in common: tile_3, for tile_3_img.tif and tile_3_gt.png."""
    stem = path.rstrip("/").rpartition("/")[2].casefold()
    return _ROLES.sub("", stem.rpartition(".")[0] or stem).strip("_- ")


def _footprint(tile: ShapeLabels | LabelRaster) -> Any:
    """A box in degrees around a file's labels, or None if they have no CRS."""
    if isinstance(tile, LabelRaster):
        return shapely.box(*tile.grid.bounds(_DEGREES)) if tile.grid and tile.grid.crs else None
    if tile.is_blank or not tile.shapes.crs:
        return None
    to_degrees = transformer(tile.shapes.crs.to_wkt(), _DEGREES.to_wkt())
    left, bottom, right, top = to_degrees.transform_bounds(*tile.bounds)
    return shapely.box(left, bottom, right + 360 * (right < left), top)


class TileLabels:
    """A folder of label files. A raster takes the one of its own name, or else all it meets."""

    is_blank = False

    def __init__(self, folder: str, options: LabelOptions) -> None:
        self.name, location = shown(folder), locate(folder)
        others = (str(location / name) for name in datasets_among(names_in(location)))
        if not (files := rasters_in(location) or list(filter(_holds_shapes, others))):
            raise InputError(f"{folder} holds no labels: no rasters, vector files or tables.")
        self.tiles = [_open_file(file, replace(options, is_one_of_several=True)) for file in files]
        rasters = [x for x in self.tiles if isinstance(x, ClassRaster) and not x.listed.by_name]
        unsettled = [tile for tile in rasters if tile.zero_is_class is not True]
        zero_is_class = any(tile.marks_any() for tile in unsettled)  # 0 means the same in all
        for tile in unsettled:
            tile.zero_is_class = zero_is_class
        self.by_name = defaultdict(list)
        for number, file in enumerate(files):
            self.by_name[_tile_name(shown(file))].append(number)
        self.tree = shapely.STRtree(list(map(_footprint, self.tiles)))
        self.unplaced = [
            number
            for number, tile in enumerate(self.tiles)
            if isinstance(tile, ShapeLabels) and self.tree.geometries[number] is None
        ]

    def _near(self, grid: Grid | None) -> list[int]:
        if not grid or not grid.crs:
            return []
        left, bottom, right, top = grid.bounds(_DEGREES)
        turns = np.array([-360, 0, 360])
        found = self.tree.query(shapely.box(left + turns, bottom, right + turns, top))[1]
        return sorted({*found.tolist(), *self.unplaced})

    def _pieces(self, number: int, cube: xr.DataArray) -> list[Piece]:
        tile, target = self.tiles[number], Grid.of(cube)
        if not (isinstance(tile, LabelRaster) and tile.grid and tile.grid.crs and target):
            return [Piece(tile.on(cube))]
        parts = (overlap.spans for overlap in target.overlaps(tile.grid.bounds(target.crs)))
        return [
            Piece(tile.on_grid(target.window(y, x), cube.encoding["source"]), y[0], x[0])
            for y, x in parts
        ]

    def _reaching(self, numbers: list[int], cube: xr.DataArray) -> dict[int, list[Piece]]:
        """The pieces of those of these files that lie on a cube."""
        found = {}
        for number in numbers:
            with suppress(Elsewhere):
                if pieces := self._pieces(number, cube):
                    found[number] = pieces
        return found

    def on(self, cube: xr.DataArray) -> xr.DataArray:
        """The layer of these labels on a cube's grid. It is `Elsewhere` if none is on it."""
        namesakes = self.by_name.get(_tile_name(cube.encoding["source"]), [])
        found = self._reaching(namesakes, cube) or self._reaching(self._near(Grid.of(cube)), cube)
        if not found:
            raise Elsewhere(
                f"No file in {self.name} lies on {cube.encoding['source']}, or has its name."
            )
        layer = added([x for some in found.values() for x in some], *cube.shape[1:])
        use = Usage("file(s)", {}, len(self.tiles), np.array(list(found)), np.empty(0, int))
        layer.encoding[USES] = layer.encoding.get(USES, {}) | {self.name: use}
        return layer


def open_source(source: Any, options: LabelOptions) -> Source:
    """Read a file, folder, data frame or array of labels, as far as it is the same for any grid."""
    if is_path(source) and is_folder(str(existing(source))) and suffix_of(source) != ".gdb":
        return TileLabels(str(source), options)
    return _open_file(source, options)

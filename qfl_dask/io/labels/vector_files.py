"""Labelled shapes, from a vector file, a GeoDataFrame or a CSV of coordinates."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import shapely
from dask.base import tokenize
from rasterio.crs import CRS

from qfl_dask.errors import InputError, ReadError, few
from qfl_dask.io.classes import spelling_key, typed_classes
from qfl_dask.io.tables import class_column, find_column, read_table
from qfl_dask.kernels import Array
from qfl_dask.locations import existing, local_copy

_GEOGRAPHIC = ("lon", "longitude", "long", "lng"), ("lat", "latitude")
_PROJECTED = ("x", "easting", "xcoord", "pointx"), ("y", "northing", "ycoord", "pointy")
_PIXELS = ("col", "column"), ("row",)
_DESCRIBED = ("features", "geometry_type", "crs", "total_bounds", "fields")
_WKT = ("wkt", "geometry", "geom", "wktgeom")

Names: TypeAlias = Collection[str]


@dataclass(frozen=True)
class Shapes:
    geometries: Array  # None where there is none
    classes: Array
    crs: Any  # None if the file does not say
    units: str = "crs"  # or "pixels"; or "raster", for a table that may be in the raster's CRS


def _class_field(columns: Mapping[str, Any], field: str | None, path: str, names: Names) -> str:
    """The column that holds the class. `names` is the legend of any map that is being scored."""
    chosen, keys = class_column(list(columns), field, path), set(map(spelling_key, names))
    if field is None and keys:
        texts = {k: {x for x in typed_classes(v) if isinstance(x, str)} for k, v in columns.items()}
        named = [k for k, found in texts.items() if not keys.isdisjoint(map(spelling_key, found))]
        if named and chosen not in named:
            raise InputError(
                f"{path} has the field {chosen}, but the map's class names are in {named[0]}. "
                "Name the one that holds the true class with `field`."
            )
    return chosen


def _numbers(cells: pd.Series, path: str) -> Array:
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").astype(float)
    if len(bad := cells[~np.isfinite(numbers) & (cells != "")]):
        raise InputError(
            f"Line {bad.index[0]} of {path} has {bad.iloc[0]!r} for {cells.name}. Write a plain "
            "number, with no thousands separator."
        )
    return np.asarray(numbers)


def read_coordinates(path: str, field: str | None, is_projected: bool, names: Names) -> Shapes:
    """The shapes in a CSV file. `is_projected` prefers its x and y to its lon and lat."""
    pairs = (
        (_PROJECTED, _GEOGRAPHIC, _PIXELS) if is_projected else (_GEOGRAPHIC, _PROJECTED, _PIXELS)
    )
    table = read_table(path, [*(name for pair in pairs for name in pair[0]), *_WKT])
    found = {pair: [find_column(table, axis) for axis in pair] for pair in pairs}
    taken = [x for columns in found.values() for x in columns] + [wkt := find_column(table, _WKT)]
    column = _class_field({x: table[x] for x in table if x not in taken}, field, path, names)
    classes = typed_classes(table[column])
    if wkt:
        geometries = shapely.from_wkt(table[wkt].replace("", None).to_numpy(), on_invalid="ignore")
        if len(bad := table.index[shapely.is_missing(geometries) & (table[wkt] != "")]):
            raise InputError(f"Line {bad[0]} of {path} has no valid WKT in '{wkt}'.")
        return Shapes(geometries, classes, None, "raster")
    if (pair := next((pair for pair in pairs if all(found[pair])), None)) is None:
        raise InputError(f"{path} needs the columns lon and lat, x and y, row and col, or wkt.")
    x, y = (_numbers(table[name], path) + 0.5 * (pair is _PIXELS) for name in found[pair])
    points: Array = shapely.points(np.nan_to_num(x), np.nan_to_num(y))
    points[np.isnan(x + y)] = None
    if pair is _GEOGRAPHIC:
        return Shapes(points, classes, CRS.from_epsg(4326))
    return Shapes(points, classes, None, "pixels" if pair is _PIXELS else "raster")


def vector_layers(path: str) -> list[str]:
    """The names of a file's layers that have a geometry. QGIS keeps styles in one without."""
    import pyogrio

    existing(path)
    try:
        return [name for name, geometry in pyogrio.list_layers(local_copy(path)) if geometry]
    except pyogrio.errors.DataSourceError as error:
        raise ReadError(f"{path} cannot be read as vectors: {error}") from None


def describe_vectors(path: str) -> dict[str, Any]:
    import pyogrio

    layers = {name: pyogrio.read_info(local_copy(path), name) for name in vector_layers(path)}
    return {
        name: {key: np.asarray(about[key]).tolist() for key in _DESCRIBED}
        for name, about in layers.items()
    }


def read_layer(path: str, layer: str | None) -> Any:
    """The GeoDataFrame of the named layer of a vector file, or of its only one."""
    import pyogrio

    layers = vector_layers(path)
    if layer not in layers and (layer or len(layers) != 1):
        raise InputError(f"{path} has the layers {few(layers)}. Name one with `layer`.")
    options = {"on_invalid": "fix", "datetime_as_string": True}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL's remarks on what it has repaired
            return pyogrio.read_dataframe(local_copy(path), layer or layers[0], **options)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeError) as error:
        raise ReadError(f"{path} cannot be read as vectors: {error}") from None


def shapes_in(frame: Any, source: str, field: str | None, names: Names) -> Shapes:
    """The geometries and classes of a GeoDataFrame. `names` is the legend of any map to score."""
    if not len(frame):
        raise InputError(f"{source} has no features.")
    columns = {str(name): x for name, x in frame.items() if x.dtype.name != "geometry"}
    column = _class_field(columns, field, source, names)
    if pd.api.types.is_float_dtype(cells := columns[column]) and (cells.dropna() % 1).any():
        raise InputError(f"'{column}' of {source} holds fractions, not classes. Set `field`.")
    crs = CRS.from_wkt(frame.crs.to_wkt()) if frame.crs else None
    is_known = crs and (crs.is_geographic or crs.is_projected)
    geometries = shapely.force_2d(frame.geometry.to_numpy())
    return Shapes(geometries, typed_classes(cells), crs if is_known else None)


def name_of_frame(frame: pd.DataFrame) -> str:
    """What messages call a GeoDataFrame. Shapes are told apart by source, so each has its own."""
    if getattr(frame, "active_geometry_name", None) not in frame:
        raise InputError("A table of labels must be a GeoDataFrame with a geometry, or a CSV file.")
    return f"GeoDataFrame {tokenize(frame.geometry.bounds.to_numpy())[:6]}"

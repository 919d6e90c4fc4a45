"""The geometries in a table: coordinates in two columns, or WKT or GeoJSON in one."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import shapely
from rasterio.crs import CRS

from qfl_dask.errors import InputError
from qfl_dask.io.classes import NO_NUMBER
from qfl_dask.io.tables import find_column
from qfl_dask.kernels import Array

_GEOGRAPHIC = ("lon", "longitude", "long", "lng"), ("lat", "latitude")
_PROJECTED = ("x", "easting", "xcoord", "pointx"), ("y", "northing", "ycoord", "pointy")
_PIXELS = ("col", "column"), ("row",)
_WHOLE_SHAPES = ("wkt", "geometry", "geom", "wktgeom", ".geo")  # the last is Earth Engine's

HEADINGS = (*_GEOGRAPHIC[0], *_PROJECTED[0], *_PIXELS[0], *_WHOLE_SHAPES)

_NUMBER = r"(\d+(?:\.\d+)?)"
_ANGLE = re.compile(
    rf"([NSEW]?)\s*([+-]?){_NUMBER}(?:[°ºd:\s]+(?:{_NUMBER}(?:['′’m:\s]+{_NUMBER}?)?)?)?"
    r"""["″”'′’s\s]*([NSEW]?)"""
)


class Located(NamedTuple):
    """Where the rows of a table lie."""

    geometries: Array  # None where there is none
    crs: Any  # None if the source does not say
    units: Literal["crs", "pixels", "raster"] = "crs"  # "raster": perhaps the raster's CRS
    columns: tuple[str | None, ...] = ()  # that hold positions


def _degrees(text: str, hemispheres: str) -> float:
    """An angle such as 50°33'05.5"N or W 3 12.5 in degrees; NaN if it is none on this axis."""
    if not (found := _ANGLE.fullmatch(text if "m" in text else text.upper().replace("D", "d"))):
        return np.nan
    before, sign, degrees, minutes, seconds, after = found.groups("0")
    if before + after not in ("", *hemispheres) or max(float(minutes), float(seconds)) > 60:
        return np.nan
    size = float(degrees) + float(minutes) / 60 + float(seconds) / 3600
    return -size if sign == "-" or before + after == hemispheres[1] else size


def _numbers(cells: pd.Series, source: str, hemispheres: str = "") -> Array:
    """A column of coordinates, with NaN for blanks. `hemispheres` allows angles, as in "NS"."""
    cells = cells.mask(cells.str.upper().isin(NO_NUMBER), "")
    texts = cells.str.replace(",", ".")
    numbers = pd.to_numeric(texts, errors="coerce").astype(float)
    if hemispheres and (unread := numbers.isna() & (cells != "")).any():
        numbers[unread] = [_degrees(text, hemispheres) for text in texts[unread]]
    if len(bad := cells[~np.isfinite(numbers) & (cells != "")]):
        advice = "Write a plain number, with no thousands separator."
        if hemispheres:
            advice = "Write decimal degrees, or degrees, minutes and {} or {}.".format(*hemispheres)
            if np.isfinite(_degrees(texts[bad.index[0]], "NS" if hemispheres == "EW" else "EW")):
                advice = "Longitude and latitude look swapped. Swap the columns' names."
        raise InputError(
            f"Line {bad.index[0]} of {source} has {bad.iloc[0]!r} for {cells.name}. {advice}"
        )
    return np.asarray(numbers)


def _whole_shapes(cells: pd.Series, source: str) -> Located:
    is_json = cells.str.startswith("{").any()
    parse: Any = shapely.from_geojson if is_json else shapely.from_wkt
    geometries = parse(np.where(cells == "", None, cells), on_invalid="ignore")
    if len(bad := cells.index[shapely.is_missing(geometries) & (cells != "")]):
        kind = "GeoJSON" if is_json else "WKT"
        raise InputError(f"Line {bad[0]} of {source} has no valid {kind} in '{cells.name}'.")
    if is_json:
        return Located(geometries, CRS.from_epsg(4326))
    return Located(geometries, None, "raster")


def locate_rows(table: pd.DataFrame, source: str, is_projected: bool) -> Located:
    """The geometry of each row. `is_projected` prefers x and y to lon and lat."""
    pairs = [_PROJECTED, _GEOGRAPHIC] if is_projected else [_GEOGRAPHIC, _PROJECTED]
    found = {pair: [find_column(table, axis) for axis in pair] for pair in [*pairs, _PIXELS]}
    whole = find_column(table, _WHOLE_SHAPES)
    taken = (whole, *(x for columns in found.values() for x in columns))
    texts = {x: table[x].astype(object).fillna("").astype(str) for x in taken if x}
    filled = [x for x, names in found.items() if all(n and (texts[n] != "").any() for n in names)]
    if whole:
        located = _whole_shapes(texts[whole], source)
        if not filled or shapely.get_num_coordinates(located.geometries).any():
            return located._replace(columns=taken)
    if not filled:
        raise InputError(f"{source} needs the columns lon and lat, x and y, row and col, or wkt.")
    pair = filled[0]
    hemispheres = ("EW", "NS") if pair is _GEOGRAPHIC else ("", "")
    x, y = (
        _numbers(texts[str(name)], source, letters) + 0.5 * (pair is _PIXELS)
        for name, letters in zip(found[pair], hemispheres, strict=True)
    )
    points: Array = shapely.points(np.nan_to_num(x), np.nan_to_num(y))
    points[np.isnan(x + y)] = None
    if pair is _GEOGRAPHIC:
        return Located(points, CRS.from_epsg(4326), columns=taken)
    return Located(points, None, "pixels" if pair is _PIXELS else "raster", taken)

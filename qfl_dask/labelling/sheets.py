"""A sheet is a table of pixels or images with an empty `class`. Filled in, it is a labels file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from affine import Affine

from qfl_dask.errors import InputError
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.io.outputs.geopackages import geopackage_plan, write_points
from qfl_dask.io.outputs.staging import Output, writing
from qfl_dask.io.rasters.grids import Grid, transformer
from qfl_dask.io.tables import write_csv
from qfl_dask.kernels import Array
from qfl_dask.labelling.page import Classes, View, labelling_page
from qfl_dask.locations import Location, PathLike, suffix_of

MOST_ON_A_PAGE = 2000

_DECIMALS = 9  # of a degree, a tenth of a millimetre


def require_sheet(path: PathLike, count: int = 0) -> None:
    """Refuse a name that no sheet can have, and a page of too many rows."""
    if suffix_of(path) not in (".gpkg", ".csv", ".html"):
        raise InputError(f"{path} must end in .gpkg for QGIS, .csv, or .html for a page.")
    if suffix_of(path) == ".html" and count > MOST_ON_A_PAGE:
        raise InputError(
            f"A page holds {MOST_ON_A_PAGE:,} pictures at most, not {count:,}. Lower `count`, or "
            "write a .gpkg or .csv."
        )


def pixel_table(
    raster: xr.DataArray, rows: Array, cols: Array, columns: Mapping[str, Any]
) -> pd.DataFrame:
    """The sheet for some pixels: `row`, `col`, their centres, an empty `class`, then `columns`.

    `x` and `y` are in the raster's CRS, which `attrs["crs"]` holds as WKT. On Earth, `lon` and
    `lat` follow them, so that the CSV says where it lies by itself.
    """
    grid = Grid.of(raster) or Grid(None, Affine.identity(), *raster.shape[-2:])
    x, y = grid.centres(np.asarray(rows), np.asarray(cols))
    crs = grid.crs.to_wkt() if grid.crs else None
    centres = {"x": x, "y": y} | in_degrees(x, y, crs)
    table = pd.DataFrame({"row": rows, "col": cols} | centres).round(_DECIMALS)
    table = table.assign(**{"class": NO_CLASS}, **{k: np.asarray(x) for k, x in columns.items()})
    table.attrs["crs"] = crs
    return table


def in_degrees(x: Array, y: Array, crs: str | None) -> dict[str, Array]:
    """The `lon` and `lat` of points, or nothing if their CRS does not place them on Earth."""
    from pyproj.exceptions import ProjError

    try:
        lon, lat = transformer(crs or "", "EPSG:4326").transform(x, y, errcheck=True)
    except ProjError:  # no CRS, a local grid, or another planet's
        return {}
    return {"lon": lon, "lat": lat}


def _write_points(table: pd.DataFrame, target: Location) -> None:
    import geopandas

    points = geopandas.points_from_xy(table["x"], table["y"])
    points[table["x"].isna().to_numpy()] = None
    frame = geopandas.GeoDataFrame(table, geometry=points, crs=table.attrs.get("crs"))
    write_points(frame, target, target.stem)


@contextmanager
def staged_sheet(path: PathLike, overwrite: bool) -> Iterator[Location]:
    """The local file to write a sheet to. It moves to `path` if all goes well."""
    output = Output.at(path, overwrite)
    with writing(output, geopackage_plan(output.path)) as job:
        yield job.target


def write_sheet(
    table: pd.DataFrame,
    target: Location,
    classes: Classes,
    views: Sequence[Sequence[View]],
    title: str,
) -> None:
    """Write a sheet to a local file. Only a page reads the classes, the views and the title."""
    match suffix_of(target):
        case ".csv":
            write_csv(target, [{str(name): cells.tolist() for name, cells in table.items()}])
        case ".gpkg":
            _write_points(table, target)
        case _:
            page = labelling_page(table, views, classes, title, f"{target.stem}.csv")
            target.write_text(page, "utf-8")

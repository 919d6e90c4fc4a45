"""Labels for a raster, from any source."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr
from rasterio.crs import CRS
from rasterio.errors import CRSError

from qfl_dask.errors import Elsewhere, InputError
from qfl_dask.io.labels.burning import UNLABELLED, burn
from qfl_dask.io.labels.class_rasters import class_ids, on_grid_of
from qfl_dask.io.labels.vector_files import name_of_frame, read_coordinates, read_layer, shapes_in
from qfl_dask.io.rasters.array_files import Wanted
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import (
    VECTOR_SUFFIXES,
    Raster,
    identity_of,
    is_raster,
    open_planes,
    open_stored,
)
from qfl_dask.io.rasters.raster_lists import RasterList, open_rasters
from qfl_dask.io.tables import is_table
from qfl_dask.locations import is_path, locate, suffix_of

Rasters: TypeAlias = "Raster | Sequence[Raster] | RasterList"
Labels: TypeAlias = "Raster | pd.DataFrame"  # the table must be a GeoDataFrame
Example: TypeAlias = tuple[xr.DataArray, xr.DataArray]  # a raster, and its labels


def _as_crs(crs: Any) -> Any:
    try:
        return crs and CRS.from_user_input(int(crs) if str(crs).isdecimal() else crs)
    except CRSError as error:
        raise InputError(f"{crs} is not a CRS, such as EPSG:32633: {error}") from None


def _require_north_up(cube: xr.DataArray, labels: str) -> None:
    if (grid := Grid.of(cube)) and grid.crs and grid.transform.e > 0:
        raise InputError(
            f"{cube.encoding['source']} is stored from south to north, and {labels} has no "
            "georeference to say which way up it is. Give it one."
        )


def open_labels(
    source: Labels,
    *,
    like: "Raster | None" = None,
    field: str | None = None,
    layer: str | None = None,
    crs: Any = None,
    variable: str | None = None,
    unlabelled: int | None = None,
) -> xr.DataArray:
    """Open polygons, points, a CSV of coordinates or a raster as lazy int64 (y, x) class numbers.

    Shapes come from a file or a GeoDataFrame. Pixels with no class hold `attrs["nodata"]`, the
    lowest int64. Text classes are numbered from 1 in sorted order, and `attrs["class_names"]` has
    their names.

    Parameters
    ----------
    like : the raster whose grid the labels are brought to.
    field, layer : the attribute that holds the class, and the layer that holds the shapes.
    crs : the labels' CRS, where their file gives none or a wrong one.
    variable : the array to take from a file that has several.
    unlabelled : a number that is no class. In a raster, so are nodata, NaN and masked pixels; and
        where nothing is marked in these ways, those that hold 0.
    """
    cube, crs = None if like is None else open_stored(like), _as_crs(crs)
    is_frame, path = isinstance(source, pd.DataFrame), str(source) if is_path(source) else ""
    if is_frame or suffix_of(path) in VECTOR_SUFFIXES or is_table(path):
        name = name_of_frame(source) if is_frame else path
        if cube is None:
            raise InputError(f"{name} holds shapes, which need a raster to lie on. Pass `like`.")
        legend = cube.attrs.get("class_names", {}).values()
        if is_table(path):
            shapes = read_coordinates(path, field, bool(crs and crs.is_projected), legend)
        else:
            shapes = shapes_in(source if is_frame else read_layer(path, layer), name, field, legend)
        labels = burn(replace(shapes, crs=crs or shapes.crs), name, cube, unlabelled)
    else:
        planes = open_planes(source, Wanted(2, variable))
        name = planes.encoding["source"]
        labels = class_ids(planes.rio.write_crs(crs) if crs else planes, unlabelled)
        if path and cube is not None and not Grid.of(labels):
            _require_north_up(cube, name)
        labels = labels if cube is None else on_grid_of(cube, labels, name)
    if cube is not None and (grid := Grid.of(cube)):
        labels = grid.attach(labels)
    labels = labels.rename("labels").assign_attrs(nodata=UNLABELLED)
    labels.encoding["source"] = name
    return labels


def _paired(cubes: Sequence[xr.DataArray], sources: Sequence[Any], **options: Any) -> list[Example]:
    """Cubes, each with its labels. Labels that several share need not reach every one."""
    keys = [str(source) if is_path(source) else id(source) for source in sources]
    untried, examples = Counter(keys), []
    for cube, source, key in zip(cubes, sources, keys, strict=True):
        try:
            examples.append((cube, open_labels(source, like=cube, **options)))
        except Elsewhere:
            untried[key] -= 1
            if not untried[key]:
                raise
    return examples


def as_examples(
    rasters: Rasters, labels: "Labels | Sequence[Labels] | None" = None, **options: Any
) -> list[Example]:
    """Open one raster or several, each paired with its labels.

    `labels` is one source for all rasters or a list with one for each. By default they are those
    that a manifest or `open_rasters` gave. `options` are arguments of `open_labels`.
    """
    if is_path(rasters) and not is_raster(locate(str(rasters))):
        rasters = open_rasters(str(rasters))
    listed: Any = rasters if isinstance(rasters, list | tuple | RasterList) else [rasters]
    cubes = list(map(open_stored, listed))
    sources: Any = labels if isinstance(labels, list | tuple) else [labels] * len(cubes)
    if isinstance(rasters, RasterList):
        given = {name: value for name, value in options.items() if value is not None}
        options = {**rasters.label_options, **given}
        if labels is None:
            sources = [raster.labels for raster in rasters.files]
    if not cubes or len(sources) != len(cubes):
        raise InputError(f"{len(cubes)} scene(s) need as many sets of labels, not {len(sources)}.")
    for cube, source in zip(cubes, sources, strict=True):
        if source is None:
            raise InputError(f"{cube.encoding['source']} has no labels. Name them with `labels`.")
    return _paired(cubes, sources, **options)


def examples_identity(examples: Sequence[Example]) -> object:
    """A value that changes if these rasters or their labels do, or the way that they are read."""
    return [(identity_of(cube), identity_of(labels), labels.attrs) for cube, labels in examples]

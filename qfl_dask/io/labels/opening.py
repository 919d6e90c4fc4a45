"""Labels for a raster, from any source."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import xarray as xr
from rasterio.crs import CRS
from rasterio.errors import CRSError

from qfl_dask.errors import Elsewhere, InputError
from qfl_dask.io.labels.burning import UNLABELLED, burn
from qfl_dask.io.labels.class_rasters import class_ids, on_grid_of
from qfl_dask.io.labels.vector_files import read_shapes
from qfl_dask.io.rasters.array_files import Wanted
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import (
    VECTOR_SUFFIXES,
    Raster,
    identity_of,
    is_raster,
    open_planes,
    open_raster,
)
from qfl_dask.io.rasters.raster_lists import RasterList, open_rasters
from qfl_dask.io.tables import is_table
from qfl_dask.locations import is_path, locate, suffix_of

Rasters: TypeAlias = "Raster | Sequence[Raster] | RasterList"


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
    source: Raster,
    *,
    like: "Raster | None" = None,
    field: str | None = None,
    layer: str | None = None,
    crs: Any = None,
    variable: str | None = None,
    unlabelled: int | None = None,
) -> xr.DataArray:
    """Open polygons, points, a CSV of coordinates or a raster as lazy int64 (y, x) class numbers.

    Pixels with no class hold `attrs["nodata"]`, the lowest int64. Text classes are numbered from 1
    in sorted order, and `attrs["class_names"]` has their names.

    Parameters
    ----------
    like : the raster whose grid the labels are brought to.
    field, layer : the attribute that holds the class, and the layer that holds the shapes.
    crs : the labels' CRS, where their file gives none or a wrong one.
    variable : the array to take from a file that has several.
    unlabelled : a number that is no class. In a raster, so are nodata, NaN and masked pixels; and
        where nothing is marked in these ways, those that hold 0.
    """
    cube, crs = None if like is None else open_raster(like), _as_crs(crs)
    if is_path(source) and (suffix_of(name := str(source)) in VECTOR_SUFFIXES or is_table(name)):
        if cube is None:
            raise InputError(f"{name} holds shapes, which need a raster to lie on. Pass `like`.")
        legend = cube.attrs.get("class_names", {}).values()
        shapes = read_shapes(name, field, layer, bool(crs and crs.is_projected), legend)
        labels = burn(replace(shapes, crs=crs or shapes.crs), name, cube, unlabelled)
    else:
        planes = open_planes(source, Wanted(2, variable))
        name = planes.encoding["source"]
        labels = class_ids(planes.rio.write_crs(crs) if crs else planes, unlabelled)
        if is_path(source) and cube is not None and not Grid.of(labels):
            _require_north_up(cube, name)
        labels = labels if cube is None else on_grid_of(cube, labels, name)
    if cube is not None and (grid := Grid.of(cube)):
        labels = grid.attach(labels)
    labels = labels.rename("labels").assign_attrs(nodata=UNLABELLED)
    labels.encoding["source"] = name
    return labels


def open_examples(
    cubes: Sequence[xr.DataArray], sources: Sequence[Any], **options: Any
) -> list[tuple[xr.DataArray, xr.DataArray]]:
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
    cube: "Rasters", labels: "Raster | Sequence[Raster] | None" = None, **options: Any
) -> list[tuple[xr.DataArray, xr.DataArray]]:
    """Each raster with its labels: ones that they share, a list of their own, or a manifest's."""
    if is_path(cube) and not is_raster(locate(str(cube))):
        cube = open_rasters(str(cube))
    listed: Any = cube if isinstance(cube, list | tuple | RasterList) else [cube]
    cubes = [open_raster(x) for x in listed]
    layers: Any = labels if isinstance(labels, list | tuple) else [labels] * len(cubes)
    if isinstance(cube, RasterList):
        options = {**cube.label_options, **{k: v for k, v in options.items() if v is not None}}
        layers = [raster.labels for raster in cube.files] if labels is None else layers
    if not cubes or len(layers) != len(cubes):
        raise InputError(f"{len(cubes)} scene(s) need as many sets of labels, not {len(layers)}.")
    if bare := [x.encoding["source"] for x, y in zip(cubes, layers, strict=True) if y is None]:
        raise InputError(f"{bare[0]} has no labels. Name them with `labels`.")
    return open_examples(cubes, layers, **options)


def examples_identity(examples: Sequence[tuple[xr.DataArray, xr.DataArray]]) -> object:
    """Changes if any of these rasters or their labels do, or the way that they are read."""
    return [(identity_of(cube), identity_of(labels), labels.attrs) for cube, labels in examples]

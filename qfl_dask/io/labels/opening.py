"""Labels for rasters, from any sources."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from qfl_dask.errors import Elsewhere, InputError
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.labels.adding import Piece, added
from qfl_dask.io.labels.amount_layers import amounts_of, paired_amounts
from qfl_dask.io.labels.label_rasters import LabelRaster
from qfl_dask.io.labels.layers import UNLABELLED
from qfl_dask.io.labels.numbering import in_one_legend
from qfl_dask.io.labels.periods import seasons_of
from qfl_dask.io.labels.shape_labels import ShapeLabels
from qfl_dask.io.labels.shapes import LabelOptions
from qfl_dask.io.labels.sources import Source, open_source
from qfl_dask.io.rasters.folders import is_raster
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import Raster, identity_of, open_stored, stored_form
from qfl_dask.io.rasters.raster_lists import RasterList, open_rasters
from qfl_dask.io.resampling import at_one_pixel_size
from qfl_dask.locations import absolute, is_path, locate

Rasters: TypeAlias = "Raster | Sequence[Raster] | RasterList"
Labels: TypeAlias = "Raster | pd.DataFrame"  # the table must have a geometry, or coordinates
Example: TypeAlias = tuple[xr.DataArray, xr.DataArray]  # a raster, and its labels


def _by_key(sources: Any) -> dict[object, Any]:
    """One source or a list of them, each once, by a key that tells them apart."""
    is_listed = isinstance(sources, list | tuple) and not any(
        isinstance(x, list | tuple) or getattr(x, "ndim", 2) < 2
        for x in sources  # rows of pixels
    )
    listed = sources if is_listed else [sources]
    if not listed:
        raise InputError("Name at least one source of `labels`.")
    return {absolute(str(x)) if is_path(x) else id(x): x for x in listed}


def _finished(layer: xr.DataArray, cube: xr.DataArray | None) -> xr.DataArray:
    grid = None if cube is None else Grid.of(cube)
    placed = grid.attach(layer) if grid else layer.copy(deep=False)
    placed.name, placed.attrs["nodata"] = "labels", UNLABELLED
    return placed


def _open_sources(labels: dict[object, Any], options: LabelOptions) -> dict[object, Source]:
    options = replace(options, is_one_of_several=len(labels) > 1)
    sources = {key: open_source(source, options) for key, source in labels.items()}
    if all(source.is_blank for source in sources.values()):
        name = next(iter(sources.values())).name
        what = "an amount" if options.amount else "a class"
        raise InputError(f"{name} has no feature with both a geometry and {what}. Fill those in.")
    return sources


def _seasons(cube: xr.DataArray, sources: Iterable[Source]) -> list[xr.DataArray]:
    periods = (source.shapes.periods for source in sources if isinstance(source, ShapeLabels))
    return seasons_of(cube, list(filter(None, periods)))


def _paired(
    cubes: Sequence[xr.DataArray], labels: Sequence[Any], by_season: bool = True, **reading: Any
) -> list[Example]:
    """The cubes that labels reach, each with the sum of its own. Every source must reach one.

    `labels` has an item for each cube, and `reading` is `LabelOptions`. With `by_season`, a series
    of several years gives an example for each season that the labels' periods mark.
    """
    groups = list(map(_by_key, labels))
    options = LabelOptions(**reading, legend=cubes[0].attrs.get("class_names", {}).values())
    sources = _open_sources({key: x for group in groups for key, x in group.items()}, options)
    examples, reached, misses = [], set[Source](), dict[Source, Elsewhere]()
    for whole, group in zip(cubes, groups, strict=True):
        own = [sources[key] for key in group]
        for cube in _seasons(whole, own) if by_season else [whole]:
            pieces = []
            for source in own:
                try:
                    pieces.append(Piece(source.on(cube)))
                    reached.add(source)
                except Elsewhere as error:
                    misses.setdefault(source, error)
            if pieces:
                examples.append((cube, _finished(added(pieces, *cube.shape[1:]), cube)))
    for source, miss in misses.items():
        if source not in reached:
            raise miss
    return examples


@guards_inputs()
def open_labels(
    source: "Labels | Sequence[Labels]",
    *,
    like: "Raster | None" = None,
    field: str | None = None,
    layer: str | None = None,
    crs: Any = None,
    variable: str | None = None,
    unlabelled: int | str | None = None,
) -> xr.DataArray:
    """Open shapes, a table of coordinates, a raster or a folder as lazy int64 (y, x) class numbers.

    Shapes come from a file or a GeoDataFrame. The sources in a list add up. Pixels with no class
    hold `attrs["nodata"]`, the lowest int64. Text classes that have no codes are numbered from 1 in
    sorted order. `attrs["class_names"]` and `attrs["class_colours"]` have any names and colours.

    Parameters
    ----------
    like : the raster whose grid the labels are brought to.
    field, layer : the attribute that holds the class, and the layer or sheet that holds the shapes.
    crs : the labels' CRS, where their file gives none or a wrong one.
    variable : the array to take from a file that has several.
    unlabelled : a number, name or colour that is no class. In a raster, so are nodata, NaN and
        masked pixels; and where nothing is marked in these ways, those that hold 0 or are black.
    """
    reading: dict[str, Any] = {
        "field": field, "layer": layer, "crs": crs, "variable": variable, "unlabelled": unlabelled
    }  # fmt: skip
    if like is not None:
        return _paired([open_stored(like)], [source], by_season=False, **reading)[0][1]
    first, *others = _by_key(source).values()
    opened = open_source(first, LabelOptions(**reading))
    if others or not isinstance(opened, LabelRaster):
        what = "is one of several" if others else "holds shapes or tiles"
        raise InputError(f"{opened.name} {what}, which need a raster to lie on. Pass `like`.")
    return _finished(opened.on_own_grid(), None)


@guards_inputs()
def open_amounts(
    source: "Labels | Sequence[Labels]",
    *,
    like: Raster,
    field: str | Sequence[str] | None = None,
    fractions: bool | None = None,
    **options: Any,
) -> xr.DataArray:
    """Open labels as lazy floats on a raster's grid: (y, x), or (quantity, y, x) for several.

    Unknown amounts are NaN. A raster has one amount in each band, and is averaged if it is finer.
    A polygon's amount holds at each of its pixels, and points in one pixel give their mean.

    Parameters
    ----------
    source, like, options : as for `open_labels`. 0 is an amount, unless it is `unlabelled`.
    field : the attribute that holds the amount, or several.
    fractions : whether the labels are classes that are finer than the pixels. The amounts are then
        the share of each class in each pixel. By default they are if they are text, have a legend
        or "class" or "code" in their title, or are a finer raster of up to 20 whole numbers.
    """
    reading: dict[str, Any] = options | {"field": field, "fractions": fractions}
    [(_, layer)] = as_examples(like, [source], quantity=True, **reading)
    amounts = amounts_of(layer)
    return amounts if len(amounts) > 1 else amounts.isel(quantity=0, drop=True)


def as_examples(
    rasters: Rasters,
    labels: "Labels | Sequence[Labels] | None" = None,
    *,
    keeps_grids: bool = False,
    quantity: bool = False,
    **options: Any,
) -> list[Example]:
    """Open one raster or several, each paired with its labels, and all in one legend.

    `labels` is one source for all rasters, or a list with an item for each. A list of any other
    length adds up, as does an item that is a list. By default the labels are those that a manifest
    or `open_rasters` gave. `options` are arguments of `open_labels`. Without `keeps_grids`, the
    rasters are first brought to one pixel size. With `quantity` the labels are amounts, and
    `options` are arguments of `open_amounts`.
    """
    if is_path(rasters) and not is_raster(locate(str(rasters))):
        rasters = open_rasters(str(rasters))
    if isinstance(rasters, RasterList):
        cubes = list(map(stored_form, rasters))
    else:
        cubes = list(map(open_stored, rasters if isinstance(rasters, list | tuple) else [rasters]))
    if not cubes:
        raise InputError("Name at least one raster.")
    cubes = cubes if keeps_grids else at_one_pixel_size(cubes)
    is_one_each = isinstance(labels, list | tuple) and len(labels) == len(cubes)
    sources: Any = labels if is_one_each else [labels] * len(cubes)
    if isinstance(rasters, RasterList):
        given = {name: value for name, value in options.items() if value is not None}
        options = {**rasters.label_options, **given}
        if labels is None:
            sources = [raster.labels for raster in rasters.files]
    for cube, source in zip(cubes, sources, strict=True):
        if source is None:
            raise InputError(f"{cube.encoding['source']} has no labels. Name them with `labels`.")
    if quantity:
        return paired_amounts(partial(_paired, labels=sources), cubes, **options)
    reached, layers = zip(*_paired(cubes, sources, **options), strict=True)
    return list(zip(reached, in_one_legend(layers), strict=True))


def examples_identity(examples: Sequence[Example]) -> object:
    """A value that changes if these rasters or their labels do, or the way that they are read."""
    return [(identity_of(cube), identity_of(labels), labels.attrs) for cube, labels in examples]

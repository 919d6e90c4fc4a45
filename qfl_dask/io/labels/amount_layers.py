"""The amounts of every quantity in some labels, as one layer.

Such a layer has one class, 0, wherever all its amounts are known, so that it is sampled as any
other. The amounts are its coordinates `amount0` and so on, named in `attrs["quantities"]`.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.labels.amount_fields import HoldsClasses, WantedAmount, require_few
from qfl_dask.io.labels.fractions import classes_in, finer_stand_in, fractions_of
from qfl_dask.io.labels.layers import (
    NOT_CLASSES_HINT,
    OF_CLASSES,
    QUANTITIES,
    REACHED,
    UNLABELLED,
    USES,
    ClassList,
    blocks_to_read,
    common_quantities,
    shapes_of,
)
from qfl_dask.io.labels.numbering import in_one_legend
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.reshaping import concatenate, with_band_axis
from qfl_dask.kernels import Array

Pairs: TypeAlias = list[tuple[xr.DataArray, xr.DataArray]]  # rasters, each with its labels

_KEPT = "has_polygons", "features_left_out"


def _known(*planes: Array) -> Array:
    if not any(planes[0].strides) and np.isnan(planes[0].flat[0]):
        return np.broadcast_to(UNLABELLED, planes[0].shape)
    return np.where(np.isfinite(planes).all(axis=0), 0, UNLABELLED)


def _layer(
    cube: xr.DataArray,
    origin: xr.DataArray,
    planes: Sequence[da.Array],
    shapes: da.Array | None,
    reached: Sequence[tuple[int, ...]],
) -> xr.DataArray:
    """A layer of these amounts on a cube's grid. `origin` is the layer that they are from."""
    known = da.map_blocks(_known, *planes, meta=np.empty((0, 0), np.int64))
    coords = {f"amount{number}": (("y", "x"), plane) for number, plane in enumerate(planes)}
    coords |= {} if shapes is None else {"shape": (("y", "x"), shapes)}
    attrs = {name: origin.attrs[name] for name in _KEPT if name in origin.attrs}
    layer = xr.DataArray(known, coords, ("y", "x"), "labels", attrs | {"nodata": UNLABELLED})
    layer = grid.attach(layer) if (grid := Grid.of(cube)) else layer
    layer.encoding |= {x: origin.encoding[x] for x in ("source", USES) if x in origin.encoding}
    layer.encoding[REACHED] = {known.name: list(reached)}
    return layer


def _paired_fractions(
    pair: Callable[..., Pairs], cubes: Sequence[xr.DataArray], found: HoldsClasses, **options: Any
) -> Pairs:
    stand_ins = [finer_stand_in(cube, found) for cube in cubes]
    reached, layers = zip(*pair(stand_ins, **options), strict=True)
    legends, owners = in_one_legend(layers, merge_namesakes=True), list(map(id, stand_ins))
    if "points" in layers[0].attrs:
        raise InputError(
            f"{found} Fractions come from polygons or a raster, and not from points. Name a "
            f"column of amounts with `field`. {NOT_CLASSES_HINT}"
        )
    numbers = sorted(set().union(*map(classes_in, legends)))
    names = [ClassList.of(legends[0]).names.get(number) or str(number) for number in numbers]
    require_few(names, layers[0].encoding["source"], "classes", NOT_CLASSES_HINT)
    if not names:
        raise InputError(f"{layers[0].encoding['source']} has 0 labelled pixels.")
    attrs, pairs = {QUANTITIES: names, OF_CLASSES: True, "has_polygons": False}, []
    for stand_in, classes in zip(reached, legends, strict=True):
        cube = cubes[owners.index(id(stand_in))]
        layer = _layer(cube, classes, *fractions_of(classes, numbers, *cube.shape[1:]))
        pairs.append((cube, layer.assign_attrs(attrs)))
    return pairs


def paired_amounts(
    pair: Callable[..., Pairs],
    cubes: Sequence[xr.DataArray],
    fractions: bool | None = None,
    **options: Any,
) -> Pairs:
    """The cubes that labels reach, each with its layer of amounts.

    `pair` takes cubes and the options of labels, and pairs each cube with one layer: of classes,
    or of the one quantity that the option `amount` asks for.
    """
    try:
        each = [pair(cubes, amount=WantedAmount(0, fractions), **options)]
    except HoldsClasses as found:
        if fractions is False:
            raise
        return _paired_fractions(pair, cubes, found, **options)
    names, pairs = common_quantities([layer for _, layer in each[0]]), []
    each += [pair(cubes, amount=WantedAmount(i, False), **options) for i in range(1, len(names))]
    for number, (cube, first) in enumerate(each[0]):
        planes = [pairs_of_one[number][1].data for pairs_of_one in each]
        layer = _layer(cube, first, planes, shapes_of(first), blocks_to_read(first))
        pairs.append((cube, layer.assign_attrs({QUANTITIES: names})))
    return pairs


def amounts_of(layer: xr.DataArray) -> xr.DataArray:
    """A layer's lazy (quantity, y, x), with NaN where they are unknown."""
    names = layer.attrs[QUANTITIES]
    titles = [f"amount{number}" for number in range(len(names))]
    data = concatenate([with_band_axis(xr.DataArray(layer[x].data)).data for x in titles])
    coords = dict(layer.drop_vars(titles).coords.variables) | {"quantity": np.array(names, object)}
    attrs = {"nodata": np.nan, "band_names": names, "has_polygons": layer.attrs.get("has_polygons")}
    amounts = xr.DataArray(data, coords, ("quantity", "y", "x"), "amounts", attrs)
    amounts.encoding["source"] = layer.encoding["source"]
    return amounts

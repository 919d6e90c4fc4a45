"""Rasters of class numbers."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import List, Task, TaskRef

from qfl_dask.errors import InputError
from qfl_dask.io.classes import UNCLASSIFIED
from qfl_dask.io.labels.burning import UNLABELLED
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.regridding import regrid
from qfl_dask.io.rasters.reshaping import only_band, with_band_axis, without_pixels
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.jobs.blocks import Blocks, Stage
from qfl_dask.kernels import Array

_NO_CLASS_NAMES = (
    "", UNCLASSIFIED, "unlabelled", "unlabeled", "undefined", "unknown", "background", "none",
    "nodata", "no data", "masked pixels",
)  # fmt: skip


def _is_marked(block: Array, markers: list[Any]) -> Array:
    marked: Array = np.isnan(block)
    for marker in markers:
        marked |= block == marker
    return marked


def _flag(block: Array, markers: list[Any]) -> Array:
    return np.full((1, 1), _is_marked(block, markers).any())


def _flag_task(plane: da.Array, markers: list[Any], *index: int) -> Task:
    return Task(None, _flag, TaskRef((plane.name, *index)), markers)


def _any_task(flags: Stage, *_: int) -> Task:
    return Task(None, np.any, List(*(flags.ref(*index) for index in flags.indices())), axis=0)


def _any_marked(plane: da.Array, markers: list[Any]) -> da.Array | bool:
    """Whether any pixel is NaN or holds a marker. If the pixels must tell, they are read once."""
    if not markers and plane.dtype.kind != "f":
        return False
    name, task = f"flags-{tokenize(plane.name, markers)}", partial(_flag_task, plane, markers)
    if plane.npartitions == 1:
        return Blocks(name, (1, 1), task, [plane]).as_array(((1,), (1,)), bool)
    title = "Looking for nodata in the labels"
    flags = Stage(name, plane.numblocks, task, [plane], title=title)
    found = Stage(f"any-{name}", (1, 1), partial(_any_task, flags), [flags], title=title)
    return found.as_array(((1,), (1,)), bool)


def _class_ids(
    block: Array, zero_is_class: Array | bool, markers: list[Any], declared: Any, source: str
) -> Array:
    if not zero_is_class and declared is not None and (block == 0).any():
        raise InputError(
            f"{source} declares {declared} as nodata but never uses it, so 0 may be a class or the "
            "background. Give `unlabelled=0`, or another number if 0 is a class."
        )
    marked = _is_marked(block, markers if zero_is_class else [*markers, 0])
    values = block[~marked]
    if block.dtype.kind == "f" and not np.all((abs(values) < 2**53) & (values == values.round())):
        raise InputError(f"{source} must hold whole class numbers. Is it the right file?")
    if not len(values):
        return np.broadcast_to(np.int64(UNLABELLED), block.shape)
    ids = np.full(block.shape, UNLABELLED)
    ids[~marked] = values
    return ids


def class_ids(planes: xr.DataArray, unlabelled: int | None) -> xr.DataArray:
    """A raster of one band as lazy int64 (y, x) class numbers, with UNLABELLED for no class.

    Zero is a class if the legend names it, or if something else marks the unlabelled pixels.
    """
    source, declared = planes.encoding["source"], nodata_of(planes)
    if len(planes) != 1:
        raise InputError(f"{source} has {len(planes)} bands, but labels are one band of classes.")
    layout, plane = without_pixels(planes).isel(band=0, drop=True), only_band(planes.data)
    if declared == UNLABELLED and unlabelled is None:  # opened before
        return layout.copy(deep=False, data=plane)
    names = {int(number): name for number, name in layout.attrs.get("class_names", {}).items()}
    markers = [marker for marker in (declared, unlabelled) if marker is not None]
    is_zero_named = names.get(0, "").casefold() not in _NO_CLASS_NAMES
    is_settled = unlabelled is not None or declared == 0 or is_zero_named
    zero_is_class = is_settled or _any_marked(plane, markers)
    unclassified = [number for number, name in names.items() if name.casefold() == UNCLASSIFIED]
    arguments = zero_is_class, markers + unclassified, declared, source
    ids = plane.map_blocks(_class_ids, *arguments, meta=np.empty((0, 0), np.int64))
    attrs = {name: layout.attrs[name] for name in ("crs",) if name in layout.attrs}
    return xr.DataArray(ids, layout.coords, layout.dims, attrs=attrs | {"class_names": names})


def on_grid_of(cube: xr.DataArray, labels: xr.DataArray, source: str) -> xr.DataArray:
    """The labels on the cube's grid. Each pixel takes the label nearest its centre."""
    grid, target, theirs = Grid.of(labels), Grid.of(cube), cube.encoding["source"]
    if grid and target and not target.matches(grid):
        if not grid.crs or not target.crs:
            raise InputError(
                f"{source} covers {grid}, but {theirs} covers {target}. Give both a CRS, or put "
                "the labels on its grid."
            )
        planes = with_band_axis(labels).data
        ids = only_band(regrid(planes, grid, target, "nearest", UNLABELLED, (source, theirs)))
        return xr.DataArray(ids, dims=labels.dims, attrs=labels.attrs | {"crs": target.crs})
    if labels.shape != cube.shape[1:]:
        raise InputError(
            "{} has {}×{} pixels, but {} has {}×{} in {} bands. Put the labels on its grid, or "
            "set `band_axis` if its axes are mistaken.".format(
                source, *labels.shape, theirs, *cube.shape[1:], len(cube)
            )
        )
    return labels

"""Rasters of class numbers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import List, Task, TaskRef

from qfl_dask.errors import InputError, few
from qfl_dask.io.classes import UNCLASSIFIED, spelling_key
from qfl_dask.io.labels.colour_masks import colour_classes
from qfl_dask.io.labels.label_rasters import LabelRaster
from qfl_dask.io.labels.layers import AMOUNTS_HINT, NO_SHAPE, UNLABELLED, ZERO, ClassList, pixelwise
from qfl_dask.io.rasters.reshaping import only_band
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.jobs.blocks import Blocks, Stage, blocks_of
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.kernels import Array

_DROPPED_ZERO = -(2**60)  # marks a zero that is no class, until the labels are on their grid
_NO_CLASS_NAMES = (
    "", UNCLASSIFIED, "unlabelled", "unlabeled", "undefined", "unknown", "background", "none",
    "nodata", "no data", "masked pixels",
)  # fmt: skip


def _is_marked(block: Array, markers: Sequence[Any]) -> Array:
    marked: Array = np.isnan(block) if block.dtype.kind == "f" else np.zeros(block.shape, bool)
    for marker in markers:
        marked |= block == marker
    return marked


def _flag(block: Array, markers: Sequence[Any]) -> Array:
    return np.full((1, 1), _is_marked(block, markers).any())


def _flag_task(plane: da.Array, markers: Sequence[Any], *index: int) -> Task:
    return Task(None, _flag, TaskRef((plane.name, *index)), markers)


def _any_task(flags: Stage, *_: int) -> Task:
    return Task(None, np.any, List(*(flags.ref(*index) for index in flags.indices())), axis=0)


def _any_marked(plane: da.Array, markers: Sequence[Any]) -> da.Array | bool:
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
    block: Array, zero_is_class: Array | bool, markers: Sequence[Any], declared: Any, source: str
) -> Array:
    if not zero_is_class and declared is not None and (block == 0).any():
        raise InputError(
            f"{source} declares {declared} as nodata but never uses it, so 0 may be a class or the "
            "background. Give `unlabelled=0`, or another number if 0 is a class."
        )
    marked = _is_marked(block, markers)
    if block.dtype.kind == "f":
        block = np.where(marked, 1, block)
        if not np.all((abs(block) < 2**53) & (block == block.round())):
            raise InputError(f"{source} must hold whole class numbers. {AMOUNTS_HINT}")
    if marked.all():
        return np.broadcast_to(np.int64(UNLABELLED), block.shape)
    if not zero_is_class and not block.any():
        return np.broadcast_to(np.int64(_DROPPED_ZERO), block.shape)
    ids = block.astype(np.int64)
    ids[marked] = UNLABELLED
    if not zero_is_class:
        ids[ids == 0] = _DROPPED_ZERO
    return ids


def _without_zeros(ids: Array) -> Array:
    return np.where(ids == _DROPPED_ZERO, UNLABELLED, ids)


def _zeros(ids: Array) -> Array:
    return np.where(ids == _DROPPED_ZERO, np.int32(ZERO), np.int32(NO_SHAPE))


def _number_of(unlabelled: int | str | None, names: dict[int, str], source: str) -> int | None:
    if not isinstance(unlabelled, str):
        return unlabelled
    numbers = {spelling_key(name): number for number, name in names.items()}
    if spelling_key(unlabelled) not in numbers:
        known = f" or one of {few(names.values())}" if names else ""
        raise InputError(f"For {source}, `unlabelled` must be a number{known}, not {unlabelled}.")
    return numbers[spelling_key(unlabelled)]


class ClassRaster(LabelRaster):
    """A raster of classes or of colours. On another grid, each pixel takes the nearest label.

    Zero is a class if the legend names it, or if something else marks the unlabelled pixels.
    """

    pooling = "nearest"

    def __init__(self, planes: xr.DataArray, unlabelled: int | str | None, is_file: bool) -> None:
        if len(planes) in (3, 4):
            planes = colour_classes(planes, unlabelled)
            unlabelled = None if ClassList.of(planes).by_name else unlabelled
        if len(planes) != 1:
            raise InputError(
                f"{planes.encoding['source']} has {len(planes)} bands, but labels are one band of "
                f"classes, or three of colours. {AMOUNTS_HINT}"
            )
        super().__init__(planes, is_file)
        self.band: da.Array = planes.data
        self.declared, self.listed = nodata_of(planes), ClassList.of(planes)
        names = self.listed.names
        unlabelled = _number_of(unlabelled, names, self.name)
        self.was_opened = self.declared == UNLABELLED and unlabelled is None
        self.markers = [marker for marker in (self.declared, unlabelled) if marker is not None]
        is_zero_named = names.get(0, "").casefold() not in _NO_CLASS_NAMES
        is_settled = unlabelled is not None or self.declared in (0, UNLABELLED) or is_zero_named
        self.zero_is_class = is_settled or _any_marked(only_band(self.band), self.markers)

    def marks_any(self) -> bool:
        """Whether something other than 0 marks pixels as unlabelled. This may read the raster."""
        if isinstance(self.zero_is_class, bool):
            return self.zero_is_class
        return bool(np.any(compute_blocks(blocks_of(self.zero_is_class), "Reading labels")))

    def _labels(self) -> da.Array:
        if self.was_opened:
            return self.band
        doubts = [k for k, name in self.listed.names.items() if name.casefold() == UNCLASSIFIED]
        arguments = self.zero_is_class, (*self.markers, *doubts), self.declared, self.name
        ids: da.Array = self.band.map_blocks(_class_ids, *arguments, meta=np.empty((0, 0, 0), "i8"))
        return ids

    def _layer(self, labels: da.Array, is_regridded: bool) -> xr.DataArray:
        if self.was_opened and not is_regridded:
            return self.layout.copy(deep=False, data=labels)
        if self.zero_is_class is True:
            layer = self._plain_layer(labels, is_regridded)
        else:
            classes = labels.map_blocks(pixelwise, _without_zeros, meta=labels._meta)
            causes = labels.map_blocks(pixelwise, _zeros, meta=np.empty((0, 0), np.int32))
            layer = self._plain_layer(classes, is_regridded)
            layer.coords["shape"] = ("y", "x"), causes
        layer.attrs |= {"class_names": {}} | self.listed.attrs
        return layer

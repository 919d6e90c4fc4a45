"""Several layers of labels on one raster, as one. Where they disagree, none holds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import few
from qfl_dask.io.labels.burning import BLOCK_SIZE
from qfl_dask.io.labels.layers import (
    DISPUTED,
    NO_SHAPE,
    QUANTITIES,
    REACHED,
    USES,
    ZERO,
    ClassList,
    common_quantities,
    is_labelled,
    no_label,
    shapes_of,
    tiles_reached,
    unzipped,
)
from qfl_dask.io.labels.numbering import in_one_legend
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.tiling import Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array


class Piece(NamedTuple):
    """A layer that covers all or part of a raster, from this row and column."""

    layer: xr.DataArray
    top: int = 0
    left: int = 0


class _Cutter(NamedTuple):
    """A piece, ready to be cut into the blocks of the sum."""

    labels: Windows
    shapes: Windows | None
    top: int
    left: int
    n_earlier: int  # the shapes of the pieces before this one


class _Patch(NamedTuple):
    """The part of a piece that lies in one block, from this row and column of the block."""

    labels: Array
    shapes: Array | None
    top: int
    left: int
    n_earlier: int


def _paste(size: tuple[int, int], blank: Any, *patches: _Patch) -> tuple[Array, Array]:
    """A block's labels and shapes. `blank` is the value of an unlabelled pixel."""
    if not patches:
        return np.broadcast_to(blank, size), np.broadcast_to(np.int32(NO_SHAPE), size)
    all_labels, all_shapes = np.full(size, blank), np.zeros(size, np.int32)
    for labels, shapes, top, left, n_earlier in patches:
        window = np.s_[top : top + labels.shape[0], left : left + labels.shape[1]]
        ours, our_shapes = all_labels[window], all_shapes[window]
        shapes = np.broadcast_to(NO_SHAPE if shapes is None else shapes, labels.shape)
        has_label, is_free = is_labelled(labels), ~is_labelled(ours)
        is_disputed = (has_label & ~is_free & (ours != labels)) | (our_shapes == DISPUTED)
        is_disputed |= ~has_label & (shapes == DISPUTED)
        is_new = has_label & is_free
        ours[is_new] = labels[is_new]
        our_shapes[is_new] = np.where(shapes > NO_SHAPE, shapes + n_earlier, NO_SHAPE)[is_new]
        our_shapes[is_free & ~has_label & (shapes == ZERO)] = ZERO
        ours[is_disputed], our_shapes[is_disputed] = blank, DISPUTED
    return all_labels, all_shapes


def _paste_task(
    cutters: dict[Any, list[_Cutter]], tiling: Tiling, blank: Any, row: int, column: int
) -> Task:
    (top, bottom), (left, right) = tiling.at(row, column)[1:]
    patches = []
    for piece in cutters.get((row, column), ()):
        spans = (top - piece.top, bottom - piece.top), (left - piece.left, right - piece.left)
        arrays = piece.labels.task(*spans), piece.shapes and piece.shapes.task(*spans)
        corner = max(piece.top - top, 0), max(piece.left - left, 0)
        patches.append(Task(None, _Patch, *arrays, *corner, piece.n_earlier))
    return Task(None, _paste, (bottom - top, right - left), blank, *patches)


def _joined_attrs(layers: Sequence[xr.DataArray]) -> dict[str, Any]:
    each, left_out = [layer.attrs for layer in layers], Counter[str]()
    for own in each:
        left_out.update(own.get("features_left_out", {}))
    attrs = ClassList.of(layers[0]).attrs | {
        "has_polygons": any(x.get("has_polygons") for x in each),
        "n_shapes": sum(x.get("n_shapes", 0) for x in each),
        "features_left_out": dict(left_out),
    }
    if QUANTITIES in each[0]:
        attrs[QUANTITIES] = common_quantities(layers)
    if all("classes" in x for x in each):
        attrs["classes"] = sorted({number for x in each for number in x["classes"]})
    if all("points" in x for x in each):
        attrs["points"] = np.concatenate([x["points"] for x in each])
        if any("point_samples" in x for x in each):
            texts = [x.get("point_samples", np.full(len(x["points"]), "", object)) for x in each]
            attrs["point_samples"] = np.concatenate(texts)
    return attrs


def added(pieces: Sequence[Piece], height: int, width: int) -> xr.DataArray:
    """One layer of this size with the labels of all the pieces, in one legend."""
    if len(pieces) == 1 and pieces[0].layer.shape == (height, width):
        return pieces[0].layer
    layers = in_one_legend([piece.layer for piece in pieces])
    cutters, needs, n_earlier = defaultdict(list), [], 0
    for layer, (_, top, left) in zip(layers, pieces, strict=True):
        shapes = shapes_of(layer)
        needs += [layer.data] if shapes is None else [layer.data, shapes]
        windows = Windows(layer.data), None if shapes is None else Windows(shapes)
        for index in tiles_reached(layer, BLOCK_SIZE, top, left):
            cutters[index].append(_Cutter(*windows, top, left, n_earlier))
        n_earlier += layer.attrs.get("n_shapes", 0)
    tiling = Tiling(height, width, BLOCK_SIZE)
    token = tokenize([x.name for x in needs], [x[1:] for x in pieces], height, width)
    dtype = layers[0].dtype
    task = partial(_paste_task, cutters, tiling, no_label(dtype))
    both = Blocks(f"added-{token}", tiling.shape, task, needs)
    labels, shapes = unzipped(both, [dtype, np.int32], tiling.chunks)
    coords = {"shape": (("y", "x"), shapes)}
    result = xr.DataArray(labels, coords, ("y", "x"), attrs=_joined_attrs(layers))
    result.encoding = {
        "source": few((layer.encoding["source"] for layer in layers), 3),
        USES: {k: x for layer in layers for k, x in layer.encoding.get(USES, {}).items()},
        REACHED: {result.data.name: sorted(cutters)},
    }
    return result

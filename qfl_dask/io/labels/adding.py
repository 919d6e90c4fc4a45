"""Several layers of labels on one raster, as one. Where two classes meet, neither holds."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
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
    UNLABELLED,
    USES,
    ZERO,
    ClassList,
    blocks_to_read,
    common_quantities,
    shapes_of,
)
from qfl_dask.io.labels.numbering import in_one_legend
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.tiling import Tiling
from qfl_dask.jobs.windows import Windows, block_edges
from qfl_dask.kernels import Array


class Piece(NamedTuple):
    """A layer that covers all or part of a raster, from this row and column."""

    layer: xr.DataArray
    top: int = 0
    left: int = 0


class _Cutter(NamedTuple):
    classes: Windows
    shapes: Windows | None
    top: int
    left: int
    n_earlier: int  # the shapes of the pieces before this one


def _paste(size: tuple[int, int], *parts: Any) -> tuple[Array, Array]:
    """A block's classes and shapes. Each part is classes, shapes, corner and `n_earlier`."""
    if not parts:
        return np.broadcast_to(UNLABELLED, size), np.broadcast_to(np.int32(NO_SHAPE), size)
    all_classes, all_shapes = np.full(size, UNLABELLED), np.zeros(size, np.int32)
    for classes, shapes, top, left, n_earlier in parts:
        window = np.s_[top : top + classes.shape[0], left : left + classes.shape[1]]
        ours, our_shapes = all_classes[window], all_shapes[window]
        shapes = np.broadcast_to(NO_SHAPE if shapes is None else shapes, classes.shape)
        has_class, is_free = classes != UNLABELLED, ours == UNLABELLED
        is_disputed = (has_class & ~is_free & (ours != classes)) | (our_shapes == DISPUTED)
        is_disputed |= ~has_class & (shapes == DISPUTED)
        is_new = has_class & is_free
        ours[is_new] = classes[is_new]
        our_shapes[is_new] = np.where(shapes > NO_SHAPE, shapes + n_earlier, NO_SHAPE)[is_new]
        our_shapes[is_free & ~has_class & (shapes == ZERO)] = ZERO
        ours[is_disputed], our_shapes[is_disputed] = UNLABELLED, DISPUTED
    return all_classes, all_shapes


def _as_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _paste_task(cutters: dict[Any, list[_Cutter]], tiling: Tiling, row: int, column: int) -> Task:
    (top, bottom), (left, right) = tiling.at(row, column)[1:]
    parts = []
    for piece in cutters.get((row, column), ()):
        spans = (top - piece.top, bottom - piece.top), (left - piece.left, right - piece.left)
        arrays = piece.classes.task(*spans), piece.shapes and piece.shapes.task(*spans)
        corner = max(piece.top - top, 0), max(piece.left - left, 0)
        parts.append(Task(None, _as_tuple, *arrays, *corner, piece.n_earlier))
    return Task(None, _paste, (bottom - top, right - left), *parts)


def _blocks_under(piece: Piece) -> Iterator[tuple[int, int]]:
    """The blocks of the sum in which a piece may have labels."""
    edges = list(map(block_edges, piece.layer.data.chunks))
    for index in blocks_to_read(piece.layer):
        rows, columns = (
            range((start + x[i]) // BLOCK_SIZE, (start + x[i + 1] - 1) // BLOCK_SIZE + 1)
            for start, x, i in zip((piece.top, piece.left), edges, index, strict=True)
        )
        yield from ((row, column) for row in rows for column in columns)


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
        for index in set(_blocks_under(Piece(layer, top, left))):
            cutters[index].append(_Cutter(*windows, top, left, n_earlier))
        n_earlier += layer.attrs.get("n_shapes", 0)
    tiling = Tiling(height, width, BLOCK_SIZE)
    token = tokenize([x.name for x in needs], [x[1:] for x in pieces], height, width)
    both = Blocks(f"added-{token}", tiling.shape, partial(_paste_task, cutters, tiling), needs)

    def part(which: int, dtype: Any) -> Any:
        task = partial(_item_task, both, which)
        return Blocks(f"added-{which}-{token}", tiling.shape, task, [both]).as_array(
            tiling.chunks, dtype
        )

    coords = {"shape": (("y", "x"), part(1, np.int32))}
    result = xr.DataArray(part(0, np.int64), coords, ("y", "x"), attrs=_joined_attrs(layers))
    result.encoding = {
        "source": few((layer.encoding["source"] for layer in layers), 3),
        USES: {k: x for layer in layers for k, x in layer.encoding.get(USES, {}).items()},
        REACHED: {result.data.name: sorted(cutters)},
    }
    return result


def _item_task(both: Blocks, which: int, row: int, column: int) -> Task:
    return Task(None, operator.getitem, both.ref(row, column), which)

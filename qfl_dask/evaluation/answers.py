"""What a finished map holds under its labels: listed label by label, or only counted."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from dask.task_spec import Task, TaskRef

from qfl_dask.io.labels.layers import (
    DISPUTED,
    PIXEL_CAUSES,
    REACHED,
    UNLABELLED,
    blocks_to_read,
    features_left_out,
    shapes_of,
)
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.windows import Windows, block_edges
from qfl_dask.kernels import Array
from qfl_dask.maps.class_maps import ClassMap
from qfl_dask.maps.counting import tally
from qfl_dask.pixels.label_sample import Pixels, read_every_label


class Answers(NamedTuple):
    """The labels of one map, beside what it holds there."""

    table: pd.DataFrame  # `truth`, `answer` and `count`; if listed, `y`, `x`, `shape` and `tag`
    left_out: Counter[str]  # pixels, by cause


def _match(points: Array, pixels: Pixels) -> bool:
    """Whether a layer's list of points still has its pixels: it was not masked or sliced."""
    distinct = np.unique(points, axis=0)
    _, place, counts = np.unique(distinct[:, :2], axis=0, return_inverse=True, return_counts=True)
    return np.array_equal(distinct[counts[place] == 1], np.column_stack(pixels[:3]))


def _labels_in(layer: xr.DataArray) -> tuple[pd.DataFrame, Counter[str]]:
    """A row for each point, or else for each labelled pixel; and the pixels that are left out."""
    points, left_out = layer.attrs.get("points"), Counter[str]()
    if points is None or layer.data.name not in layer.encoding.get(REACHED, {}):
        every = read_every_label([layer])
        [pixels], left_out = every.pixels, every.left_out - features_left_out([layer])
        if points is None or not _match(points, pixels):
            columns = dict(zip(("y", "x", "truth", "shape"), pixels, strict=False))
            return pd.DataFrame(columns | {"tag": ""}), left_out
        left_out.pop(PIXEL_CAUSES[DISPUTED], None)  # each point counts, even where two disagree
    table = pd.DataFrame(points, columns=["y", "x", "truth"])
    return table.assign(shape=0, tag=layer.attrs.get("point_samples", "")), left_out


def _pick(block: Array, y: Array, x: Array) -> Array:
    return np.asarray(block[y, x])


def _codes_at(mapped: ClassMap, y: Array, x: Array) -> Array:
    """What a map holds at some pixels."""
    side, codes = mapped.tiling.size, np.empty(len(y), np.int64)
    groups = pd.Series(y).groupby(y // side * mapped.tiling.n_columns + x // side).indices
    tasks = [
        Task(None, _pick, mapped.read(mapped.tiling[int(tile)]), y[rows] % side, x[rows] % side)
        for tile, rows in groups.items()
    ]
    found = compute_tasks(tasks, [mapped.plane], "Reading the map") if tasks else []
    for rows, values in zip(groups.values(), found, strict=True):
        codes[rows] = values
    return codes


def listed_answers(layer: xr.DataArray, mapped: ClassMap, own: ClassMap | None) -> Answers:
    """A row for each label. With `own`, only where that has data, or where the map has none."""
    table, left_out = _labels_in(layer)
    y, x = table["y"].to_numpy(), table["x"].to_numpy()
    table = table.assign(answer=_codes_at(mapped, y, x), count=1)
    if own is not None:
        table = table[(_codes_at(own, y, x) != own.nodata) | (table["answer"] == mapped.nodata)]
    return Answers(table, left_out)


def _count(
    labels: Array,
    shapes: Array | None,
    source: str,
    nodata: Sequence[int | None],
    answers: Array,
    own: Array | None = None,
) -> tuple[Array, Counter[str]]:
    """Rows of truth, answer and count for one block; and its pixels that are left out."""
    left_out = Counter[str]()
    if shapes is not None:
        markers = shapes[labels == UNLABELLED]
        left_out.update({x: int(np.count_nonzero(markers == n)) for n, x in PIXEL_CAUSES.items()})
    if own is not None:
        labels = np.where((own != nodata[1]) | (answers == nodata[0]), labels, UNLABELLED)
    rows = np.column_stack(tally([labels.ravel(), answers.ravel()], 1.0, source)[:3])
    return rows[rows[:, 0] != UNLABELLED], left_out


def counted_answers(layer: xr.DataArray, mapped: ClassMap, own: ClassMap | None) -> Answers:
    """As `listed_answers`, but a row counts many pixels, so that there may be any number."""
    maps = [mapped] if own is None else [mapped, own]
    windows, shapes = [Windows(x.plane) for x in maps], shapes_of(layer)
    edges = list(map(block_edges, layer.data.chunks))
    source = f"{layer.encoding['source']} or {mapped.source}"

    def task(index: tuple[int, ...]) -> Task:
        spans = [(along[i], along[i + 1]) for along, i in zip(edges, index, strict=True)]
        labels = (None if x is None else TaskRef((x.name, *index)) for x in (layer.data, shapes))
        blocks = (each.task(*spans) for each in windows)
        return Task(None, _count, *labels, source, [x.nodata for x in maps], *blocks)

    needs = [x for x in (layer.data, shapes, *(x.plane for x in maps)) if x is not None]
    tasks = list(map(task, blocks_to_read(layer)))
    found = compute_tasks(tasks, needs, "Comparing with the labels") if tasks else []
    rows = np.vstack([np.empty((0, 3), np.int64), *(some for some, _ in found)])
    table = pd.DataFrame(rows, columns=["truth", "answer", "count"])
    table = table.groupby(["truth", "answer"], as_index=False).sum()
    return Answers(table.assign(tag=""), sum((causes for _, causes in found), Counter()))

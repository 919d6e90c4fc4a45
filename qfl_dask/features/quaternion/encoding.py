"""Images to descriptors, block by block."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import Codebook, codebook_node
from qfl_dask.features.quaternion.scale_check import scale_check
from qfl_dask.io.images.collection import ImageCollection, Note, Tile, Tiles
from qfl_dask.io.outputs.archives import BULK, Parts, note_columns
from qfl_dask.jobs.graphs import array_of, block_refs, boxed
from qfl_dask.jobs.reductions import add_tree
from qfl_dask.kernels import Array

_FEW_IMAGES, _STRIP_ROWS = 16, 512
_CPU_BATCH_BYTES = 96 << 10
_MOST_BATCH_BYTES = 32 << 20  # of pixels, which wait in pinned memory


@dataclass(frozen=True)
class _Tally:
    """Of some tiles of consecutive images, to add to that of their other tiles."""

    counts: Array  # (images, features)
    notes: list[Note]

    def __add__(self, other: "_Tally") -> "_Tally":
        notes = [a if a.problem else b for a, b in zip(self.notes, other.notes, strict=True)]
        return _Tally(self.counts + other.counts, notes)


def _batch_bytes(codebook: Codebook) -> int:
    """Of pixels. Small images go together on the CPU too, and share their calls of NumPy."""
    if codebook.device == "cpu":
        return _CPU_BATCH_BYTES
    from qfl_dask.kernels.cuda.transfers import batch_bytes

    return min(batch_bytes() // 4, _MOST_BATCH_BYTES)


def _batches(tiles: Tiles, most_bytes: int) -> Iterator[list[Tile]]:
    """Runs of tiles that are alike."""
    for _, run in itertools.groupby(
        tiles, lambda x: (x.pixels.shape, x.pixels.dtype, x.origin, x.image_size)
    ):
        for first in run:
            yield [first, *itertools.islice(run, most_bytes // max(first.pixels.nbytes, 1))]  # noqa: B031


def _tally(tiles: Tiles, images: range, codebook: Codebook) -> _Tally:
    counts = np.zeros((len(images), codebook.n_features))
    notes = [Note()] * len(images)

    def usable() -> Iterator[Tile]:
        for tile in tiles:
            notes[row := tile.image - images.start] = tile.note
            try:
                yield replace(tile, pixels=codebook.usable_pixels(tile))
            except InputError as error:
                notes[row] = replace(tile.note, problem=str(error))

    for batch in _batches(usable(), _batch_bytes(codebook)):
        rows = [tile.image - images.start for tile in batch]
        counts[rows] = codebook.tallies(batch[0], [tile.pixels for tile in batch])
    return _Tally(counts, notes)


def _rows(tally: _Tally, names: Array, is_histogram: bool) -> tuple[Array, list[Note]]:
    """Descriptors, with NaN for an image that has a problem; and the notes that say which."""
    counts, notes = tally.counts.reshape(len(names), -1), list(tally.notes)
    totals = counts.sum(axis=1, keepdims=True) if is_histogram else np.ones((len(names), 1))
    for row, note in enumerate(notes):
        if note.problem or not counts[row].any():
            empty = f"{names[row]} has no patch that is free of nodata, or too few. Remove it."
            totals[row], notes[row] = np.nan, replace(note, problem=note.problem or empty)
    return np.asarray(counts / totals, np.float32), notes


def _descriptors(
    tally: _Tally, names: Array, is_histogram: bool, scale_is_checked: object
) -> Array:
    descriptors, notes = _rows(tally, names, is_histogram)
    if problem := next((note.problem for note in notes if note.problem), None):
        raise InputError(problem)
    return descriptors


def _noted_descriptors(tally: _Tally, names: Array, is_histogram: bool) -> Array:
    descriptors, notes = _rows(tally, names, is_histogram)
    return boxed(note_columns(notes) | {BULK: descriptors})


def _strip(tiles: list[Tile], number: int, count: int, halo: int) -> Iterator[Tile]:
    for tile in tiles:
        top, bottom = (max(len(tile.pixels) - halo, 0) * i // count for i in (number, number + 1))
        origin = tile.origin[0] + top, tile.origin[1]
        yield replace(tile, pixels=tile.pixels[top : bottom + halo], origin=origin)


def _n_strips(images: ImageCollection, codebook: Codebook) -> int:
    """A few large images are cut up, since whole ones would leave workers idle."""
    if codebook.halo is None or codebook.device != "cpu" or len(images) > _FEW_IMAGES:
        return 1
    with suppress(InputError):  # none opens, which their tasks will report
        return int(np.clip(images.usual_shape[0] // _STRIP_ROWS, 1, _FEW_IMAGES))
    return 1


def _graph(
    images: ImageCollection, codebook: Codebook, finish: Callable[..., Any], *also: Any
) -> tuple[str, dict[Any, Any], list[Task], list[int], list[Any]]:
    """A name; a layer; and for each partition the task that finishes it, and its size."""
    images = images.with_bands(codebook.layout)
    model, needed = codebook_node(codebook)
    token = tokenize(images.token(), needed.name, finish.__name__)
    layer: dict[Any, Any] = {}
    tasks, partitions, n_strips = [], images.partitions(codebook.halo), _n_strips(images, codebook)
    for i, partition in enumerate(partitions):
        reads = partition.tasks
        if n_strips > 1 and len(reads) == 1:
            whole = Task((f"image-{token}", i), list, *reads)
            layer[whole.key], cuts = whole, (n_strips, codebook.halo)
            reads = [Task(None, _strip, whole.ref(), j, *cuts) for j in range(n_strips)]
        tallies = [
            Task((f"count-words-{token}", i, j), _tally, tiles, partition.images, model)
            for j, tiles in enumerate(reads)
        ]
        tasks.append(
            Task(
                None,
                finish,
                add_tree(layer, tallies),
                images.files[partition.images],
                codebook.is_histogram,
                *also,
            )
        )
    sizes = [len(part.images) for part in partitions]
    return f"descriptors-{token}", layer, tasks, sizes, [needed, *images.dependencies()]


def encode(images: ImageCollection, codebook: Codebook) -> xr.DataArray:
    """Lazy (image, feature)."""
    check = scale_check(images, codebook)
    name, layer, tasks, sizes, needs = _graph(images, codebook, _descriptors, *block_refs(check))
    chunks = (tuple(sizes), (codebook.n_features,))
    data = array_of(name, tasks, chunks, np.float32, [*needs, check], layer)
    attrs = {"codebook": codebook.fingerprint}
    return xr.DataArray(data, images.coords, ("image", "feature"), "features", attrs)


def encode_with_notes(images: ImageCollection, codebook: Codebook) -> Parts:
    """For an archive's job, which one bad image does not stop."""
    name, layer, tasks, sizes, needs = _graph(images, codebook, _noted_descriptors)
    return Parts(sizes, array_of(name, tasks, ((1,) * len(tasks),), object, needs, layer))

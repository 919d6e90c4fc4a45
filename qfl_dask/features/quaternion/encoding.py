"""Images to descriptors, block by block."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import Codebook, Encoder
from qfl_dask.features.quaternion.scale_check import scale_check
from qfl_dask.io.images.collection import ImageCollection, ImagePart, ImageParts, Note
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.reductions import summed
from qfl_dask.kernels import Array

_FEW_IMAGES, _STRIP_ROWS = 16, 512
_CPU_BATCH_BYTES = 96 << 10
_MOST_BATCH_BYTES = 32 << 20  # of pixels, which wait in pinned memory


@dataclass(frozen=True)
class Encoded:
    """A row of features for each of some images, and the note that says if it has a problem."""

    rows: Array  # (images, features)
    notes: list[Note]

    def __add__(self, other: "Encoded") -> "Encoded":
        """Join the sums over different tiles of the same images."""
        notes = [a if a.problem else b for a, b in zip(self.notes, other.notes, strict=True)]
        return Encoded(self.rows + other.rows, notes)


class EncodedBlocks(NamedTuple):
    blocks: Blocks  # one for each run of consecutive images
    sizes: list[int]  # the images in each


def _batch_bytes(encoder: Encoder) -> int:
    """The bytes of pixels to encode at once. Small images share their calls of NumPy."""
    if isinstance(encoder, Codebook) and encoder.device == "cpu":
        return _CPU_BATCH_BYTES
    if encoder.device == "cpu":
        return _MOST_BATCH_BYTES
    from qfl_dask.kernels.cuda.transfers import batch_bytes

    return min(batch_bytes() // 4, _MOST_BATCH_BYTES)


def _batches(tiles: ImageParts, most_bytes: int) -> Iterator[list[ImagePart]]:
    """Runs of tiles that have the same shape, dtype and position in their images."""
    for _, run in itertools.groupby(
        tiles, lambda x: (x.pixels.shape, x.pixels.dtype, x.origin, x.image_size)
    ):
        for first in run:
            yield [first, *itertools.islice(run, most_bytes // max(first.pixels.nbytes, 1))]  # noqa: B031


def _pool(tiles: ImageParts, images: range, encoder: Encoder) -> Encoded:
    sums = np.zeros((len(images), encoder.n_features))
    notes = [Note()] * len(images)

    def usable() -> Iterator[ImagePart]:
        for tile in tiles:
            notes[row := tile.image - images.start] = tile.note
            try:
                yield replace(tile, pixels=encoder.usable_pixels(tile))
            except InputError as error:
                notes[row] = replace(tile.note, problem=str(error))

    for batch in _batches(usable(), _batch_bytes(encoder)):
        rows = [tile.image - images.start for tile in batch]
        sums[rows] = encoder.pooled(batch[0], [tile.pixels for tile in batch])
    return Encoded(sums, notes)


def _finished(pooled: Encoded, names: Array, encoder: Encoder) -> Encoded:
    """Descriptors from the sums over whole images, with NaN for an image that has a problem."""
    sums, notes = pooled.rows, list(pooled.notes)
    totals = sums.sum(axis=1, keepdims=True) if encoder.is_histogram else np.ones((len(names), 1))
    is_usable: Any
    if isinstance(encoder, Codebook):
        is_usable, lack = sums.any(axis=1), "has no patch that is free of nodata, or too few"
    else:
        is_usable, lack = np.isfinite(sums).all(axis=1), "gives features that are not finite"
    for row, note in enumerate(notes):
        if note.problem or not is_usable[row]:
            notes[row] = replace(note, problem=note.problem or f"{names[row]} {lack}. Remove it.")
            totals[row] = np.nan
    return Encoded(np.asarray(sums / totals, encoder.dtype), notes)


def _descriptors(encoded: Encoded, scale_is_checked: object) -> Array:
    if problem := next((note.problem for note in encoded.notes if note.problem), None):
        raise InputError(problem)
    return encoded.rows


def _strip(tiles: list[ImagePart], number: int, count: int, halo: int) -> Iterator[ImagePart]:
    for tile in tiles:
        top, bottom = (max(len(tile.pixels) - halo, 0) * i // count for i in (number, number + 1))
        origin = tile.origin[0] + top, tile.origin[1]
        yield replace(tile, pixels=tile.pixels[top : bottom + halo], origin=origin)


def _n_strips(images: ImageCollection, encoder: Encoder) -> int:
    """How many strips to cut each image into. A few whole ones would leave workers idle."""
    if encoder.halo is None or encoder.device != "cpu" or len(images) > _FEW_IMAGES:
        return 1
    with suppress(InputError):  # none opens, which their tasks will report
        return int(np.clip(images.usual_shape[0] // _STRIP_ROWS, 1, _FEW_IMAGES))
    return 1


def encoded_blocks(
    images: ImageCollection, encoder: Encoder, finish: Callable[..., Any], *also: Blocks
) -> EncodedBlocks:
    """Lazily, what `finish` makes of each run of `Encoded` images and of the results in `also`."""
    images, model = images.with_bands(encoder.layout), encoder.as_constant()
    token, partitions = tokenize(images.token(), model.name), images.partitions(encoder.halo)
    needs, n_tiles = [model, *images.dependencies()], len(partitions[0].tasks)
    n_strips = _n_strips(images, encoder) if n_tiles == 1 else 1
    wholes = Blocks(
        f"images-{token}",
        (len(partitions),),
        lambda i: Task(None, list, *partitions[i].tasks),
        needs,
    )

    def pool(i: int, piece: int) -> Task:
        if n_strips > 1:
            tiles = Task(None, _strip, wholes.ref(i), piece, n_strips, encoder.halo)
        else:
            tiles = partitions[i].tasks[piece]
        return Task(None, _pool, tiles, partitions[i].images, model.ref())

    shape = len(partitions), n_tiles * n_strips
    sums = summed(Blocks(f"pool-{token}", shape, pool, [wholes] if n_strips > 1 else needs))

    def task(i: int, *_: int) -> Task:
        names = images.files[partitions[i].images]
        encoded = Task(None, _finished, sums.task_for(i, 0), names, model.ref())
        return Task(None, finish, encoded, *(x.ref(0) for x in also))

    name = f"descriptors-{tokenize(token, finish.__name__)}"
    blocks = Blocks(name, (len(partitions),), task, [*sums.needs, *also])
    return EncodedBlocks(blocks, [len(partition.images) for partition in partitions])


def encode(images: ImageCollection, encoder: Encoder) -> xr.DataArray:
    """The lazy (image, feature) descriptors. Computing them fails at the first bad image."""
    blocks, sizes = encoded_blocks(images, encoder, _descriptors, scale_check(images, encoder))
    table = replace(blocks, shape=(len(sizes), 1))
    data = table.as_array((sizes, (encoder.n_features,)), encoder.dtype)
    attrs = {"codebook": encoder.fingerprint}
    return xr.DataArray(data, images.coords, ("image", "feature"), "features", attrs)

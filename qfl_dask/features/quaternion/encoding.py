"""Images to descriptors, block by block, after a check that their values suit the codebook."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError, ReadError
from qfl_dask.features.quaternion.codebook import Codebook, Encoder
from qfl_dask.io.images.collection import ImageCollection, ImagePart, ImageParts, Note, spread_over
from qfl_dask.io.images.decoding import is_large
from qfl_dask.io.outputs.archives import Parts
from qfl_dask.jobs.blocks import Blocks, Constant
from qfl_dask.jobs.memory import TooLarge, room_for
from qfl_dask.jobs.reductions import summed
from qfl_dask.kernels import Array

_FEW_IMAGES, _STRIP_ROWS = 16, 512
_CPU_BATCH_BYTES, _CPU_BATCH_IMAGES = 3 << 19, 32
_MOST_BATCH_BYTES = 32 << 20  # of pixels, which for a GPU wait in pinned memory
_SAMPLED_VALUES = 10_000  # of each image whose scale is checked


@dataclass(frozen=True)
class Encoded:
    """A row of features for each of some images, and the note that says if it has a problem."""

    rows: Array  # (images, features)
    notes: list[Note]

    def __add__(self, other: "Encoded") -> "Encoded":
        """Join the sums over different parts of the same images."""
        notes = [a if a.problem else b for a, b in zip(self.notes, other.notes, strict=True)]
        return Encoded(self.rows + other.rows, notes)


def _suited(images: ImageCollection, encoder: Encoder) -> ImageCollection:
    """The images, to be read as this encoder takes them."""
    conformed = images.conformed(encoder.imaging)
    return conformed.by_window() if encoder.reads_by_window else conformed


def _sample_values(codebook: Codebook, *probes: ImageParts) -> list[ImagePart]:
    """Each part with only a few of its values, or else with its problem."""
    samples = []
    for part in itertools.chain(*probes):
        try:
            pixels = replace(part, pixels=codebook.usable_pixels(part)).middle()
        except InputError as error:
            samples.append(ImagePart.missing(part.image, part.name, Note(problem=str(error))))
            continue
        samples.append(replace(part, pixels=pixels.flat[:: 1 + pixels.size // _SAMPLED_VALUES]))
        if codebook.value_range.is_sure_of(part.format.dtype):
            break
    return samples


def _check_scale(codebook: Codebook, *groups: list[ImagePart]) -> dict[str, object]:
    samples, values = list(itertools.chain(*groups)), codebook.value_range
    if not (usable := [part for part in samples if not part.note.problem]):
        raise InputError(samples[0].note.problem)
    if not values.is_sure_of(dtype := usable[-1].format.dtype):
        values.require_same_scale(usable[-1].name, dtype, [part.pixels for part in usable])
    return {}


def scale_check(images: ImageCollection, encoder: Encoder) -> Blocks:
    """One empty block, whose task fails if images from all over the collection do not suit."""
    if not isinstance(encoder, Codebook):  # only a codebook knows the scale it was learned on
        return Constant.of("no-scale-check", {})
    probed = _suited(images, encoder).take(spread_over(len(images))).taking_notes(1)
    probes = [task for partition in probed.partitions(0) for task in partition.tasks]
    model, values = encoder.as_constant(), encoder.value_range
    token = tokenize(probed.token(), model.name)
    # With bytes the first image settles it, as a rule, so the others wait in line.
    groups = [probes] if values.is_sure_of(values.dtype) else [[probe] for probe in probes]
    tasks = [Task(None, _sample_values, model.ref(), *group) for group in groups]
    needs = [model, *probed.dependencies()]
    samples = Blocks(f"sample-values-{token}", (len(tasks),), tasks.__getitem__, needs)
    check = Task(None, _check_scale, model.ref(), *map(samples.ref, range(len(samples))))
    return Blocks(f"check-scale-{token}", (1,), lambda _: check, [model, samples])


def _batch_size(encoder: Encoder, like: ImagePart) -> int:
    """How many parts like this one to encode at once. Small images share their calls of NumPy."""
    n_bytes = max(like.pixels.nbytes, 1)
    if is_large(*like.image_size):
        return 1
    if encoder.device == "cuda":
        from qfl_dask.kernels.cuda.transfers import batch_bytes

        return 1 + min(batch_bytes() // 4, _MOST_BATCH_BYTES) // n_bytes
    if isinstance(encoder, Codebook):
        return min(1 + _CPU_BATCH_BYTES // n_bytes, _CPU_BATCH_IMAGES)
    return 1 + _MOST_BATCH_BYTES // n_bytes


def _batches(parts: ImageParts, encoder: Encoder) -> Iterator[list[ImagePart]]:
    """Runs of parts that have the same shape, dtype and position in their images."""

    def layout(part: ImagePart) -> tuple[object, ...]:
        return part.pixels.shape, part.pixels.dtype, part.origin, part.image_size

    for _, run in itertools.groupby(parts, layout):
        for first in run:
            yield [first, *itertools.islice(run, _batch_size(encoder, first) - 1)]  # noqa: B031


def _pool(parts: ImageParts, images: range, encoder: Encoder) -> Encoded:
    """What these parts add to the descriptors of their images. A bad one is noted, not raised."""
    sums = np.zeros((len(images), encoder.n_features))
    notes = [Note()] * len(images)

    def usable() -> Iterator[ImagePart]:
        for part in parts:
            notes[row := part.image - images.start] = part.note
            try:
                yield replace(part, pixels=encoder.usable_pixels(part))
            except InputError as error:
                notes[row] = replace(part.note, problem=str(error))

    for batch in _batches(usable(), encoder):
        rows = [part.image - images.start for part in batch]
        try:
            with room_for(batch[0].name, encoder.working_bytes(batch[0].pixels)):
                sums[rows] = encoder.pooled(batch[0], [part.pixels for part in batch])
        except (TooLarge, ReadError) as error:  # a large file is read only now
            if len(batch) > 1:  # small images, so none of them is at fault
                raise MemoryError from None
            notes[rows[0]] = replace(batch[0].note, problem=str(error))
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
            notes[row] = replace(
                note, problem=note.problem or f"{names[row]} {lack}. Leave it out."
            )
            totals[row] = np.nan
    return Encoded(np.asarray(sums / totals, encoder.dtype), notes)


def _descriptors(encoded: Encoded, scale_is_checked: object) -> Array:
    if problem := next((note.problem for note in encoded.notes if note.problem), None):
        raise InputError(problem)
    return encoded.rows


def _strip(parts: list[ImagePart], number: int, count: int, halo: int) -> Iterator[ImagePart]:
    """One of `count` horizontal strips of each whole image, with its halo."""
    for part in parts:
        top, bottom = (max(len(part.pixels) - halo, 0) * i // count for i in (number, number + 1))
        origin = part.origin[0] + top, part.origin[1]
        yield replace(part, pixels=part.pixels[top : bottom + halo], origin=origin)


def _n_strips(images: ImageCollection, encoder: Encoder) -> int:
    """How many strips to cut each image into. A few whole ones would leave workers idle."""
    if encoder.halo is None or encoder.device != "cpu" or len(images) > _FEW_IMAGES:
        return 1
    with suppress(InputError):  # none opens, which their tasks will report
        return int(np.clip(images.usual_shape[0] // _STRIP_ROWS, 1, _FEW_IMAGES))
    return 1


def encoded_blocks(
    images: ImageCollection, encoder: Encoder, finish: Callable[..., Any], *also: Blocks
) -> Parts:
    """Lazily, what `finish` makes of each run of `Encoded` images and of the results in `also`."""
    images, model = _suited(images, encoder), encoder.as_constant()
    token, partitions = tokenize(images.token(), model.name), images.partitions(encoder.halo)
    needs, n_parts = [model, *images.dependencies()], len(partitions[0].tasks)
    n_strips = _n_strips(images, encoder) if n_parts == 1 else 1

    def read(i: int) -> Task:
        return Task(None, list, *partitions[i].tasks)

    wholes = Blocks(f"images-{token}", (len(partitions),), read, needs)

    def pool(i: int, piece: int) -> Task:
        if n_strips > 1:
            parts = Task(None, _strip, wholes.ref(i), piece, n_strips, encoder.halo)
        else:
            parts = partitions[i].tasks[piece]
        return Task(None, _pool, parts, partitions[i].images, model.ref())

    shape = len(partitions), n_parts * n_strips
    sums = summed(Blocks(f"pool-{token}", shape, pool, [wholes] if n_strips > 1 else needs))

    def task(i: int, *_: int) -> Task:
        names = images.files[partitions[i].images]
        encoded = Task(None, _finished, sums.task_for(i, 0), names, model.ref())
        return Task(None, finish, encoded, *(x.ref(0) for x in also))

    name = f"descriptors-{tokenize(token, finish.__name__)}"
    blocks = Blocks(name, (len(partitions),), task, [*sums.needs, *also])
    return Parts([len(partition.images) for partition in partitions], blocks)


def encode(images: ImageCollection, encoder: Encoder) -> xr.DataArray:
    """The lazy (image, feature) descriptors. Computing them fails at the first bad image."""
    encoded = encoded_blocks(images, encoder, _descriptors, scale_check(images, encoder))
    table = replace(encoded.blocks, shape=(len(encoded.sizes), 1))
    data = table.as_array((encoded.sizes, (encoder.n_features,)), encoder.dtype)
    attrs = {"codebook": encoder.fingerprint}
    return xr.DataArray(data, images.coords, ("image", "feature"), "features", attrs)

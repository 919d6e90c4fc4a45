"""Random patches from a collection: the same ones for every chunking, in one read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task
from numpy.lib.stride_tricks import sliding_window_view

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import require_size
from qfl_dask.features.quaternion.parameters import Parameters, patch_length
from qfl_dask.io.images.collection import ImageCollection, ImagePart, ImageParts, readable
from qfl_dask.io.images.decoding import Format
from qfl_dask.io.images.file_collection import require_one_format
from qfl_dask.jobs.blocks import Blocks, blocks_of
from qfl_dask.jobs.progress import reporting_to
from qfl_dask.jobs.runner import compute_tasks, persist_array
from qfl_dask.kernels import Array
from qfl_dask.kernels.encoder import normalise_patches
from qfl_dask.kernels.tables import round_up
from qfl_dask.kernels.value_range import LARGEST_VALUE, ValueRange

# A large archive is sampled in short runs of neighbours, so that few of its chunks are read.
_N_RUNS, _RUN_LENGTH = 256, 16
# Blocks follow from the sample's size alone, so that sums over them round alike on any cluster.
_BLOCK_VALUES, _BLOCKS_IN_STEPS_OF, _LEAST_BLOCK = 5_000_000, 4, 2048
_PATCHES_FOR_RANGE = 4096


@dataclass(frozen=True)
class PatchSample:
    """The patches that a codebook is learned from."""

    patches: Any  # (patches, values), shuffled: in the end a persisted Dask array, normalised
    bands: int
    value_range: ValueRange


@dataclass(frozen=True)
class _Draw:
    """The patches drawn from one image, or from one part of it."""

    image: int
    name: str
    format: Format
    positions: Array  # (patches,) in the image
    patches: Array  # (patches, values) as stored


def sampled_images(n_images: int, seed: int) -> Array:
    """The ascending indices of the images that learning reads: all, or 4,096 of them."""
    if n_images <= _N_RUNS * _RUN_LENGTH:
        return np.arange(n_images)
    edges = np.arange(_N_RUNS + 1) * n_images // _N_RUNS
    starts = np.random.default_rng(seed).integers(edges[:-1], edges[1:] - _RUN_LENGTH + 1)
    return np.ravel(starts[:, None] + np.arange(_RUN_LENGTH))


def _draw(part: ImagePart, quota: int, settings: Parameters) -> _Draw:
    """Choose positions in the whole image, and keep those whose patch lies in this part."""
    size, bands = settings.patch_size, part.pixels.shape[2]
    require_size(part, size, is_patch_size=True)
    length = patch_length(settings, bands)
    n_rows, n_columns = (side - size + 1 for side in part.image_size)
    random = np.random.default_rng([settings.random_state, part.image])
    positions = random.choice(n_rows * n_columns, min(quota, n_rows * n_columns), replace=False)
    corners = np.column_stack(np.divmod(positions, n_columns)) - part.origin
    here = ((corners >= 0) & (corners + size <= part.pixels.shape[:2])).all(axis=1)
    positions, patches = positions[here], np.empty((0, length), part.pixels.dtype)
    if len(positions):  # or else the part may be smaller than a patch
        windows = sliding_window_view(part.pixels, (size, size, bands))
        patches = windows[*corners[here].T].reshape(-1, length)
    if patches.dtype.kind == "f":
        has_data = (np.abs(patches) < np.float32(LARGEST_VALUE)).all(axis=1)
        positions, patches = positions[has_data], patches[has_data]
    return _Draw(part.image, part.name, part.format, positions, patches)


def _draw_all(parts: ImageParts, quota: int, settings: Parameters) -> list[_Draw]:
    return [_draw(part, quota, settings) for part in readable(parts)]


def _shuffle(source: str, settings: Parameters, *groups: list[_Draw]) -> PatchSample:
    draws = [draw for group in groups for draw in group]
    bands, dtype, _ = require_one_format({draw.name: draw.format for draw in draws})
    keys = np.concatenate([(draw.image << 40) + draw.positions for draw in draws])
    if len(keys) < settings.n_words:
        raise InputError(
            f"{source} gave {len(keys):,} patches, fewer than the {settings.n_words:,} words. "
            "Add images, or lower `n_words`."
        )
    order = np.random.default_rng(settings.random_state).permutation(np.argsort(keys))
    in_colour = [
        x.patches if x.format.bands == bands else x.patches.repeat(bands, 1) for x in draws
    ]
    patches = np.concatenate(in_colour).take(order[: settings.n_patches], 0)
    return PatchSample(patches, bands, ValueRange.of(patches[:_PATCHES_FOR_RANGE], dtype))


def _outline(sample: PatchSample) -> PatchSample:
    """The sample with only the shape of its patches, which is all that the client needs."""
    return replace(sample, patches=sample.patches.shape)


def _rows_of(sample: PatchSample, first: int, count: int) -> Any:
    return sample.patches[first : first + count]


def _shuffled_sample(images: ImageCollection, settings: Parameters) -> Blocks:
    """One block, a `PatchSample` of the values as stored, left on the worker that made it."""
    images = images.take(sampled_images(len(images), settings.random_state))
    quota, token = -(-settings.n_patches // len(images)), tokenize(images.token(), vars(settings))
    reads = [task for x in images.partitions(settings.patch_size - 1) for task in x.tasks]
    tasks = [Task(None, _draw_all, parts, quota, settings) for parts in reads]
    draws = Blocks(f"draw-{token}", (len(tasks),), tasks.__getitem__, images.dependencies())
    shuffle = Task(None, _shuffle, images.source, settings, *map(draws.ref, range(len(draws))))
    sample = Blocks(f"shuffle-{token}", (1,), lambda _: shuffle, [draws])
    return blocks_of(persist_array(sample.as_array([[1]], object), "Sampling patches"))


def sample_patches(images: ImageCollection, settings: Parameters) -> PatchSample:
    """`n_patches` normalised patches: equally many of each image, or all that a small one has."""
    raw = _shuffled_sample(images, settings)
    with reporting_to(None):
        [outline] = compute_tasks([Task(None, _outline, raw.ref(0))], [raw], "Sampling patches")
    n_patches, n_values = outline.patches
    n_blocks = round_up(-(-n_patches * n_values // _BLOCK_VALUES), _BLOCKS_IN_STEPS_OF)
    size = max(-(-n_patches // n_blocks), _LEAST_BLOCK)
    sizes = [min(size, n_patches - first) for first in range(0, n_patches, size)]

    def cut(i: int, _: int) -> Task:
        return Task(None, _rows_of, raw.ref(0), i * size, size)

    blocks = Blocks(f"rows-{raw.name}", (len(sizes), 1), cut, [raw])
    floor = outline.value_range.floor(settings.variance_floor)
    patches = blocks.as_array((sizes, [n_values]), np.float32)
    patches = patches.map_blocks(normalise_patches, floor, meta=np.empty((0, 0), np.float32))
    return PatchSample(persist_array(patches, "Normalising"), outline.bands, outline.value_range)

"""Random patches from a collection: the same ones for every chunking, in one read."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.delayed import delayed
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import require_size
from qfl_dask.features.quaternion.settings import Settings
from qfl_dask.io.images.collection import ImageCollection, Tile, Tiles
from qfl_dask.io.images.decoding import Format
from qfl_dask.io.images.file_collection import require_one_format
from qfl_dask.jobs.collections import persist
from qfl_dask.jobs.graphs import array_of_boxes
from qfl_dask.kernels import Array
from qfl_dask.kernels.convolution import patch_offsets
from qfl_dask.kernels.encoder import normalise_patches
from qfl_dask.kernels.tables import round_up
from qfl_dask.kernels.value_range import LARGEST_VALUE, ValueRange

# A large archive is sampled in short runs of neighbours, so that few of its chunks are read.
_N_RUNS, _RUN_LENGTH = 256, 16
# Blocks follow from the sample's size alone, so that sums over them round alike on any cluster.
_BLOCK_VALUES, _BLOCKS_IN_STEPS_OF, _LEAST_BLOCK = 5_000_000, 4, 2048


@dataclass(frozen=True)
class PatchSample:
    patches: da.Array  # (patches, values) float32, normalised, shuffled and persisted
    bands: int
    value_range: ValueRange


@dataclass(frozen=True)
class _Draw:
    """The patches of one tile."""

    image: int
    name: str
    format: Format
    positions: Array  # (patches,) in the image
    patches: Array  # (patches, values) as stored


def sampled_images(n_images: int, seed: int) -> Array:
    if n_images <= _N_RUNS * _RUN_LENGTH:
        return np.arange(n_images)
    edges = np.arange(_N_RUNS + 1) * n_images // _N_RUNS
    starts = np.random.default_rng(seed).integers(edges[:-1], edges[1:] - _RUN_LENGTH + 1)
    return np.ravel(starts[:, None] + np.arange(_RUN_LENGTH))


def _draw(tile: Tile, quota: int, settings: Settings) -> _Draw:
    """Choose positions in the whole image, and keep those whose patch lies in this tile."""
    size, bands = settings.patch_size, tile.pixels.shape[2]
    require_size(tile, size)
    settings.n_values(bands)  # refuses a patch that is too long
    n_rows, n_columns = (length - size + 1 for length in tile.image_size)
    random = np.random.default_rng([settings.random_state, tile.image])
    positions = random.choice(n_rows * n_columns, min(quota, n_rows * n_columns), replace=False)
    corners = np.column_stack(np.divmod(positions, n_columns)) - tile.origin
    here = ((corners >= 0) & (corners + size <= tile.pixels.shape[:2])).all(axis=1)
    planes = np.ascontiguousarray(np.moveaxis(tile.pixels, 2, 0))  # as a file's already are
    starts = corners[here] @ [planes.shape[2], 1]
    patches = planes.take(np.add.outer(starts, patch_offsets(planes, size)))
    is_float = patches.dtype.kind == "f"
    whole = (np.abs(patches) < np.float32(LARGEST_VALUE)).all(axis=1) if is_float else slice(None)
    return _Draw(tile.image, tile.name, tile.format, positions[here][whole], patches[whole])


def _draw_all(tiles: Tiles, quota: int, settings: Settings) -> list[_Draw]:
    return [_draw(tile, quota, settings) for tile in tiles if not tile.note.problem]


def _in_colour(draw: _Draw, bands: int) -> Array:
    return draw.patches if draw.format.bands == bands else draw.patches.repeat(bands, axis=1)


def _shuffle(parts: Array, source: str, settings: Settings) -> tuple[Array, int, ValueRange]:
    draws = [draw for part in parts for draw in part]
    bands, dtype, _ = require_one_format({draw.name: draw.format for draw in draws})
    keys = np.concatenate([(draw.image << 40) + draw.positions for draw in draws])
    if len(keys) < settings.n_words:
        raise InputError(
            f"{source} gave {len(keys):,} patches, fewer than the {settings.n_words:,} words. "
            "Add images, or ask for fewer words."
        )
    order = np.random.default_rng(settings.random_state).permutation(np.argsort(keys))
    patches = np.concatenate([_in_colour(draw, bands) for draw in draws]).take(
        order[: settings.n_patches], 0
    )
    return patches, bands, ValueRange.of(patches, dtype)


def sample_patches(images: ImageCollection, settings: Settings) -> PatchSample:
    """An equal share of `settings.n_patches` from each image, or all that a small one has."""
    images = images.take(sampled_images(len(images), settings.random_state))
    quota = -(-settings.n_patches // len(images))
    name = f"sample-patches-{tokenize(images.token(), settings.to_json())}"
    reads = [task for part in images.partitions(settings.patch_size - 1) for task in part.tasks]
    tasks = [Task(None, _draw_all, tiles, quota, settings) for tiles in reads]
    draws = array_of_boxes(name, tasks, images.dependencies())
    parts = persist(draws, "Sampling patches")

    sample = delayed(_shuffle, pure=True)(parts, images.source, settings).persist()
    (n_patches, n_values), bands, value_range = delayed(
        (sample[0].shape, sample[1], sample[2])
    ).compute()
    raw = da.from_delayed(sample[0], (n_patches, n_values), meta=np.empty((0, 0)))
    n_blocks = round_up(-(-n_patches * n_values // _BLOCK_VALUES), _BLOCKS_IN_STEPS_OF)
    patches = raw.rechunk((max(-(-n_patches // n_blocks), _LEAST_BLOCK), -1)).map_blocks(
        normalise_patches, value_range.floor(settings.variance_floor), meta=np.empty((0, 0), "f4")
    )
    return PatchSample(persist(patches, "Normalising patches"), bands, value_range)

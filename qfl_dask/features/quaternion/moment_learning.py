"""Learning the default method's codebook, from crops of the images."""

from dataclasses import replace
from functools import partial

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import require_size
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.features.quaternion.parameters import Parameters
from qfl_dask.features.quaternion.sampling import sampled_images
from qfl_dask.io.images.collection import ImageCollection, ImagePart, ImageParts
from qfl_dask.io.images.file_collection import require_one_format
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels.equivariant.learning import Sizes, learn_encoder, sample_pixels
from qfl_dask.kernels.value_range import ValueRange

_CROP_SIDE = 256
_SAMPLED_PIXELS, _SAMPLED_VALUES = 1 << 23, 1 << 26
_MOST_CROPS = 1024


def _crops(tiles: ImageParts, quota: int, least: int, seed: int) -> list[ImagePart]:
    crops = []
    for tile in (tile for tile in tiles if not tile.note.problem):
        require_size(tile, least)
        size = np.minimum(tile.image_size, _CROP_SIDE)
        random = np.random.default_rng([seed, tile.image])
        count = min(quota, int(np.prod(np.ceil(tile.image_size / size))))
        for y, x in random.integers(
            np.subtract(tile.image_size, size) + 1, size=(count, 2)
        ).tolist():
            crops.append(replace(tile, pixels=tile.pixels[y : y + size[0], x : x + size[1]].copy()))
    return crops


def _sample_crops(images: ImageCollection, sizes: Sizes, seed: int) -> Blocks:
    side, bands = images.usual_shape
    area = min(side, _CROP_SIDE) ** 2
    count = int(np.clip(min(_SAMPLED_PIXELS, _SAMPLED_VALUES // bands) // area, 8, _MOST_CROPS))
    rows = np.random.default_rng(seed).permutation(sampled_images(len(images), seed))[:count]
    images = images.take(np.sort(rows))
    details = -(-count // len(images)), sizes.lattice.reach(2 * sizes.radii[-1]), seed
    tasks = [Task(None, _crops, *part.tasks, *details) for part in images.partitions(None)]
    name = f"crops-{tokenize(images.token(), details)}"
    return Blocks(name, (len(tasks),), tasks.__getitem__, images.dependencies())


@one_blas_thread
def _learn(
    source: str,
    names: list[str] | None,
    settings: Parameters,
    sizes: Sizes,
    *parts: list[ImagePart],
) -> MomentCodebook:
    tiles = [tile for part in parts for tile in part]
    bands, dtype, _ = require_one_format({tile.name: tile.format for tile in tiles})
    crops = [np.broadcast_to(tile.pixels, (*tile.pixels.shape[:2], bands)) for tile in tiles]
    random = np.random.default_rng(settings.random_state)
    if not len(pixels := sample_pixels(crops, random)):
        raise InputError(f"{source} is all nodata.")
    values = ValueRange.of(pixels, dtype)
    choices = settings.n_colours, settings.n_levels, settings.basis == "qpca"
    encoder = learn_encoder(crops, pixels, values, sizes, *choices, random)
    return MomentCodebook(bands, names, values, settings, encoder)


def learn_moments(images: ImageCollection, settings: Parameters) -> MomentCodebook:
    """Learn a codebook in one task, from a bounded sample of crops of the images."""
    sizes = Sizes.for_side(images.usual_shape[0])
    sizes = sizes._replace(n_textures=settings.n_textures or sizes.n_textures)
    crops = _sample_crops(images, sizes, settings.random_state)
    learn = partial(_learn, images.source, images.band_names, settings, sizes)
    task = Task(None, learn, *map(crops.ref, range(len(crops))))
    codebook: MomentCodebook = compute_tasks([task], [crops], "Learning words")[0]
    return codebook

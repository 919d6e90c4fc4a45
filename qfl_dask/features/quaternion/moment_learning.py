"""Learning the default method's codebook, from crops of the images."""

from dataclasses import replace

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import require_size
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.features.quaternion.sampling import sampled_images
from qfl_dask.features.quaternion.settings import MomentSettings
from qfl_dask.io.images.collection import ImageCollection, Tile, Tiles
from qfl_dask.io.images.file_collection import require_one_format
from qfl_dask.jobs.collections import compute
from qfl_dask.jobs.graphs import array_of_boxes
from qfl_dask.jobs.progress import progress_bar
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels.equivariant.learning import Sizes, learn_encoder, sample_pixels
from qfl_dask.kernels.value_range import ValueRange

_CROP_SIDE = 256
_SAMPLED_PIXELS, _SAMPLED_VALUES = 1 << 23, 1 << 26
_MOST_CROPS = 1024


def _crops(tiles: Tiles, quota: int, least: int, seed: int) -> list[Tile]:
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


def _sample_crops(images: ImageCollection, sizes: Sizes, seed: int) -> list[Tile]:
    side, bands = images.usual_shape
    area = min(side, _CROP_SIDE) ** 2
    count = int(np.clip(min(_SAMPLED_PIXELS, _SAMPLED_VALUES // bands) // area, 8, _MOST_CROPS))
    rows = np.random.default_rng(seed).permutation(sampled_images(len(images), seed))[:count]
    images = images.take(np.sort(rows))
    details = -(-count // len(images)), sizes.lattice.reach(2 * sizes.radii[-1]), seed
    tasks = [Task(None, _crops, *part.tasks, *details) for part in images.partitions(None)]
    boxes = array_of_boxes(
        f"crops-{tokenize(images.token(), details)}", tasks, images.dependencies()
    )
    return [crop for crops in compute(boxes, "Sampling") for crop in crops]


@one_blas_thread
def learn_moments(images: ImageCollection, settings: MomentSettings) -> MomentCodebook:
    """The sample is small and bounded, so the client learns from it."""
    sizes = Sizes.for_side(images.usual_shape[0])
    sizes = sizes._replace(n_textures=settings.n_textures or sizes.n_textures)
    tiles = _sample_crops(images, sizes, settings.random_state)
    bands, dtype, _ = require_one_format({tile.name: tile.format for tile in tiles})
    crops = [np.broadcast_to(tile.pixels, (*tile.pixels.shape[:2], bands)) for tile in tiles]
    random = np.random.default_rng(settings.random_state)
    if not len(pixels := sample_pixels(crops, random)):
        raise InputError(f"{images.source} is all nodata.")
    values = ValueRange.of(pixels, dtype)
    choices = settings.n_colours, settings.n_levels, settings.basis == "qpca"
    with progress_bar("Learning words"):
        encoder = learn_encoder(crops, pixels, values, sizes, *choices, random)
    return MomentCodebook(settings, bands, images.band_names, values, encoder)

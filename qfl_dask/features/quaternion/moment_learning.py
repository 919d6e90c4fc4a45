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
from qfl_dask.io.images.collection import ImageCollection, ImagePart, ImageParts, readable
from qfl_dask.io.images.file_collection import require_one_format
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels.equivariant.learning import Sizes, learn_encoder, sample_pixels
from qfl_dask.kernels.value_range import ValueRange

_CROP_SIDE = 256
_SAMPLED_PIXELS, _SAMPLED_VALUES = 1 << 23, 1 << 26
_MOST_CROPS = 1024


def _crops(parts: ImageParts, quota: int, least: int, seed: int) -> list[ImagePart]:
    """Up to `quota` random crops of each image that could be read."""
    crops = []
    for part in readable(parts):
        require_size(part, least)
        size = np.minimum(part.image_size, _CROP_SIDE)
        random = np.random.default_rng([seed, part.image])
        count = min(quota, int(np.prod(np.ceil(part.image_size / size))))
        corners = random.integers(np.subtract(part.image_size, size) + 1, size=(count, 2))
        for y, x in corners.tolist():
            crops.append(replace(part, pixels=part.pixels[y : y + size[0], x : x + size[1]].copy()))
    return crops


def _sample_crops(images: ImageCollection, sizes: Sizes, seed: int) -> Blocks:
    side, bands = images.usual_shape
    area = min(side, _CROP_SIDE) ** 2
    count = int(np.clip(min(_SAMPLED_PIXELS, _SAMPLED_VALUES // bands) // area, 8, _MOST_CROPS))
    rows = np.random.default_rng(seed).permutation(sampled_images(len(images), seed))[:count]
    images = images.take(np.sort(rows))
    details = -(-count // len(images)), sizes.lattice.reach(2 * sizes.radii[-1]), seed
    tasks = [Task(None, _crops, *x.tasks, *details) for x in images.partitions(None)]
    name = f"crops-{tokenize(images.token(), details)}"
    return Blocks(name, (len(tasks),), tasks.__getitem__, images.dependencies())


@one_blas_thread
def _learn(
    source: str,
    names: list[str] | None,
    settings: Parameters,
    sizes: Sizes,
    *groups: list[ImagePart],
) -> MomentCodebook:
    parts = [part for group in groups for part in group]
    bands, dtype, _ = require_one_format({part.name: part.format for part in parts})
    crops = [np.broadcast_to(part.pixels, (*part.pixels.shape[:2], bands)) for part in parts]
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

"""Random crops from all over a collection: the same ones for every chunking."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.features.quaternion.codebook import require_size
from qfl_dask.features.quaternion.sampling import sampled_images
from qfl_dask.io.images.collection import ImageCollection, ImagePart, ImageParts, readable
from qfl_dask.jobs.blocks import Blocks, Constant
from qfl_dask.kernels import Array

CROP_SIDE = 256


def crops_an_image(images: ImageCollection) -> int:
    """About the most crops that one of the images gives."""
    return max(round(images.usual_shape[0] / CROP_SIDE), 1) ** 2


def _crops(parts: ImageParts, quota: int, least: int, seed: int) -> Iterator[ImagePart]:
    """Up to `quota` crops of each image that could be read. A small image is its own crop."""
    for part in readable(parts):
        require_size(part, least)
        size = np.minimum(part.image_size, CROP_SIDE)
        random = np.random.default_rng([seed, part.image])
        count = min(quota, int(np.prod(np.rint(part.image_size / size))))
        corners = random.integers(np.subtract(part.image_size, size) + 1, size=(count, 2))
        for y, x in corners.tolist():
            pixels = part.pixels[y : y + size[0], x : x + size[1]].copy()
            yield replace(part, pixels=pixels, origin=(y, x))


def sampled_rows(n_images: int, count: int, seed: int) -> Array:
    """The ascending indices of up to `count` random images, among those that learning reads."""
    return np.sort(np.random.default_rng(seed).permutation(sampled_images(n_images, seed))[:count])


def for_sampled_crops(
    function: Callable[..., Any],
    images: ImageCollection,
    count: int,
    least: int,
    seed: int,
    *shared: Constant,
) -> Blocks:
    """`function(crops, *shared)` for each group of about `count` crops in all.

    An image with a side of under `least` pixels is an error.
    """
    images = images.take(sampled_rows(len(images), count, seed)).by_window()
    details = -(-count // len(images)), least, seed
    tasks = [
        Task(None, function, Task(None, _crops, *x.tasks, *details), *(y.ref() for y in shared))
        for x in images.partitions(None)
    ]
    name = f"crops-{tokenize(images.token(), details, function, [x.name for x in shared])}"
    return Blocks(name, (len(tasks),), tasks.__getitem__, [*images.dependencies(), *shared])

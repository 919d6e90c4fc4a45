"""Learning the compact embedding on the cluster, from a sample of images and views of them."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.compact_embedding import CompactEmbedding
from qfl_dask.features.quaternion.crops import crops_an_image, for_sampled_crops
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.io.images.collection import ImageCollection, ImagePart, ImageParts
from qfl_dask.jobs.blocks import Constant
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.views import other_views
from qfl_dask.kernels.image_statistics import image_statistics

_N_CROPS, _N_VIEWED = 1024, 768
_CROPS_AT_A_TIME = 8


class _Viewing(NamedTuple):
    share: float  # of the crops, that are seen in other views
    deviations: Array  # of the planes, over the archive


class _Described(NamedTuple):
    """The moments and the statistics of one crop."""

    moments: Array  # (1 + views, features): its own, and then those of any other views of it
    statistics: Array


def _views(
    crop: ImagePart, planes: Array, codebook: MomentCodebook, viewing: _Viewing
) -> list[Array]:
    """Other views of a crop's planes, if it is among those that get any."""
    random = np.random.default_rng([codebook.settings.random_state, crop.image, *crop.origin])
    if random.random() >= viewing.share:
        return []
    return other_views(planes, viewing.deviations, codebook.least_size, random)


@one_blas_thread
def _describe(crops: ImageParts, codebook: MomentCodebook, viewing: _Viewing) -> list[_Described]:
    """The moments and statistics of each crop that has data, and of other views of some."""
    remaining, described = iter(crops), []
    while batch := list(itertools.islice(remaining, _CROPS_AT_A_TIME)):
        images = [codebook.encoder.planes(codebook.usable_pixels(crop)) for crop in batch]
        each = zip(batch, images, strict=True)
        groups = [[planes, *_views(crop, planes, codebook, viewing)] for crop, planes in each]
        moments = codebook.moments(itertools.chain(*groups))
        ends = np.cumsum([len(group) for group in groups])
        for planes, rows in zip(images, np.split(moments, ends[:-1]), strict=True):
            has_data = rows.any(axis=1, keepdims=True)
            if rows[0].any():  # a view without data shows no difference
                filled = np.where(has_data, rows, rows[0])
                described.append(_Described(filled, image_statistics(planes)))
    return described


@one_blas_thread
def _learn(source: str, width: int, *groups: list[_Described]) -> CompactEmbedding:
    crops = sorted((x for group in groups for x in group), key=lambda x: -len(x.moments))
    if not (views := [crop.moments[1:] for crop in crops if len(crop.moments) > 1]):
        raise InputError(f"{source} has too little data to learn from.")
    moments = np.array([crop.moments[0] for crop in crops])
    statistics = np.array([crop.statistics for crop in crops])
    return CompactEmbedding.learn(moments, statistics, np.stack(views, axis=1), width)


def with_embedding(
    codebook: MomentCodebook, images: ImageCollection, deviations: Array
) -> MomentCodebook:
    """The codebook, with an embedding that is learned from a bounded sample of the images.

    `deviations` are those of the codebook's planes over the images.
    """
    n_crops = min(len(images) * crops_an_image(images), _N_CROPS)
    viewing = _Viewing(_N_VIEWED / n_crops, deviations)
    shared = codebook.as_constant(), Constant.of(f"viewing-{tokenize(viewing)}", viewing)
    settings = codebook.settings
    crops = for_sampled_crops(
        _describe, images, _N_CROPS, codebook.least_size, settings.random_state, *shared
    )
    groups = map(crops.ref, range(len(crops)))
    task = Task(None, _learn, images.source, settings.n_features, *groups)
    [embedding] = compute_tasks([task], [crops], "Learning the embedding")
    return replace(codebook, embedding=embedding)

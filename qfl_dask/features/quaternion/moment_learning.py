"""Learning the default method's words and axes on the cluster, from crops of the images."""

import itertools
from typing import NamedTuple

import numpy as np
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.crops import CROP_SIDE, for_sampled_crops
from qfl_dask.features.quaternion.embedding_learning import with_embedding
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.features.quaternion.parameters import Parameters
from qfl_dask.io.images.collection import ImageCollection, ImagePart
from qfl_dask.io.images.file_collection import require_one_format
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.threads import on_shared_threads, one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant import axes, learning, symmetry
from qfl_dask.kernels.equivariant.encoder import MomentEncoder
from qfl_dask.kernels.equivariant.harmonics import Harmonics
from qfl_dask.kernels.equivariant.layers import Layers, LayerSums, Windows
from qfl_dask.kernels.equivariant.learning import Sizes

_SAMPLED_PIXELS, _SAMPLED_VALUES = 1 << 22, 1 << 26
_FEWEST_CROPS, _MOST_CROPS, _CROPS_AT_A_TIME = 8, 512, 16


class _Learned(NamedTuple):
    encoder: MomentEncoder
    deviations: Array  # of its planes, over the sample


def _total(layers: Layers, images: list[Array]) -> LayerSums:
    """Each layer's float64 (sums,) over all these planes, at their own scale."""

    def of_batch(batch: list[Array]) -> list[Array]:
        sums = layers.sums(batch, Windows.whole(batch[0]), [1])
        return [x.sum(axis=(0, 1, 2), dtype=float) for x in sums]

    runs = (list(run) for _, run in itertools.groupby(images, np.shape))
    batches = [
        x[i : i + _CROPS_AT_A_TIME] for x in runs for i in range(0, len(x), _CROPS_AT_A_TIME)
    ]
    terms = on_shared_threads(of_batch, batches)
    return LayerSums(*(np.sum(x, axis=0) for x in zip(*terms, strict=True)))


@one_blas_thread
def _learn(source: str, sizes: Sizes, settings: Parameters, *groups: list[ImagePart]) -> _Learned:
    """One task learns from all crops: they are few, and its steps are too short to send around."""
    parts = [part for group in groups for part in group]
    bands, dtype, _ = require_one_format({part.name: part.format for part in parts})
    crops = [np.broadcast_to(part.pixels, (*part.pixels.shape[:2], bands)) for part in parts]
    random = np.random.default_rng(settings.random_state)
    if not len(pixels := learning.sample_pixels(crops, random)):
        raise InputError(f"{source} is all nodata.")
    reduction = learning.learn_reduction(pixels, dtype)
    images = [reduction(crop) for crop in crops]

    counts = settings.n_textures or learning.N_TEXTURES, settings.n_colours
    patches = learning.sample_patches(images, random)
    words = learning.learn_words(patches, *counts, settings.basis == "qpca", random)
    harmonics = Harmonics.of(symmetry.word_generators(*counts))
    only_maps = Layers(sizes.lattice, words, harmonics, sizes.radii)
    layers = axes.with_rings(only_maps, _total(only_maps, images).maps)

    sums = _total(layers, images)
    of_maps = axes.map_moment_axes(layers, sums.maps)
    of_rings = axes.ring_moment_axes(layers, sums.rings)
    encoder = MomentEncoder(reduction, layers, of_rings, settings.n_levels, of_maps)
    return _Learned(encoder, reduction(pixels[None]).std(axis=(1, 2)))


def learn_moments(images: ImageCollection, settings: Parameters) -> MomentCodebook:
    """Learn a codebook from bounded samples of crops of the images."""
    side, bands = images.usual_shape
    sizes = Sizes.for_side(side)
    count = min(_SAMPLED_PIXELS, _SAMPLED_VALUES // bands) // min(side, CROP_SIDE) ** 2
    count = min(max(count, _FEWEST_CROPS), _MOST_CROPS)
    crops = for_sampled_crops(list, images, count, sizes.least_size, settings.random_state)
    task = Task(None, _learn, images.source, sizes, settings, *map(crops.ref, range(len(crops))))
    [(encoder, deviations)] = compute_tasks([task], [crops], "Learning words")
    bands, values = len(encoder.planes.centre), encoder.planes.values
    codebook = MomentCodebook(bands, images.band_names, values, settings, encoder)
    if "n_features" not in vars(settings):
        return codebook
    return with_embedding(codebook, images, deviations)

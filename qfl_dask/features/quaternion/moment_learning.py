"""Learning the default method's words and axes on the cluster, from crops of the images."""

import uuid
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.crops import CROP_SIDE, for_sampled_crops
from qfl_dask.features.quaternion.embedding_learning import with_embedding
from qfl_dask.features.quaternion.minibatch import minibatch_centres
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.features.quaternion.parameters import Parameters
from qfl_dask.io.images.collection import ImageCollection, ImagePart
from qfl_dask.io.images.file_collection import require_one_format
from qfl_dask.jobs.blocks import Blocks, Constant, blocks_of
from qfl_dask.jobs.progress import progress_bar, reporting_to
from qfl_dask.jobs.reductions import for_row_blocks, moments, summed
from qfl_dask.jobs.runner import compute_blocks, compute_tasks, persist_array
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant import learning, symmetry
from qfl_dask.kernels.equivariant.encoder import MomentEncoder, components
from qfl_dask.kernels.equivariant.harmonics import Harmonics
from qfl_dask.kernels.equivariant.learning import LayerSums, MapLayer, RingLayer, Sizes
from qfl_dask.kernels.equivariant.words import Words
from qfl_dask.kernels.value_range import ValueRange

_SAMPLED_PIXELS, _SAMPLED_VALUES, _MOST_CROPS = 1 << 22, 1 << 26, 1024
_N_BLOCKS, _N_PASSES = 4, 4  # blocks are fixed, so that sums round alike on any cluster


@dataclass(frozen=True)
class _Sample:
    """The crops as planes, patches of those, and how bands became planes."""

    values: ValueRange
    band_centre: Array
    band_axes: Array
    deviations: Array  # of the planes
    patches: Array
    planes: list[Array]


@one_blas_thread
def _gathered(source: str, seed: int, *groups: list[ImagePart]) -> _Sample:
    parts = [part for group in groups for part in group]
    bands, dtype, _ = require_one_format({part.name: part.format for part in parts})
    crops = [np.broadcast_to(part.pixels, (*part.pixels.shape[:2], bands)) for part in parts]
    random = np.random.default_rng(seed)
    if not len(pixels := learning.sample_pixels(crops, random)):
        raise InputError(f"{source} is all nodata.")
    values = ValueRange.of(pixels, dtype)
    centre, axes = learning.band_axes(pixels, values)
    planes = [components(crop, centre, axes, values) for crop in crops]
    deviations = components(pixels[None], centre, axes, values).std(axis=(1, 2))
    patches = learning.sample_patches(planes, random)
    return _Sample(values, centre, axes, deviations, patches, planes)


def _persisted_sample(images: ImageCollection, least: int, seed: int) -> Blocks:
    """One block, a `_Sample`, left on the worker that made it."""
    side, bands = images.usual_shape
    area = min(side, CROP_SIDE) ** 2
    count = int(np.clip(min(_SAMPLED_PIXELS, _SAMPLED_VALUES // bands) // area, 8, _MOST_CROPS))
    crops = for_sampled_crops(list, images, count, least, seed)
    task = Task(None, _gathered, images.source, seed, *map(crops.ref, range(len(crops))))
    sample = Blocks(f"gather-{crops.name}", (1,), lambda _: task, [crops])
    return blocks_of(persist_array(sample.as_array([[1]], object), "Sampling"))


def _outline(sample: _Sample) -> _Sample:
    """The sample without its pixels, which is all that the client needs."""
    return replace(sample, patches=np.broadcast_to(np.float32(0), sample.patches.shape), planes=[])


def _patch_block(sample: _Sample, number: int) -> Array:
    return np.split(sample.patches, _N_BLOCKS)[number]


def _patches(sample: Blocks, shape: tuple[int, ...]) -> da.Array:
    def task(number: int, _: int) -> Task:
        return Task(None, _patch_block, sample.ref(0), number)

    blocks = Blocks(f"patches-{sample.name}", (_N_BLOCKS, 1), task, [sample])
    return blocks.as_array(([shape[0] // _N_BLOCKS] * _N_BLOCKS, [shape[1]]), np.float32)


def _whitened(rows: Array, whitening: Array, group: Array) -> Array:
    return learning.in_one_pose(rows @ whitening, group)


def _cluster(rows: da.Array, whitening: Array, count: int, group: Array, seed: int) -> Array:
    """(poses × words, values), whitened. Minibatches start them, and passes in all poses end."""
    rows = rows.map_blocks(_whitened, whitening, group, meta=np.empty((0, 0), np.float32))
    rows = persist_array(rows, "Whitening")
    words = minibatch_centres(rows, count, seed).astype(np.float32)
    for _ in range(_N_PASSES):
        blocks = for_row_blocks(learning.posed_totals, rows, words, group)
        [totals] = compute_blocks(summed(blocks), "Assigning patches")
        words = learning.moved_words(totals, words)
    return learning.in_all_poses(words, group)


def _learn_words(patches: da.Array, count: int, n_textures: int, settings: Parameters) -> Words:
    """Texture words and colour words, from patches of `count` channels."""
    [of_patches], seed = compute_blocks(moments(patches), "Covariance"), settings.random_state
    group = symmetry.patch_group(count)
    moment = symmetry.averaged(of_patches.second_moment[:-count, :-count], group)
    whitening = learning.patch_whitening(moment, count, settings.basis == "qpca")
    textures = _cluster(patches[:, :-count], whitening, n_textures, group.astype("f4"), seed)
    gains = np.diag((np.diag(of_patches.covariance)[-count:] + 1e-4) ** -0.5).astype(np.float32)
    unmoved = np.eye(count, dtype=np.float32)[None]
    colours = _cluster(patches[:, -count:], gains, settings.n_colours, unmoved, seed)
    filters = learning.texture_filters(textures, whitening, moment)
    return Words(filters, colours @ gains, -0.5 * np.sum(colours**2, axis=1))


def _some_planes(sample: _Sample, number: int) -> list[Array]:
    return sample.planes[number::_N_BLOCKS]


@one_blas_thread
def _block_sums(layer: MapLayer | RingLayer, images: list[Array]) -> LayerSums:
    return layer.sums(images)


def _layer_sums(layer: MapLayer | RingLayer, sample: Blocks) -> Any:
    """The layer's `LayerSums` over the whole sample."""
    shared = Constant.of(f"layer-{uuid.uuid4().hex}", layer)

    def cut(number: int) -> Task:
        return Task(None, _some_planes, sample.ref(0), number)

    groups = Blocks(f"planes-{sample.name}", (_N_BLOCKS,), cut, [sample])

    def task(number: int) -> Task:
        return Task(None, _block_sums, shared.ref(), groups.ref(number))

    blocks = Blocks(f"sums-{shared.name}", (_N_BLOCKS,), task, [shared, groups])
    return compute_blocks(summed(blocks), "Covariance")[0]


@one_blas_thread
def learn_moments(images: ImageCollection, settings: Parameters) -> MomentCodebook:
    """Learn a codebook from bounded samples of crops of the images."""
    sizes = Sizes.for_side(images.usual_shape[0])
    n_textures = settings.n_textures or sizes.n_textures
    sample = _persisted_sample(images, sizes.least_size, settings.random_state)
    with progress_bar("Learning words"), reporting_to(None):
        [found] = compute_tasks([Task(None, _outline, sample.ref(0))], [sample], "Sampling")
        patches = _patches(sample, found.patches.shape)
        words = _learn_words(patches, len(found.band_axes), n_textures, settings)
        harmonics = Harmonics.of(symmetry.word_group(n_textures, settings.n_colours))
        maps = MapLayer(words, sizes.lattice, harmonics)
        of_maps = _layer_sums(maps, sample)
        rings = maps.ring_layer(of_maps, sizes.radii)
        of_rings = _layer_sums(rings, sample)
    encoder = MomentEncoder(
        found.values,
        found.band_centre,
        found.band_axes,
        sizes.lattice,
        words,
        harmonics,
        rings.centre,
        rings.axes,
        sizes.radii,
        rings.harmonics,
        rings.moment_axes(of_rings),
        settings.n_levels,
        maps.moment_axes(of_maps),
    )
    bands = len(found.band_centre)
    codebook = MomentCodebook(bands, images.band_names, found.values, settings, encoder)
    if "n_features" not in vars(settings):
        return codebook
    return with_embedding(codebook, images, found.deviations)

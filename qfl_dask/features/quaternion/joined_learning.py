"""Fitting a pretrained network's input and output to an archive. Its weights never change."""

from typing import NamedTuple

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.networks.network import Network
from qfl_dask.features.networks.network_embedding import NetworkEmbedding
from qfl_dask.features.networks.rendering import Rendering, has_data, seen_bands
from qfl_dask.features.quaternion.crops import for_sampled_crops, sampled_rows
from qfl_dask.features.quaternion.joined_codebook import JoinedCodebook
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.features.quaternion.moment_learning import learn_moments
from qfl_dask.features.quaternion.parameters import Parameters
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.images.collection import ImageCollection, ImageParts, readable
from qfl_dask.jobs.blocks import Blocks, Constant
from qfl_dask.jobs.runner import compute_blocks, compute_tasks
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.embedding import Embedding
from qfl_dask.kernels.whitening import partial_whitening

_N_IMAGES, _N_TURNED, _PIXELS_A_CROP = 256, 128, 256
_MOST_COMPONENTS = 512


def _some_pixels(crops: ImageParts, codebook: MomentCodebook) -> list[Array]:
    """A few (pixels, band) with data, from each crop."""
    samples = []
    for crop in crops:
        pixels = codebook.usable_pixels(crop)
        random = np.random.default_rng([codebook.settings.random_state, crop.image, *crop.origin])
        samples.append(random.permutation(pixels[has_data(pixels)])[:_PIXELS_A_CROP].copy())
    return samples


def _rendering(images: ImageCollection, codebook: MomentCodebook, bands: list[int]) -> Rendering:
    if codebook.value_range.dtype == "uint8" and codebook.bands <= 3:
        return Rendering.of_bytes(bands)
    seed, shared = codebook.settings.random_state, codebook.as_constant()
    crops = for_sampled_crops(_some_pixels, images, _N_IMAGES, codebook.least_size, seed, shared)
    samples = [x for group in compute_blocks(crops, "Sampling") for x in group if len(x)]
    if not samples:
        raise InputError(f"{images.source} has too little data to learn from.")
    return Rendering.learn(bands, np.random.default_rng(seed).permutation(np.vstack(samples)))


class _Viewing(NamedTuple):
    network: Network
    rendering: Rendering
    may_use_gpu: bool
    share: float  # of the images, that are also seen turned


def _embed(parts: ImageParts, codebook: MomentCodebook, viewing: _Viewing) -> list[Array]:
    """For each image that could be read, the network's row; and for some, that of a turned copy."""
    rows = []
    for part in readable(parts):
        pictures = [viewing.rendering(codebook.usable_pixels(part), viewing.network.side)]
        random = np.random.default_rng([codebook.settings.random_state, part.image])
        if random.random() < viewing.share:
            turned = np.rot90(pictures[0], random.choice([1, 3]))
            pictures.append(turned[:, :: random.choice([1, -1])])
        rows.append(viewing.network.embed(np.stack(pictures), viewing.may_use_gpu))
    return rows


@one_blas_thread
def _whitening(*groups: list[Array]) -> Embedding:
    images = sorted((rows for group in groups for rows in group), key=len, reverse=True)
    views = np.array([rows[1] for rows in images if len(rows) > 1])
    return partial_whitening(np.array([rows[0] for rows in images]), views, _MOST_COMPONENTS)


def _projection(images: ImageCollection, codebook: MomentCodebook, viewing: _Viewing) -> Embedding:
    """Learn from a sample of whole images, as a network's row for a crop is another one."""
    rows = sampled_rows(len(images), _N_IMAGES, codebook.settings.random_state)
    sample = images.take(rows).by_window()
    shared = codebook.as_constant(), Constant.of(f"viewing-{tokenize(viewing)}", viewing)
    references = [x.ref() for x in shared]
    tasks = [Task(None, _embed, *x.tasks, *references) for x in sample.partitions(None)]
    name = f"network-{tokenize(sample.token(), [x.name for x in shared])}"
    groups = Blocks(name, (len(tasks),), tasks.__getitem__, [*sample.dependencies(), *shared])
    return _whitening(*compute_blocks(groups, "Running the network"))


@one_blas_thread
def learn_joined(
    images: ImageCollection, settings: Parameters, may_use_gpu: bool
) -> JoinedCodebook:
    """Learn the default codebook, and how to join the network that `settings` name to it."""
    layout, chosen = images.usual_imaging.layout, getattr(settings, "encoder_bands", None)
    bands = seen_bands(layout, chosen)
    finding = Task(None, Network.find, Network.source_of(settings.encoder), may_use_gpu)
    [network] = compute_tasks([finding], [], "Loading the network")
    codebook = learn_moments(images, settings)
    if layout.count != codebook.bands:  # the few images that were probed were odd ones
        bands = seen_bands(BandLayout(codebook.bands), chosen)
    rendering = _rendering(images, codebook, bands)
    viewing = _Viewing(network, rendering, may_use_gpu, _N_TURNED / min(len(images), _N_IMAGES))
    projection = _projection(images, codebook, viewing)
    return JoinedCodebook.of(codebook, NetworkEmbedding(network, rendering, projection))

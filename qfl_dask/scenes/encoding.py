"""Images to descriptors, block by block: every patch gets its word, and words are pooled."""

import itertools
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import DataNode, Task

from qfl_dask.blocks.graphs import array_from_layer
from qfl_dask.blocks.reductions import add_tree
from qfl_dask.errors import InputError, require_same_order
from qfl_dask.io.images.collection import ImageCollection, Tile, Tiles
from qfl_dask.kernels import Array
from qfl_dask.kernels.encoder import pool_words, word_strips
from qfl_dask.kernels.value_range import ValueRange
from qfl_dask.scenes.codebook import Codebook
from qfl_dask.scenes.sampling import require_room_for_patch

_PROBED_IMAGES = 16
_PROBED_VALUES = 10_000  # of each


def _count_words(tile: Tile, codebook: Codebook, counts: Array) -> None:
    size, stride = codebook.settings.patch_size, codebook.settings.stride
    skips, cells = [], []
    for origin, length, n_cells in zip(tile.origin, tile.image_size, counts.shape[:2], strict=True):
        n_patches = (length - size) // stride + 1
        skips.append(-origin % stride)
        cells.append(np.arange(-(-origin // stride), n_patches) * n_cells // n_patches)
    pixels = tile.pixels[skips[0] :, skips[1] :]
    for first, words in word_strips(pixels, size, stride, codebook.floor, codebook.bank):
        pool_words(words, cells[0][first:], cells[1], counts)


def _tally(tiles: Tiles, images: range, codebook: Codebook) -> Array:
    """Counts (images, grid rows, grid columns, words), to add to those of the other tiles."""
    settings = codebook.settings
    counts = np.zeros((len(images), *settings.cells, settings.n_words), np.int64)
    for tile in tiles:
        if tile.pixels.shape[2] != codebook.bands:
            raise InputError(
                f"{tile.name} has {tile.pixels.shape[2]} band(s), but the codebook was learned on "
                f"{codebook.bands}. Use a model for these bands."
            )
        require_room_for_patch(tile, settings.patch_size)
        codebook.value_range.require_dtype_fits(tile.name, tile.dtype, tile.pixels)
        _count_words(tile, codebook, counts[tile.image - images.start])
    return counts


def _check_scale(value_range: ValueRange, *probes: Tiles) -> None:
    glimpses = []
    for tile in itertools.chain(*probes):
        if value_range.is_sure_of(tile.dtype):
            return
        glimpses.append(tile.pixels.flat[:: 1 + tile.pixels.size // _PROBED_VALUES])
    value_range.require_same_scale(tile.name, tile.dtype, glimpses)


def _scale_check(images: ImageCollection, codebook: Codebook, key: str) -> Task:
    """A look at images from all over the collection, which fails if they are on another scale."""
    probed = images.take(np.unique(np.linspace(0, len(images) - 1, _PROBED_IMAGES, dtype=int)))
    probes = [task for part in probed.partitions(0) for task in part.tasks]
    return Task(key, _check_scale, codebook.value_range, *probes)


def _frequencies(tally: Array, names: Array, scale_is_checked: None) -> Array:
    counts = tally.reshape(len(names), -1)
    totals = counts.sum(axis=1, keepdims=True)
    if not totals.all():
        raise InputError(
            f"{names[totals.argmin()]} has no patch that is free of nodata. Remove it."
        )
    return np.asarray(counts / totals, np.float32)


def encode(images: ImageCollection, codebook: Codebook) -> xr.DataArray:
    """Lazy (image, feature): the share of an image's patches with each word in each grid cell."""
    require_same_order(images.source, images.band_names, codebook.band_names)
    token = tokenize(images.token(), codebook.fingerprint)
    name = f"descriptors-{token}"
    model = DataNode(f"codebook-{codebook.fingerprint}", codebook)
    partitions = images.partitions(codebook.settings.patch_size - 1)
    check = _scale_check(images, codebook, f"check-scale-{token}")
    layer: dict[Any, Any] = {model.key: model, check.key: check}
    for i, partition in enumerate(partitions):
        tallies = [
            Task((f"count-words-{token}", i, j), _tally, tiles, partition.images, model.ref())
            for j, tiles in enumerate(partition.tasks)
        ]
        total = add_tree(layer, tallies)
        names = images.files[partition.images]
        layer[name, i, 0] = Task((name, i, 0), _frequencies, total, names, check.ref())
    chunks = (tuple(len(part.images) for part in partitions), (codebook.settings.n_features,))
    data = array_from_layer(name, layer, chunks, np.float32, images.dependencies())
    attrs = {"codebook": codebook.fingerprint}
    return xr.DataArray(data, images.coords, ("image", "feature"), "features", attrs)

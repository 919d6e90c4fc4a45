"""Images to descriptors, block by block: every patch gets its word, and words are pooled."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import DataNode, Task

from qfl_dask.blocks.reductions import add_tree
from qfl_dask.errors import InputError
from qfl_dask.io.collection import ImageCollection, Tile, Tiles
from qfl_dask.kernels import Array
from qfl_dask.kernels.encoder import pool_words, word_strips
from qfl_dask.scenes.codebook import Codebook
from qfl_dask.scenes.sampling import require_room_for_patch


@dataclass
class _Tally:
    """What some tiles say of the images of a partition. Tallies of its other tiles add to it."""

    counts: Array  # (images, grid rows, grid columns, words)
    peaks: Array  # (images,) the largest magnitude
    masses: Array  # (images, 2) the sum and the number of magnitudes
    dtypes: list[str]

    def __add__(self, other: "_Tally") -> "_Tally":
        peaks = np.maximum(self.peaks, other.peaks)
        return _Tally(self.counts + other.counts, peaks, self.masses + other.masses, self.dtypes)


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


def _tally(tiles: Tiles, images: range, codebook: Codebook) -> _Tally:
    settings, n = codebook.settings, len(images)
    counts = np.zeros((n, *settings.cells, settings.n_words), np.int64)
    tally = _Tally(counts, np.zeros(n), np.zeros((n, 2)), [""] * n)
    for tile in tiles:
        if tile.pixels.shape[2] != codebook.bands:
            raise InputError(
                f"{tile.name} has {tile.pixels.shape[2]} band(s), but the codebook was learned on "
                f"{codebook.bands}. Use a model for these bands."
            )
        require_room_for_patch(tile, settings.patch_size)
        row = tile.image - images.start
        _count_words(tile, codebook, counts[row])
        tally.dtypes[row] = tile.dtype
        if not codebook.value_range.is_sure_of(tile.dtype):
            magnitudes = np.abs(tile.pixels, dtype=np.result_type(tile.pixels, np.float32))
            magnitudes = magnitudes[np.isfinite(magnitudes)]
            tally.peaks[row] = magnitudes.max(initial=0)
            tally.masses[row] = magnitudes.sum(dtype=np.float64), magnitudes.size
    return tally


def _frequencies(tally: _Tally, names: Array, codebook: Codebook) -> Array:
    counts = tally.counts.reshape(len(names), -1)
    totals = counts.sum(axis=1, keepdims=True)
    means = tally.masses[:, 0] / tally.masses[:, 1].clip(1)
    for i, name in enumerate(names):
        if not totals[i]:
            raise InputError(f"{name} has no patch that is free of nodata. Remove it.")
        if not codebook.value_range.admits(tally.dtypes[i], tally.peaks[i], means[i]):
            raise InputError(
                f"{name} holds {tally.dtypes[i]} up to {tally.peaks[i]:.4g}, but the codebook was "
                f"learned on {codebook.value_range}. Bring it to that scale, or learn on this one."
            )
    return np.asarray(counts / totals, np.float32)


def encode(images: ImageCollection, codebook: Codebook) -> xr.DataArray:
    """Lazy (image, feature): the share of an image's patches with each word in each grid cell."""
    token = tokenize(images.token(), codebook.fingerprint)
    name = f"descriptors-{token}"
    model = DataNode(f"codebook-{codebook.fingerprint}", codebook)
    partitions = images.partitions(codebook.settings.patch_size - 1)
    layer: dict[Any, Any] = {model.key: model}
    for i, partition in enumerate(partitions):
        tallies = [
            Task((f"count-words-{token}", i, j), _tally, tiles, partition.images, model.ref())
            for j, tiles in enumerate(partition.tasks)
        ]
        total = add_tree(layer, tallies)
        names = images.files[partition.images]
        layer[name, i, 0] = Task((name, i, 0), _frequencies, total, names, model.ref())
    chunks = (tuple(len(part.images) for part in partitions), (codebook.settings.n_features,))
    data = images.lazy_array(name, layer, chunks, np.float32)
    attrs = {"codebook": codebook.fingerprint}
    return xr.DataArray(data, images.coords, ("image", "feature"), "features", attrs)

"""The best word for every patch of a strip, by scoring all words: a patch to each vector lane.

It has none of a shortlist's cost for each patch, so it is the faster way where words are few, or
where a summary would be nearly as long as the patch.
"""

from typing import Any

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.instruction_sets import TARGET
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.products import TILE, tile_product
from qfl_dask.kernels.search import NO_WORD
from qfl_dask.kernels.shortlist import FilterBank
from qfl_dask.kernels.tables import aligned_zeros, round_up
from qfl_dask.kernels.vectors import (
    Vector,
    load,
    maximum,
    multiply_add,
    splat,
    square_root,
    store,
    where_greater,
)

PANEL = TARGET.panel

_ZERO = np.float32(0)
_times_patches = tile_product(PANEL)


@step
def _centre(values: Array, first: int, offsets: Array, floor: np.float32, patches: Array) -> Vector:
    """Fill `patches`, and return the factor that would normalise each. Nodata gives NaN."""
    total = squares = splat(_ZERO, PANEL)
    for offset in offsets:
        total = total + load(values, 0, first + offset, PANEL)
    count = np.float32(len(offsets))
    mean = total / count
    for i in range(len(offsets)):
        centred = load(values, 0, first + offsets[i], PANEL) - mean
        store(patches, 0, i * PANEL, centred)
        squares = multiply_add(centred, centred, squares)
    return splat(np.float32(1), PANEL) / square_root(squares / count + floor) + squares * _ZERO


@step
def _challenge(best: Any, sums: Vector, scale: Vector, biases: Array, word: int) -> Any:
    """A tie stays with the earlier word."""
    score = multiply_add(sums, scale, biases[word])
    return maximum(score, best[0]), where_greater(score, best[0], np.float32(word), best[1])


@kernel
def _convolve(
    values: Array,
    offsets: Array,
    floor: np.float32,
    filters: Array,
    biases: Array,
    patches: Array,
    words: Array,
) -> None:
    zeros = np.zeros(len(filters), np.float32)
    for first in range(0, words.shape[1], PANEL):
        scale = _centre(values, first, offsets, floor, patches)
        best = splat(np.float32(-np.inf), PANEL), splat(np.float32(NO_WORD), PANEL)
        for word in range(0, len(filters), TILE):
            a, b, c, d, e, f = _times_patches(zeros, filters, word, patches, 0)
            best = _challenge(best, a, scale, biases, word)
            best = _challenge(best, b, scale, biases, word + 1)
            best = _challenge(best, c, scale, biases, word + 2)
            best = _challenge(best, d, scale, biases, word + 3)
            best = _challenge(best, e, scale, biases, word + 4)
            best = _challenge(best, f, scale, biases, word + 5)
        store(words, 0, first, best[1])


def _patch_offsets(planes: Array, size: int) -> Array:
    """From a patch's corner to each of its values, in contiguous (band, y, x)."""
    bands, height, width = planes.shape
    y, x, band = np.indices((size, size, bands)).reshape(3, -1)
    return np.asarray((band * height + y) * width + x)


def convolved_words(planes: Array, size: int, floor: np.float32, bank: FilterBank) -> Array:
    """(rows, columns) from float32 (band, y, x), whose memory must run on for `size` + PANEL.

    Patches that wrap round the end of a row are scored too, and dropped.
    """
    (_, height, width), offsets = planes.shape, _patch_offsets(planes, size)
    n_patches = (height - size + 1) * width
    words = np.empty((1, round_up(n_patches, PANEL)), np.int32)
    patches = aligned_zeros(1, len(offsets) * PANEL)
    _convolve(planes.reshape(1, -1), offsets, floor, *bank.in_tiles, patches, words)
    return words[0, :n_patches].reshape(-1, width)[:, : width - size + 1]

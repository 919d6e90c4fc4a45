"""Words at every pixel: how well its patch matches each filter, and its spectrum each word."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.learning import posed_kmeans
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.morphology import NODATA, TOP
from qfl_dask.kernels.panels import PANEL, centred_panels, panel_start, times_panel_up_to
from qfl_dask.kernels.patch_basis import quaternion_pca
from qfl_dask.kernels.products import TILE
from qfl_dask.kernels.tables import aligned_zeros, round_up, zero_padded
from qfl_dask.kernels.vectors import (
    Vector,
    load,
    magnitude,
    maximum,
    multiply_add,
    splat,
    square_root,
    store,
    where_greater,
)

_RADIUS = 3
_OFFSETS = np.arange(-_RADIUS, _RADIUS + 1)
PATCH = np.argwhere(np.hypot(_OFFSETS[:, None], _OFFSETS) < _RADIUS + 0.5) - _RADIUS  # a disc

_ZERO, _ONE = np.float32(0), np.float32(1)
_RIDGE = 0.3  # of the whitening, in mean eigenvalues


def learn_filters(patches: Array, count: int) -> tuple[Array, float]:
    """Filters (words, channels × pixels) and a floor for variances, from levels.

    `patches` is (patches, channels, pixels). A word and its negative are one word.
    """
    n_patches, n_channels, _ = patches.shape
    centres = patches[..., [len(PATCH) // 2]]
    rows = np.where(patches == NODATA, centres, patches).astype(float)
    rows -= rows.mean(axis=2, keepdims=True)
    rows = rows.swapaxes(1, 2).reshape(n_patches, -1)  # pixel by pixel, as quaternions are read
    variances = np.mean(rows**2, axis=1, keepdims=True)
    floor = float(np.median(variances) + 1e-3 * variances.mean() + 1)
    rows /= np.sqrt(variances + floor)
    basis = quaternion_pca(rows.T @ rows / n_patches, n_channels)
    whitening = basis.whitening(_RIDGE * basis.eigenvalues.mean() + 1e-9)
    signs = np.array([1, -1])[:, None, None] * np.eye(len(whitening))
    whitened = (rows @ whitening.T).astype(np.float32)
    words = posed_kmeans(whitened, count, signs, np.random.default_rng(0))[:count]
    words = words / np.linalg.norm(words, axis=1, keepdims=True).clip(1e-9)
    filters = (words @ whitening).reshape(count, -1, n_channels).swapaxes(1, 2)
    return (filters - filters.mean(axis=2, keepdims=True)).reshape(count, -1), floor


@step
def _fill_patches(
    values: Array, at: int, offsets: Array, floor: np.float32, patches: Array
) -> Vector:
    """Each value less the patch's centre, or 0 at nodata. Returns the factor that normalises."""
    variance, share = splat(_ZERO, PANEL), np.float32(1 / len(offsets))
    for channel in range(len(values)):
        centre, total = load(values, channel, at, PANEL), splat(_ZERO, PANEL)
        squares = total
        for i in range(len(offsets)):
            value = load(values, channel, at + offsets[i], PANEL)
            change = where_greater(value, _ZERO, value - centre, _ZERO)
            store(patches, 0, (channel * len(offsets) + i) * PANEL, change)
            total, squares = total + change, multiply_add(change, change, squares)
        variance = variance + (squares - total * total * share) * share
    variance = maximum(variance / np.float32(len(values)), _ZERO)
    return splat(_ONE, PANEL) / square_root(variance + floor)


@kernel
def _match(
    values: Array,
    stride: int,
    offsets: Array,
    floor: np.float32,
    filters: Array,
    zeros: Array,
    patches: Array,
    out: Array,
) -> None:
    for y in range(out.shape[1]):
        for x in range(0, out.shape[2], PANEL):
            at = (y + _RADIUS) * stride + x + _RADIUS
            scale = _fill_patches(values, at, offsets, floor, patches)
            for first in range(0, len(filters), TILE):
                tile = times_panel_up_to(len(out), zeros, filters, first, patches, 0)
                for i in range(TILE):
                    if first + i < len(out):
                        store(out[first + i], y, x, magnitude(tile[i] * scale))


def patch_matches(levels: Array, filters: Array, floor: float) -> Array:
    """float32 (words, y, x and some spare): the size of each filter's response to each patch."""
    n_channels, height, width = levels.shape
    stride = round_up(width, PANEL) + 2 * _RADIUS
    values = np.zeros((n_channels, height + 2 * _RADIUS, stride), np.float32)
    values[:, _RADIUS:, _RADIUS:][:, :height, :width] = levels
    out = np.empty((len(filters), height, round_up(width, PANEL)), np.float32)
    padded = zero_padded(filters, round_up(len(filters), TILE), filters.shape[1])
    patches = aligned_zeros(1, filters.shape[1] * PANEL)
    offsets, zeros = PATCH @ [stride, 1], np.zeros(len(padded), np.float32)
    flat = values.reshape(n_channels, -1)
    _match(flat, stride, offsets, np.float32(floor), padded, zeros, patches, out)
    return out


@kernel
def _memberships(
    panels: Array, words: Array, softness: np.float32, nearness: Array, out: Array
) -> None:
    for panel in range(len(panels)):
        total = splat(_ZERO, PANEL)
        for word in range(len(words)):
            square = splat(softness, PANEL)
            for axis in range(words.shape[1]):
                gap = load(panels, panel, axis * PANEL, PANEL) - words[word, axis]
                square = multiply_add(gap, gap, square)
            inverse = splat(softness, PANEL) / square
            cube = inverse * inverse * inverse
            store(nearness, word, 0, cube)
            total = total + cube
        factor, at = splat(_ONE, PANEL) / total, panel_start(panel, out.shape[1])
        for word in range(len(words)):
            store(out, word, at, load(nearness, word, 0, PANEL) * factor)


def memberships(levels: Array, words: Array, softness: float) -> Array:
    """float32 (words, y, x) that sum to 1, in proportion to (squared distance + softness)⁻³."""
    n_pixels = levels[0].size
    panels = centred_panels([levels.reshape(-1, n_pixels)], np.full(len(levels), TOP // 2))
    out = np.empty((len(words), max(n_pixels, PANEL)), np.float32)
    nearness = aligned_zeros(len(words), PANEL)
    _memberships(panels, words.astype(np.float32), np.float32(softness), nearness, out)
    return out[:, :n_pixels].reshape(-1, *levels.shape[1:])

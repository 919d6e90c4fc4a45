"""The first layer: soft responses to texture words in every pose, and to colour words."""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.harmonics import padded_planes
from qfl_dask.kernels.equivariant.symmetry import DISC, PATCH_SIDE
from qfl_dask.kernels.instruction_sets import TARGET
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.products import TILE, tile_product
from qfl_dask.kernels.tables import aligned_zeros, round_up, zero_padded
from qfl_dask.kernels.vectors import Vector, load, magnitude, store

FLOOR = 0.04  # added to a patch's variance; the first component has a variance of 1
THRESHOLD = 0.25  # of a response, whose root mean square is 1
COLOUR_GAIN = 16
LEAST_COVER = 0.25  # of the blur's weight
BLUR = 2  # the cells that the blur loses

_PANEL = TARGET.panel
_times_texture = tile_product(_PANEL)


class Lattice(NamedTuple):
    stride: int  # between patches, in pixels
    cell: int  # the patches along a side of a cell

    @property
    def pitch(self) -> int:
        return self.stride * self.cell

    def reach(self, ring_side: int = 0) -> int:
        """The pixels a side that one position of the maps, or a ring on them, depends on."""
        return PATCH_SIDE + self.stride * (self.cell - 1) + (BLUR + ring_side) * self.pitch

    def count(self, length: int, ring_side: int = 0) -> int:
        return max((length - self.reach(ring_side)) // self.pitch + 1, 0)


@kernel
def _split(planes: Array, starts: Array, offsets: Array, texture: Array, means: Array) -> None:
    n_channels, count = len(planes), len(starts)
    squares = np.zeros(count, np.float32)
    for channel in range(n_channels):
        mean = means[channel]
        mean[:] = 0
        for point in range(len(offsets)):
            source, row = planes[channel, offsets[point] :], texture[point * n_channels + channel]
            for i in range(count):
                row[i] = source[starts[i]]
            for i in range(count):
                mean[i] += row[i] * np.float32(1 / len(offsets))
        for point in range(len(offsets)):
            row = texture[point * n_channels + channel]
            for i in range(count):
                row[i] -= mean[i]
                squares[i] += row[i] * row[i]
    for i in range(count):
        squares[i] = 1 / np.sqrt(squares[i] / np.float32(len(offsets)) + np.float32(FLOOR))
    for row in texture:
        for i in range(count):
            row[i] *= squares[i]


def split_patches(planes: Array, starts: Array) -> tuple[Array, Array]:
    """Normalised texture (points × channels, patches) and mean colour (channels, patches).

    `starts` are the flat positions of the patches' corners.
    """
    texture = np.empty((len(DISC) * len(planes), len(starts)), np.float32)
    means, offsets = np.empty((len(planes), len(starts)), np.float32), DISC @ [planes.shape[2], 1]
    _split(planes.reshape(len(planes), -1), starts.astype(np.uint64), offsets, texture, means)
    return texture, means


@step
def _add_excess(excess: Vector, totals: Array, row: int) -> None:
    """Twice max(excess, 0). Unlike `maximum`, this keeps a NaN."""
    store(totals, row, 0, load(totals, row, 0, _PANEL) + excess + magnitude(excess))


@step
def _add_responses(filters: Array, thresholds: Array, texture: Array, totals: Array) -> None:
    for row in range(0, len(filters), TILE):
        a, b, c, d, e, f = _times_texture(thresholds, filters, row, texture, 0)
        _add_excess(a, totals, row)
        _add_excess(b, totals, row + 1)
        _add_excess(c, totals, row + 2)
        _add_excess(d, totals, row + 3)
        _add_excess(e, totals, row + 4)
        _add_excess(f, totals, row + 5)


@kernel
def _respond(
    planes: Array,
    corners: Array,
    offsets: Array,
    filters: Array,
    texture: Array,
    totals: Array,
    cells: Array,
    means: Array,
) -> None:
    """Each cell's mean of max(response − threshold, 0), and each patch's mean colour.

    `corners` is (patches of a cell, cells). A panel of cells goes at a time, in the L1 cache.
    """
    n_parts, n_cells = corners.shape
    starts, colours = np.empty(_PANEL, np.uint64), np.empty((len(planes), _PANEL), np.float32)
    thresholds, weight = np.full(len(filters), -THRESHOLD, np.float32), np.float32(0.5 / n_parts)
    for first in range(0, n_cells, _PANEL):
        count = min(_PANEL, n_cells - first)
        totals[:] = 0
        for part in range(n_parts):
            for i in range(_PANEL):
                starts[i] = corners[part, first + min(i, count - 1)]
            _split(planes, starts, offsets, texture, colours)
            _add_responses(filters, thresholds, texture.reshape(1, -1), totals)
            for channel in range(len(planes)):
                for i in range(count):
                    means[channel, part, first + i] = colours[channel, i]
        for word in range(len(cells)):
            row, total = cells[word, first:], totals[word]
            for i in range(count):
                row[i] = weight * total[i]


@kernel
def _blur_and_root(cells: Array, maps: Array) -> None:
    column = np.empty(cells.shape[2], np.float32)
    for channel in range(len(maps)):
        for y in range(maps.shape[1]):
            above, here, below = cells[channel, y], cells[channel, y + 1], cells[channel, y + 2]
            for x in range(len(column)):
                column[x] = above[x] + np.float32(2) * here[x] + below[x]
            row, middle, right = maps[channel, y], column[1:], column[2:]
            for x in range(len(row)):
                row[x] = np.float32(0.25) * np.sqrt(
                    column[x] + np.float32(2) * middle[x] + right[x]
                )


def _blurred(cells: Array) -> Array:
    """Over the cells that have data, so that a speck of nodata costs little."""
    maps = padded_planes(len(cells), *(length - BLUR for length in cells.shape[1:]))
    if (missing := np.isnan(cells[-1])).any():
        cells[:, missing] = 0
    _blur_and_root(cells, maps)
    if missing.any():
        roots = _blurred((~missing[None]).astype(np.float32))
        maps /= np.where(roots >= LEAST_COVER**0.5, roots, np.float32(np.nan))
    return maps


class Words(NamedTuple):
    filters: Array  # (poses × texture words, points × channels) float32
    colours: Array  # (colour words, channels) float32
    colour_biases: Array  # (colour words,)

    def _colour_memberships(self, means: Array) -> Array:
        scores = self.colours @ means + self.colour_biases[:, None]
        memberships = np.exp(np.maximum(scores - scores.max(axis=0), -30))  # and so no denormals
        return np.asarray(memberships * (COLOUR_GAIN / memberships.sum(axis=0)))

    def maps(self, planes: Array, lattice: Lattice, top: int, n_rows: int) -> Array:
        """Some rows of the maps: responses, pooled over cells, blurred, and their square root."""
        width, n_textures = planes.shape[2], len(self.filters)
        shape = n_rows + BLUR, lattice.count(width) + BLUR
        corners = np.add.outer((top + np.arange(shape[0])) * width, np.arange(shape[1]))
        corners, within = corners.ravel() * lattice.pitch, np.arange(lattice.cell) * lattice.stride
        patches = np.add.outer(within * width, within).reshape(-1, 1)
        cells = np.empty((n_textures + len(self.colours), len(corners)), np.float32)
        means = np.empty((len(planes), len(patches), len(corners)), np.float32)
        filters = zero_padded(self.filters, round_up(n_textures, TILE), self.filters.shape[1])
        work = aligned_zeros(filters.shape[1], _PANEL), aligned_zeros(len(filters), _PANEL)
        flat, offsets = planes.reshape(len(planes), -1), DISC @ [width, 1]
        _respond(flat, patches + corners, offsets, filters, *work, cells[:n_textures], means)
        memberships = self._colour_memberships(means.reshape(len(planes), -1))
        memberships.reshape(-1, *means.shape[1:]).mean(axis=1, out=cells[n_textures:])
        return _blurred(cells.reshape(-1, *shape))

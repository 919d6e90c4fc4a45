"""Smoothing that stops at edges, in a fixed number of steps, so that its reach is finite.

A step averages each pixel with the two at some distance along its row, then along its column,
by the weights of `links.py`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.links import LINK_REACH, LONGEST, MARGIN, edge_links, step_weights
from qfl_dask.kernels.morphology import NODATA, TOP
from qfl_dask.kernels.tables import aligned_zeros
from qfl_dask.kernels.vectors import LANES, load, lowest_bit, store

SCALES = (1,), (2, 4, 8, 4, 2), (8, 8, 8, 4, 2, 1)  # the steps to each, from the one before
N_TEXTURES = 4
REACH = LINK_REACH + sum(map(sum, SCALES))

_GROUP = 4  # planes that are smoothed together


@step
def _along_row(
    lines: Array, weights: Array, distance: int, ring: Array, to: int, xs: range
) -> None:
    for x in xs:
        ahead, behind = load(weights, 2, x, LANES), load(weights, 2, x - distance, LANES)
        normaliser = load(weights, 3, x, LANES)
        for plane in range(_GROUP):
            total = load(lines, plane, x, LANES) + ahead * load(lines, plane, x + distance, LANES)
            total = total + behind * load(lines, plane, x - distance, LANES)
            store(ring, to + plane, x, total * normaliser)


@step
def _along_column(
    ring: Array, rows: Any, weights: Array, above: Array, lines: Array, xs: range
) -> None:
    before, here, after = rows
    for x in xs:
        ahead, behind = load(weights, 0, x, LANES), load(above, 0, x, LANES)
        normaliser = load(weights, 1, x, LANES)
        for plane in range(_GROUP):
            total = load(ring, here + plane, x, LANES) + ahead * load(ring, after + plane, x, LANES)
            total = total + behind * load(ring, before + plane, x, LANES)
            store(lines, plane, x, total * normaliser)


@kernel
def _smooth(
    planes: Array,
    middle: np.float32,
    gains: Array,
    weights: Array,
    distances: Array,
    corner: tuple[int, int],
    lines: Array,
    ring: Array,
    first_planes: Array,
    out: Array,
) -> None:
    """Up to _GROUP planes into the core `out`, after each step whose `first_planes` is not −1.

    Each row goes through all the steps at once, a little higher at each, so it stays in the cache.
    A step keeps the rows that it still needs in a ring.
    """
    (count, height, width), (top, left) = planes.shape, corner
    width = min(width, weights.shape[3] - MARGIN)  # the planes may have spare columns
    bottom, whole = top + out.shape[1], distances.sum()
    for entering in range(max(top - whole, 0), bottom + whole):
        y, remaining, base = entering, whole, 0
        for plane in range(count if y < height else 0):
            line, values, gain = lines[plane, MARGIN:], planes[plane, y], gains[plane]
            for x in range(width):
                line[x] = (values[x] - middle) * gain
        for number, distance in enumerate(distances):
            table, size = weights[lowest_bit(distance)], 2 * distance + 1
            newest = (base + y % size) * _GROUP
            remaining -= distance  # only columns that near the core can still reach it
            stop = min(left + out.shape[2] + remaining, width)
            xs = range(MARGIN + max(left - remaining, 0) // LANES * LANES, MARGIN + stop, LANES)
            if y < height:
                _along_row(lines, table[LONGEST + y], distance, ring, newest, xs)
            y -= distance
            if y < max(top - remaining, 0):
                break
            if y < height:
                rows = (base + (y - distance) % size) * _GROUP, (base + y % size) * _GROUP, newest
                _along_column(
                    ring, rows, table[LONGEST + y], table[LONGEST + y - distance], lines, xs
                )
            first_plane = first_planes[number]
            for plane in range(count if first_plane >= 0 and top <= y < bottom else 0):
                result, line = out[first_plane + plane, y - top], lines[plane, MARGIN + left :]
                for x in range(len(result)):
                    result[x] = line[x]
            base += size


def smooth(
    planes: Array,
    weights: Array,
    scales: Sequence[Sequence[int]],
    core: tuple[slice, slice],
    gains: Array | None = None,
    out: Array | None = None,
) -> Array:
    """The float32 core of all planes at the first scale, then all at the second, and so on.

    `weights` is from `step_weights`, and each scale is its steps from the one before. `planes` is
    float32, or else levels, which `gains` turn into values.
    """
    distances, count = np.concatenate(scales), len(planes)
    middle = np.float32(0 if gains is None else TOP // 2)
    gains = np.ones(count, np.float32) if gains is None else gains
    if out is None:
        out = np.empty((len(scales) * count, *planes[0][core].shape), np.float32)
    lines = aligned_zeros(_GROUP, weights.shape[3] + MARGIN)
    ring = aligned_zeros(_GROUP * int(np.sum(2 * distances + 1)), lines.shape[1])
    shared = weights, distances, (core[0].start, core[1].start), lines, ring
    first_planes, last_steps = np.full(len(distances), -1), np.cumsum(list(map(len, scales))) - 1
    for first in range(0, count, _GROUP):
        some = slice(first, first + _GROUP)
        first_planes[last_steps] = np.arange(len(scales)) * count + first
        _smooth(planes[some], middle, gains[some], *shared, first_planes, out)
    return out


# The middle and the coarse scale, for planes that have no use for the fine one.
WIDE_SCALES = SCALES[0] + SCALES[1], SCALES[2]


def smoothed_scales(
    levels: Array, gains: Array, strengths: Sequence[float], core: tuple[slice, slice]
) -> Array:
    """The float32 core of each component at each scale; then their contrast at the last two.

    `levels` is (component, y, x), and `gains` turns a level into deviations of the noise.
    """
    levels, gains = np.ascontiguousarray(levels), gains.astype(np.float32)
    valid, n_textures = levels[0] != NODATA, min(len(levels), N_TEXTURES)
    links, energies = edge_links(levels, gains, n_textures)
    weights, n_smoothed = step_weights(links, strengths), len(SCALES) * len(levels)
    out = np.empty((n_smoothed + len(WIDE_SCALES) * n_textures, *valid[core].shape), np.float32)
    smooth(levels, weights, SCALES, core, gains, out[:n_smoothed])
    smooth(np.log(energies, out=energies), weights, WIDE_SCALES, core, None, out[n_smoothed:])
    return out

"""Smoothing that stops at edges, in a fixed number of steps, so that its reach is finite.

A step averages each pixel with the two at some distance along its row, then along its column. A
link's weight falls with the largest jump that it spans, relative to the jumps nearby.
"""

from typing import Any

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.morphology import NODATA, TOP
from qfl_dask.kernels.tables import aligned_zeros, round_up
from qfl_dask.kernels.vectors import LANES, load, lowest_bit, store

SCALES = (1,), (2, 4, 8, 4, 2), (8, 8, 8, 4, 2, 1)  # the steps to each, from the one before
N_TEXTURES = 4

_N_GUIDES = 8  # the leading components, which say where the edges are
_NEARBY = 4  # the radius within which jumps are compared
_STRONGEST, _WEAKEST_EXPONENT = 5, 4  # a link's weight runs from 5·e⁻⁴ to 5; a pixel's own is 1
_LONGEST = 8
REACH = 1 + _NEARBY + sum(map(sum, SCALES))

_DISTANCES = np.concatenate(SCALES)
_SCALE_AFTER = np.concatenate([[-1] * (len(x) - 1) + [i] for i, x in enumerate(SCALES)])
_MIDDLE = np.float32(TOP // 2)
_GROUP, _MARGIN = N_TEXTURES, LANES  # planes smoothed together; zeros beside a row


def _ahead(planes: Array, axis: int, distance: int) -> Array:
    """The value so far along y (axis 0) or x, and zero outside."""
    moved = np.zeros_like(planes)
    source, target = (np.moveaxis(x, axis - 2, 0) for x in (planes, moved))
    if distance > 0:
        target[:-distance] = source[distance:]
    else:
        target[-distance:] = source[:distance]
    return moved


def _sum_nearby(plane: Array) -> Array:
    """Not a running sum, whose rounding would depend on where a tile starts."""
    for axis in 0, 1:
        distances = (d * sign for d in range(1, _NEARBY + 1) for sign in (1, -1))
        plane = sum((_ahead(plane, axis, distance) for distance in distances), plane)
    return plane


def _links(squares: Array, pairs: Array) -> dict[int, list[Array]]:
    """For each distance and axis, the weight from each pixel to the one ahead."""
    jumps = np.sqrt(squares)
    usual = 0.9 * _sum_nearby(jumps.sum(axis=0)) / (_sum_nearby(pairs.sum(axis=0)) + 1e-6) + 1e-6
    costs = np.clip((jumps / usual) ** 2 - 1, 0, _WEAKEST_EXPONENT)
    links, distance = {1: list(_STRONGEST * np.exp(-costs) * pairs)}, 1
    while distance < _LONGEST:
        halves = enumerate(links[distance])
        links[2 * distance] = [np.minimum(x, _ahead(x, axis, distance)) for axis, x in halves]
        distance *= 2
    return links


@kernel
def _squared_jumps(levels: Array, gains: Array, pairs: Array, energies: Array) -> Array:
    """(2, y, x) to the pixel ahead, summed over the guides. `energies` gets each texture's own."""
    _, height, width = levels.shape
    squares = np.zeros((2, height, width), np.float32)
    for plane in range(min(len(levels), _N_GUIDES)):
        gain = gains[plane]
        for axis in range(2):
            down, right = 1 - axis, axis
            own = energies[axis, min(plane, energies.shape[1] - 1)]
            for y in range(height - down):
                here, ahead = levels[plane, y], levels[plane, y + down, right:]
                total, square, is_pair = squares[axis, y], own[y], pairs[axis, y]
                for x in range(width - right):
                    jump = (here[x] - _MIDDLE) * gain - (ahead[x] - _MIDDLE) * gain
                    square[x] = jump * jump * is_pair[x]
                    total[x] += square[x]
    return squares


def _weights(links: dict[int, list[Array]], width: int) -> Array:
    """(distances, y, 4, x) within margins: for each axis, the link ahead and 1 / total weight."""
    height, count = links[1][0].shape
    weights = np.zeros((len(links), _LONGEST + height, 4, _MARGIN + width), np.float32)
    for table, (distance, both) in zip(weights[:, _LONGEST:], links.items(), strict=True):
        for axis, ahead in enumerate(both):
            table[:, 2 * axis, _MARGIN:][:, :count] = ahead
            table[:, 2 * axis + 1, _MARGIN:][:, :count] = 1 / (
                1 + ahead + _ahead(ahead, axis, -distance)
            )
    return weights


@step
def _along_row(lines: Array, weights: Array, distance: int, ring: Array, to: int) -> None:
    for x in range(_MARGIN, weights.shape[1], LANES):
        ahead, behind = load(weights, 2, x, LANES), load(weights, 2, x - distance, LANES)
        normaliser = load(weights, 3, x, LANES)
        for plane in range(_GROUP):
            total = load(lines, plane, x, LANES) + ahead * load(lines, plane, x + distance, LANES)
            total = total + behind * load(lines, plane, x - distance, LANES)
            store(ring, to + plane, x, total * normaliser)


@step
def _along_column(ring: Array, rows: Any, weights: Array, above: Array, lines: Array) -> None:
    before, here, after = rows
    for x in range(_MARGIN, weights.shape[1], LANES):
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
    corner: tuple[int, int],
    lines: Array,
    ring: Array,
    first_planes: Array,
    out: Array,
) -> None:
    """Up to _GROUP planes into the core `out`, from `first_planes[scale]` on, if not negative.

    Each row goes through all the steps at once, a little higher at each, so it stays in the cache.
    A step keeps the rows that it still needs in a ring.
    """
    (count, height, width), (top, left) = planes.shape, corner
    bottom, whole = top + out.shape[1], _DISTANCES.sum()
    for entering in range(max(top - whole, 0), bottom + whole):
        y, remaining, base = entering, whole, 0
        for plane in range(count if y < height else 0):
            line, values, gain = lines[plane, _MARGIN:], planes[plane, y], gains[plane]
            for x in range(width):
                line[x] = (values[x] - middle) * gain
        for number, distance in enumerate(_DISTANCES):
            table, size = weights[lowest_bit(distance)], 2 * distance + 1
            newest = (base + y % size) * _GROUP
            if y < height:
                _along_row(lines, table[_LONGEST + y], distance, ring, newest)
            y, remaining = y - distance, remaining - distance
            if y < max(top - remaining, 0):
                break
            if y < height:
                rows = (base + (y - distance) % size) * _GROUP, (base + y % size) * _GROUP, newest
                _along_column(
                    ring, rows, table[_LONGEST + y], table[_LONGEST + y - distance], lines
                )
            first_plane = first_planes[_SCALE_AFTER[number]] if _SCALE_AFTER[number] >= 0 else -1
            for plane in range(count if first_plane >= 0 and top <= y < bottom else 0):
                result, line = out[first_plane + plane, y - top], lines[plane, _MARGIN + left :]
                for x in range(len(result)):
                    result[x] = line[x]
            base += size


def smoothed_scales(levels: Array, gains: Array, core: tuple[slice, slice]) -> Array:
    """The float32 core of each component at each scale; then their texture at the last two.

    `levels` is (component, y, x), and `gains` turns a level into deviations of the noise.
    """
    n_planes, height, width = levels.shape
    valid, n_textures = levels[0] != NODATA, min(n_planes, N_TEXTURES)
    levels, gains = np.ascontiguousarray(levels), gains.astype(np.float32)
    pairs = np.array([valid & _ahead(valid, axis, 1) for axis in (0, 1)], np.float32)
    energies = np.zeros((2, n_textures + 1, height, width), np.float32)  # the last is a spare
    links = _links(_squared_jumps(levels, gains, pairs, energies), pairs)
    energy = sum(x + _ahead(x, axis, -1) for axis, x in enumerate(energies[:, :n_textures]))
    textures, weights = np.log(energy + np.float32(0.1)), _weights(links, round_up(width, LANES))

    lines = aligned_zeros(_GROUP, weights.shape[3] + _MARGIN)
    ring = aligned_zeros(_GROUP * int(np.sum(2 * _DISTANCES + 1)), lines.shape[1])
    scales, first_texture = np.arange(len(SCALES)), len(SCALES) * n_planes
    out = np.empty((first_texture + scales[-1] * n_textures, *valid[core].shape), np.float32)
    shared = weights, (core[0].start, core[1].start), lines, ring
    for first in range(0, n_planes, _GROUP):
        some = slice(first, first + _GROUP)
        _smooth(levels[some], _MIDDLE, gains[some], *shared, scales * n_planes + first, out)
    first_planes = np.append(-1, first_texture + scales[:-1] * n_textures)
    _smooth(textures, np.float32(0), np.ones_like(gains), *shared, first_planes, out)
    return out

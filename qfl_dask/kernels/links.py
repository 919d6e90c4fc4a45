"""How strongly each pixel is tied to its neighbours, for smoothing that stops at edges.

A link joins a pixel to the next along y (axis 0) or x. Its weight falls with the jump that it
spans, relative to the jumps nearby. A longer link is as weak as the weakest on its way.
"""

from collections.abc import Sequence

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.morphology import NODATA, TOP
from qfl_dask.kernels.tables import round_up
from qfl_dask.kernels.vectors import LANES

# For steps of 1, 2, 4 and 8, a neighbour's weight within a region, where a pixel's own is 1. Over 1
# it smooths faster but leaves ripples, so the short steps, which remove those, must not have that.
STRENGTHS = (1.0, 1.0, 5.0, 5.0)
N_GUIDES = 8  # the leading components, which say where the edges are
LONGEST, MARGIN = 8, LANES  # the longest step; zeros beside a row

_NEARBY = 4  # the radius within which jumps are compared
LINK_REACH = 1 + _NEARBY

_WEAKEST_EXPONENT = np.float32(4)  # a link across any edge keeps e⁻⁴ of its strength
_MIDDLE, _LEAST_ENERGY = np.float32(TOP // 2), np.float32(0.1)
_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-6)


def plain_links(valid: Array) -> Array:
    """float32 (2, y, x): 1 where a pixel and the next both have data, and else 0."""
    pairs = np.zeros((2, *valid.shape), np.float32)
    pairs[0, :-1], pairs[1, :, :-1] = valid[:-1] & valid[1:], valid[:, :-1] & valid[:, 1:]
    return pairs


@kernel
def _jumps(levels: Array, gains: Array, pairs: Array, energies: Array) -> Array:
    """(2, y, x): the length of each link over the guides. `energies` gains each plane's squares."""
    _, height, width = levels.shape
    jumps, square = np.zeros((2, height, width), np.float32), np.empty(width, np.float32)
    for axis in range(2):
        down, right = 1 - axis, axis
        for y in range(height - down):
            total, is_pair = jumps[axis, y], pairs[axis, y]
            for plane in range(min(len(levels), N_GUIDES)):
                here, ahead, gain = levels[plane, y], levels[plane, y + down, right:], gains[plane]
                for x in range(width - right):
                    jump = (here[x] - _MIDDLE) * gain - (ahead[x] - _MIDDLE) * gain
                    square[x] = jump * jump * is_pair[x]
                    total[x] += square[x]
                if plane < len(energies):
                    for end in energies[plane, y], energies[plane, y + down, right:]:
                        for x in range(width - right):
                            end[x] += square[x]
            for x in range(width):
                total[x] = np.sqrt(total[x])
    return jumps


@step
def _sum_nearby(plane: Array, y: int, columns: Array, sums: Array) -> None:
    """Around each pixel of a row. A running sum's rounding would depend on where a tile starts."""
    inner = columns[_NEARBY:]
    for x in range(len(sums)):
        inner[x] = _ZERO
    for row in range(max(y - _NEARBY, 0), min(y + _NEARBY + 1, len(plane))):
        values = plane[row]
        for x in range(len(sums)):
            inner[x] += values[x]
    for x in range(len(sums)):
        total = _ZERO
        for shift in range(2 * _NEARBY + 1):
            total += columns[x + shift]
        sums[x] = total


@kernel
def _to_exponents(jumps: Array, pairs: Array) -> None:
    _, height, width = jumps.shape
    both, counts = jumps[0] + jumps[1], pairs[0] + pairs[1]
    columns = np.zeros(width + 2 * _NEARBY, np.float32)
    usual, count = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        _sum_nearby(both, y, columns, usual)
        _sum_nearby(counts, y, columns, count)
        for x in range(width):
            usual[x] = np.float32(0.9) * usual[x] / (count[x] + _TINY) + _TINY
        for axis in range(2):
            row = jumps[axis, y]
            for x in range(width):
                ratio = row[x] / usual[x]
                row[x] = -min(max(ratio * ratio - _ONE, _ZERO), _WEAKEST_EXPONENT)


def edge_links(levels: Array, gains: Array, n_energies: int = 0) -> tuple[Array, Array]:
    """The links (2, y, x); and for the first few planes, each pixel's summed squared jumps.

    `levels` is contiguous (component, y, x), and float32 `gains` make a level deviations of noise.
    """
    pairs = plain_links(levels[0] != NODATA)
    energies = np.full((n_energies, *levels.shape[1:]), _LEAST_ENERGY)
    _to_exponents(links := _jumps(levels, gains, pairs, energies), pairs)
    np.exp(links, out=links)
    links *= pairs
    return links, energies


@kernel
def _fill_weights(links: Array, strengths: Array, weights: Array) -> None:
    _, height, width = links.shape
    longer = np.empty(width, np.float32)
    for number, strength in enumerate(strengths):
        table, distance = weights[number, LONGEST:], 1 << number
        for axis in range(2):
            down, right = (1 - axis) * distance, axis * distance
            for y in range(height):
                link, ahead = links[axis, y], table[y, 2 * axis, MARGIN:]
                for x in range(width):
                    ahead[x] = strength * link[x]
                behind = weights[number, LONGEST + y - down, 2 * axis, MARGIN - right :]
                normaliser = table[y, 2 * axis + 1, MARGIN:]
                for x in range(width):
                    normaliser[x] = _ONE / (_ONE + ahead[x] + behind[x])
                # The link of twice the length. Where there is no room for it, this one is 0 too.
                far = links[axis, min(y + down, height - 1), right:]
                for x in range(width - right):
                    longer[x] = min(link[x], far[x])
                for x in range(width - right):
                    link[x] = longer[x]


def step_weights(links: Array, strengths: Sequence[float] = STRENGTHS) -> Array:
    """For steps of 1, 2, 4 and on, (steps, y, 4, x) within margins. It uses up `links`.

    For each axis it holds the weight of the link ahead, and then 1 / the pixel's total weight.
    """
    _, height, width = links.shape
    shape = len(strengths), LONGEST + height, 4, MARGIN + round_up(width, LANES)
    _fill_weights(links, np.array(strengths, np.float32), weights := np.zeros(shape, np.float32))
    return weights

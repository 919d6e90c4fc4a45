"""Smoothing that stops at edges, in a fixed number of steps, so that its reach is finite.

A step averages each pixel with the two at some distance along its row, then along its column,
by the weights of `links.py`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.links import BORDER, LINK_REACH, edge_links
from qfl_dask.kernels.morphology import TOP
from qfl_dask.kernels.tables import aligned_zeros
from qfl_dask.kernels.vectors import LANES, Vector, load, multiply_add, splat, store

SCALES = (1,), (2, 4, 8, 4, 2), (8, 8, 8, 4, 2, 1)  # the steps to each, from the one before
WIDE_SCALES = SCALES[0] + SCALES[1], SCALES[2]  # for planes that have no use for the fine scale
N_TEXTURES = 4
REACH = LINK_REACH + sum(map(sum, SCALES))

# For steps of 1, 2, 4 and 8, a neighbour's weight within a region, where a pixel's own is 1. Over 1
# it smooths faster but leaves ripples, so the short steps, which remove those, must not have that.
STRENGTHS = (1.0, 1.0, 5.0, 5.0)

_GROUP = 4  # at most so many planes are smoothed together, so that their rows stay in the cache


class _Steps(NamedTuple):
    distances: Array
    links: Array  # (2 × lengths, pixels): the framed links along y and along x, flattened
    link_numbers: Array  # which of the lengths each step takes
    own_weights: Array  # of a pixel, beside its links
    stride: int  # of a row of the links


@step
def _normalised(own: np.float32, ahead: Vector, behind: Vector) -> tuple[Vector, Vector, Vector]:
    factor = splat(np.float32(1), LANES) / (ahead + behind + own)
    return factor * own, factor * ahead, factor * behind


@step
def _mean(weights: tuple[Vector, ...], own: Vector, ahead: Vector, behind: Vector) -> Vector:
    return multiply_add(weights[2], behind, multiply_add(weights[1], ahead, weights[0] * own))


@step
def _advance(
    steps: _Steps, number: int, y: int, xs: range, count: int, lines: Array, ring: Array, base: int
) -> None:
    """Take in row `y` of so many planes, and give out the row that is a step's distance above it.

    Steps read and write the two halves of `lines` in turn. The `ring`, from row `base` on, keeps
    the last rows that came in, after their pass along x.
    """
    distance, own, links = steps.distances[number], steps.own_weights[number], steps.links
    down, across = 2 * steps.link_numbers[number], 2 * steps.link_numbers[number] + 1
    source, target = (number & 1) * _GROUP, (~number & 1) * _GROUP
    oldest = base + (y & (2 * distance - 1))
    middle = base + ((y - distance) & (2 * distance - 1))
    row, rise, slot = (BORDER + y) * steps.stride, distance * steps.stride, 0
    for x in xs:
        at = row + x
        along_x = _normalised(
            own, load(links, across, at, LANES), load(links, across, at - distance, LANES)
        )
        along_y = _normalised(
            own, load(links, down, at - rise, LANES), load(links, down, at - 2 * rise, LANES)
        )
        for plane in range(count):
            ahead = load(lines, source + plane, x + distance, LANES)
            behind = load(lines, source + plane, x - distance, LANES)
            below = _mean(along_x, load(lines, source + plane, x, LANES), ahead, behind)
            above, here = load(ring, oldest, slot, LANES), load(ring, middle, slot, LANES)
            store(ring, oldest, slot, below)
            store(lines, target + plane, x, _mean(along_y, here, below, above))
            slot += LANES


@kernel
def _smooth(
    planes: Array,
    centre: np.float32,
    gains: Array,
    shape: tuple[int, int],
    corner: tuple[int, int],
    steps: _Steps,
    lines: Array,
    ring: Array,
    first_planes: Array,
    out: Array,
) -> None:
    """Up to _GROUP planes into the core `out`, after each step whose `first_planes` is not −1.

    Each row goes through all the steps at once, a little higher at each, so it stays in the cache.
    """
    (height, width), (top, left), count = shape, corner, len(planes)
    bottom, right, reach = top + out.shape[1], left + out.shape[2], 0
    for distance in steps.distances:
        reach += distance
    for entering in range(max(top - reach, 0), bottom + reach):
        y, remaining, base = entering, reach, 0
        for plane in range(count if y < height else 0):
            for x in range(width):
                lines[plane, BORDER + x] = (planes[plane, y, x] - centre) * gains[plane]
        for number, distance in enumerate(steps.distances):
            remaining -= distance  # only pixels this near the core can still reach it
            if y - distance < height:
                start, stop = max(left - remaining, 0), min(right + remaining, width)
                xs = range(BORDER + start // LANES * LANES, BORDER + stop, LANES)
                _advance(steps, number, y, xs, count, lines, ring, base)
            y, base = y - distance, base + 2 * distance
            if y < max(top - remaining, 0):
                break
            if first_planes[number] >= 0 and top <= y < bottom:
                for plane in range(count):
                    line = lines[(~number & 1) * _GROUP + plane, BORDER + left :]
                    result = out[first_planes[number] + plane, y - top]
                    for x in range(len(result)):
                        result[x] = line[x]


def smooth(
    planes: Array,
    links: Array,
    scales: Sequence[Sequence[int]],
    core: tuple[slice, slice],
    out: Array,
    strengths: Sequence[float] = STRENGTHS,
    gains: Array | None = None,
) -> None:
    """Fill float32 `out` with the core of all planes at the first scale, then the second, and on.

    Each scale is its steps from the one before, which are powers of two. `planes` is float32, or
    else levels, which `gains` turn into values.
    """
    distances, count = np.concatenate(scales), len(planes)
    numbers, stride = np.log2(distances).astype(int), links.shape[3]
    own_weights = 1 / np.array(strengths, np.float32)[numbers]
    steps = _Steps(distances, links.reshape(2 * len(links), -1), numbers, own_weights, stride)
    centre = np.float32(0 if gains is None else TOP // 2)
    gains = np.ones(count, np.float32) if gains is None else gains
    shape = planes.shape[1], min(planes.shape[2], stride - BORDER)
    lines = aligned_zeros(2 * _GROUP, stride + BORDER)
    ring = aligned_zeros(2 * distances.sum(), _GROUP * stride)
    shared = shape, (core[0].start, core[1].start), steps, lines, ring
    first_planes, last_steps = np.full(len(distances), -1), np.cumsum(list(map(len, scales))) - 1
    for group in np.array_split(range(count), -(-count // _GROUP)):
        some = slice(group[0], group[-1] + 1)
        first_planes[last_steps] = np.arange(len(scales)) * count + group[0]
        _smooth(np.ascontiguousarray(planes[some]), centre, gains[some], *shared, first_planes, out)


def smoothed_scales(
    levels: Array, gains: Array, strengths: Sequence[float], core: tuple[slice, slice]
) -> Array:
    """The float32 core of each component at each scale; then their contrast at the last two.

    `levels` is (component, y, x), and `gains` turns a level into deviations of the noise.
    """
    gains, n_textures = gains.astype(np.float32), min(len(levels), N_TEXTURES)
    links, energies = edge_links(levels, gains, n_textures)
    n_smoothed = len(SCALES) * len(levels)
    out = np.empty((n_smoothed + len(WIDE_SCALES) * n_textures, *levels[0][core].shape), np.float32)
    smooth(levels, links, SCALES, core, out[:n_smoothed], strengths, gains)
    smooth(np.log(energies), links, WIDE_SCALES, core, out[n_smoothed:], strengths)
    return out

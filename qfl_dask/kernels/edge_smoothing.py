"""Smoothing that stops at edges, in a fixed number of steps, so that its reach is finite.

A step averages each pixel with the two at some distance along its row, then along its column. A
link's weight falls with the largest jump that it spans, relative to the jumps nearby.
"""

from collections.abc import Sequence

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel

SCALES = (1,), (2, 4, 8, 4, 2), (8, 8, 8, 4, 2, 1)  # the steps to each, from the one before
N_TEXTURES = 4

_N_GUIDES = 8  # the leading components, which say where the edges are
_NEARBY = 4  # the radius within which jumps are compared
_STRONGEST, _WEAKEST_EXPONENT = 5, 4  # a link's weight runs from 5·e⁻⁴ to 5; a pixel's own is 1
_LONGEST = 8
REACH = 1 + _NEARBY + sum(map(sum, SCALES))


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
def _step(
    source: Array, target: Array, forward: Array, margin: int, offset: int, span: Array
) -> None:
    """On flattened planes with a margin of zeros. A link that would wrap round has no weight."""
    first, count = margin + span[0], span[1] - span[0]
    ahead, behind = forward[first : first + count], forward[first - offset :]
    shares = np.empty(1024, np.float32)
    for start in range(0, count, len(shares)):
        length, at = min(len(shares), count - start), first + start
        up, down = ahead[start:], behind[start:]
        for i in range(length):
            shares[i] = np.float32(1) / (np.float32(1) + up[i] + down[i])
        for plane in range(len(source)):
            here = source[plane, at:]
            after = source[plane, at + offset :]
            before = source[plane, at - offset :]
            out = target[plane, at:]
            for i in range(length):
                out[i] = (here[i] + up[i] * after[i] + down[i] * before[i]) * shares[i]


def smoothed_scales(components: Array, valid: Array, core: tuple[slice, slice]) -> Array:
    """The core of float32 (component, y, x) at each scale; then their texture at the last two.

    Components must have unit noise, and be zero at nodata.
    """
    n_planes, height, width = components.shape
    pairs = np.array([valid & _ahead(valid, axis, 1) for axis in (0, 1)], np.float32)
    guides = components[:_N_GUIDES]
    squares = np.array([(guides - _ahead(guides, axis, 1)) ** 2 * pairs[axis] for axis in (0, 1)])
    links = _links(sum(squares.swapaxes(0, 1), np.float32(0)), pairs)  # type: ignore[arg-type]
    energy = sum(x + _ahead(x, axis, -1) for axis, x in enumerate(squares[:, :N_TEXTURES]))
    textures, margin = np.log(energy + np.float32(0.1)), _LONGEST * width

    def with_margin(planes: Sequence[Array]) -> Array:
        flat = np.zeros((len(planes), height * width + 2 * margin), np.float32)
        for row, plane in zip(flat, planes, strict=True):
            row[margin:-margin] = plane.ravel()
        return flat

    weights = {distance: with_margin(each) for distance, each in links.items()}
    current = with_margin([*components, *textures])
    spare, results, remaining = np.zeros_like(current), [], sum(map(sum, SCALES))
    for steps in SCALES:
        for distance in steps:
            rows = np.clip([core[0].start - remaining, core[0].stop + remaining], 0, height)
            _step(current, spare, weights[distance][1], margin, distance, rows * width)
            _step(spare, current, weights[distance][0], margin, distance * width, rows * width)
            remaining -= distance
        results.append(current[:, margin:-margin].reshape(-1, height, width)[:, *core].copy())
    return np.concatenate([x[:n_planes] for x in results] + [x[n_planes:] for x in results[1:]])

"""How strongly each pixel is tied to its neighbours, for smoothing that stops at edges.

A link joins a pixel to the next along y (axis 0) or x. Its weight falls with the jump that it
spans, relative to the jumps nearby. A longer link is as weak as the weakest on its way.

Planes here are *framed*: they have a border of zeros, so that no loop needs a case for the edge.
"""

from typing import Any

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.tables import aligned_zeros, round_up
from qfl_dask.kernels.vectors import (
    LANES,
    Vector,
    convert,
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    square_root,
    store,
)

N_GUIDES = 8  # the leading components, which say where the edges are
BORDER = LANES  # of a framed plane, on every side: at least twice the longest link

_NEARBY = 4  # the radius within which jumps are compared
LINK_REACH = 1 + _NEARBY

_WEAKEST_EXPONENT = np.float32(4)  # a link across any edge keeps e⁻⁴ of its strength
_LEAST_ENERGY, _USUAL_SHARE = np.float32(0.1), np.float32(0.9)
_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-6)


def _frames(count: int, shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    """Framed planes of zeros. A row's right border is the left one of the next."""
    height, width = shape[0] + 2 * BORDER, BORDER + round_up(shape[1], LANES)
    return aligned_zeros(count, height * width, dtype).reshape(count, height, width)


def _flat(planes: Array) -> Array:
    return planes.reshape(len(planes), planes.shape[1] * planes.shape[2])


def _inside(planes: Array, height: int, width: int) -> Array:
    return planes[..., BORDER : BORDER + height, BORDER : BORDER + width]


@step
def _floats(levels: Array, plane: int, at: int) -> Vector:
    return convert(load(levels, plane, at, LANES), _ZERO)


@step
def _both_have_data(levels: Array, at: int, other: int) -> Vector:
    return minimum(minimum(_floats(levels, 0, at), _floats(levels, 0, other)), _ONE)


@step
def _squared_jump(levels: Array, gains: Array, plane: int, at: int, other: int) -> Vector:
    jump = (_floats(levels, plane, at) - _floats(levels, plane, other)) * gains[plane]
    return jump * jump


@step
def _exp_of_minus(exponent: Vector) -> Vector:
    """For exponents from 0 to 4: Taylor's series for a sixteenth of it, squared four times."""
    power = splat(_ONE, LANES)
    for order in range(5, 0, -1):
        power = multiply_add(power, exponent * np.float32(-1 / (16 * order)), _ONE)
    for _ in range(4):
        power = power * power
    return power


@step
def _sum_around(planes: Array, plane: int, at: int, stride: int) -> Vector:
    """Along one axis. A running sum's rounding would depend on where a tile starts."""
    total = load(planes, plane, at - _NEARBY * stride, LANES)
    for shift in range(1 - _NEARBY, _NEARBY + 1):
        total = total + load(planes, plane, at + shift * stride, LANES)
    return total


@kernel
def _link(
    levels: Array, gains: Array, stride: int, work: Array, links: Array, energies: Array
) -> None:
    """Fill `links` and `energies`. All are flattened framed planes, with rows of `stride`."""
    pixels = range(BORDER * stride, levels.shape[1] - BORDER * stride, LANES)
    for at in pixels:
        below, right = at + stride, at + 1
        down, across = _both_have_data(levels, at, below), _both_have_data(levels, at, right)
        up, back = _both_have_data(levels, at, at - stride), _both_have_data(levels, at, at - 1)
        along_y = along_x = splat(_ZERO, LANES)
        for plane in range(len(levels)):
            to_below = _squared_jump(levels, gains, plane, at, below) * down
            to_right = _squared_jump(levels, gains, plane, at, right) * across
            along_y, along_x = along_y + to_below, along_x + to_right
            if plane < len(energies):
                energy = to_below + to_right + _LEAST_ENERGY
                energy = energy + _squared_jump(levels, gains, plane, at, at - stride) * up
                energy = energy + _squared_jump(levels, gains, plane, at, at - 1) * back
                store(energies, plane, at, energy)
        along_y, along_x = square_root(along_y), square_root(along_x)
        store(links, 0, at, along_y)
        store(links, 1, at, along_x)
        store(work, 0, at, along_y + along_x)
        store(work, 1, at, down + across)
    for at in pixels:
        store(work, 2, at, _sum_around(work, 0, at, stride))
        store(work, 3, at, _sum_around(work, 1, at, stride))
    for at in pixels:
        total, count = _sum_around(work, 2, at, 1), _sum_around(work, 3, at, 1)
        usual = total * _USUAL_SHARE / (count + _TINY) + _TINY
        for axis in range(2):
            ratio = load(links, axis, at, LANES) / usual
            exponent = minimum(maximum(ratio * ratio - _ONE, _ZERO), _WEAKEST_EXPONENT)
            is_link = _both_have_data(levels, at, at + (1 if axis else stride))
            store(links, axis, at, _exp_of_minus(exponent) * is_link)


def _lengthen(links: Array) -> Array:
    """From the first of (lengths, 2, y, x), fill in the links of twice its length, and so on."""
    for number in range(len(links) - 1):
        for axis, stride in enumerate((links.shape[3], 1)):
            shorter, longer = links[number, axis].ravel(), links[number + 1, axis].ravel()
            shift = stride << number
            np.minimum(shorter[:-shift], shorter[shift:], out=longer[:-shift])
    return links


def plain_links(valid: Array, n_lengths: int) -> Array:
    """Framed float32 (lengths, 2, y, x) for the lengths 1, 2, 4 and on: 0 across nodata, else 1."""
    links = _frames(2 * n_lengths, valid.shape)
    along_y, along_x = _inside(links[:2], *valid.shape)
    along_y[:-1], along_x[:, :-1] = valid[:-1] & valid[1:], valid[:, :-1] & valid[:, 1:]
    return _lengthen(links.reshape(n_lengths, 2, *links.shape[1:]))


def edge_links(levels: Array, gains: Array, n_energies: int = 0) -> tuple[Array, Array]:
    """The links of 1, 2, 4 and 8 pixels, as framed (4, 2, y, x); and the first components' energy.

    `levels` is (component, y, x), and float32 `gains` turn a level into deviations of the noise.
    A pixel's energy is the sum of its squared jumps to its four neighbours.
    """
    shape = levels.shape[1:]
    guides = _frames(min(len(levels), N_GUIDES), shape, np.uint16)
    _inside(guides, *shape)[:] = levels[:N_GUIDES]
    links, energies = _frames(8, shape), _frames(n_energies, shape)
    work = _flat(links[4:])  # the two longest lengths, which are filled in afterwards
    _link(_flat(guides), gains, guides.shape[2], work, _flat(links), _flat(energies))
    return _lengthen(links.reshape(4, 2, *links.shape[1:])), _inside(energies, *shape)

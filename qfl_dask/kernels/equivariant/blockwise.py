"""The sums of one large image, from blocks that count each position once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.encoder import MomentEncoder
from qfl_dask.kernels.equivariant.layers import Windows
from qfl_dask.kernels.image_statistics import image_statistics
from qfl_dask.kernels.tables import round_up

_SIDE, _BLOCKS_A_PIECE = 768, 4


class BlockSums(NamedTuple):
    """float64 sums over some blocks."""

    maps: Array
    rings: Array
    statistics: Array  # each block's, times its area
    area: float  # in pixels with data


def added(sums: list[BlockSums]) -> BlockSums:
    """The total, which rounds alike whoever computed the terms."""
    return BlockSums(*(np.sum(terms, axis=0, dtype=float) for terms in zip(*sums, strict=True)))


def _side_and_halo(encoder: MomentEncoder) -> tuple[int, int]:
    return round_up(_SIDE, encoder.period), encoder.least_size << encoder.n_levels - 1


def pieces(encoder: MomentEncoder, height: int, width: int) -> Iterator[tuple[slice, slice]]:
    """The rows and columns to read at a time: a few blocks side by side, and their halo."""
    side, halo = _side_and_halo(encoder)
    for top in range(0, height, side):
        for left in range(0, width, span := side * _BLOCKS_A_PIECE):
            yield slice(top, top + side + halo), slice(left, left + span + halo)


def piece_sums(encoder: MomentEncoder, pixels: Array) -> BlockSums:
    """The sums of the (y, x, band) pixels of one of the `pieces`."""
    side, halo = _side_and_halo(encoder)
    sums = []
    for left in range(0, min(pixels.shape[1], side * _BLOCKS_A_PIECE), side):
        planes = encoder.planes(pixels[:, left : left + side + halo])
        maps, rings = encoder.sums([planes], Windows.whole(planes)._replace(core=side))
        own = planes[:, :side, :side]
        area = float(np.sum(~np.isnan(own[0]))) * (min(own.shape[1:]) >= encoder.least_size)
        sums.append(BlockSums(maps[0, 0], rings[0, 0], area * image_statistics(own), area))
    return added(sums)

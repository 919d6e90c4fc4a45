"""A plane as a small graph: the basins of its peaks, and the saddles between them.

Every pixel climbs to a peak without descending. So a marker that stands anywhere in a basin
reaches its peak whole, and the reconstruction at a pixel is the lower of the pixel's own level and
the reconstruction at its peak. Only the graph of basins has to be flooded.
"""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.morphology import NODATA
from qfl_dask.kernels.vectors import lowest_bit

# In raster order, so that of two equal levels the later counts as the higher.
_NEIGHBOURS = np.array([(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx])


def _one_of_each_group() -> Array:
    """For each set of neighbours, as bits, one member of every group of them that touch."""
    touching = np.abs(_NEIGHBOURS[:, None] - _NEIGHBOURS).max(axis=2) <= 1
    present = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(bool)
    linked = np.linalg.matrix_power(touching & present[:, None] & present[:, :, None], 8)
    return np.asarray((present & (linked.argmax(axis=2) == np.arange(8))) @ (1 << np.arange(8)))


_WAYS_UP = _one_of_each_group().astype(np.uint8)


class Basins(NamedTuple):
    labels: Array  # (y, x) int32; nodata has basin 0, which has no saddle
    n_basins: int
    saddles: Array  # (saddles, 3) int32: two basins, and the level at which they meet


@kernel
def _mark_higher_neighbours(levels: Array, steps: Array, bits: Array) -> None:
    """Set a bit for each higher neighbour, on a flattened plane with a border of nodata."""
    first = steps[7]
    count = len(levels) - 2 * first
    own, found = levels[first : first + count], bits[first : first + count]
    for k in range(8):
        other = levels[first + steps[k] :]
        tie, bit = np.uint16(k >= 4), np.uint8(1 << k)
        for i in range(count):
            is_higher = (np.uint16(other[i] + tie) > own[i]) & (own[i] != NODATA)
            found[i] |= bit if is_higher else np.uint8(0)


@kernel
def _climb(levels: Array, steps: Array, ways: Array) -> tuple[Array, int, Array]:
    size = len(levels)
    above, labels = np.empty(size, np.uint32), np.empty(size, np.int32)
    forks = np.empty(size, np.uint32)
    n_basins, n_forks = 1, 0
    for pixel in range(size):
        up = np.int64(_WAYS_UP[ways[pixel]])
        above[pixel] = pixel + steps[lowest_bit(up)]
        is_peak = (up == 0) & (levels[pixel] != NODATA)
        labels[pixel] = n_basins * is_peak
        n_basins += is_peak
        forks[n_forks] = pixel
        n_forks += up & (up - 1) != 0

    moved = True
    while moved:  # pointer jumping: each round at least halves the way to the peak
        moved = False
        for pixel in range(size):
            above[pixel] = above[above[pixel]]
        for pixel in range(size - 1, -1, -1):
            target = above[above[pixel]]
            moved |= target != above[pixel]
            above[pixel] = target
    for pixel in range(size):
        labels[pixel] = labels[above[pixel]]

    saddles, n_saddles = np.empty((3 * n_forks + 1, 3), np.int32), 0
    for fork in forks[:n_forks]:
        up = np.int64(_WAYS_UP[ways[fork]])
        up &= up - 1
        while up:
            other = labels[fork + steps[lowest_bit(up)]]
            saddles[n_saddles, 0], saddles[n_saddles, 1] = labels[fork], other
            saddles[n_saddles, 2] = levels[fork]
            n_saddles += other != labels[fork]
            up &= up - 1
    return labels, n_basins, saddles[:n_saddles]


def find_basins(levels: Array) -> Basins:
    """The basins of a plane of levels, in which pixels touch at sides and corners."""
    bordered = np.zeros((levels.shape[0] + 2, levels.shape[1] + 2), np.uint16)
    bordered[1:-1, 1:-1] = levels
    steps = np.zeros(65, np.int64)  # `lowest_bit` is 64 at a peak, which stays where it is
    steps[:8] = _NEIGHBOURS @ [bordered.shape[1], 1]
    ways = np.zeros(bordered.size, np.uint8)
    _mark_higher_neighbours(bordered.ravel(), steps, ways)
    labels, n_basins, saddles = _climb(bordered.ravel(), steps, ways)
    inner = np.ascontiguousarray(labels.reshape(bordered.shape)[1:-1, 1:-1])
    return Basins(inner, n_basins, saddles)

"""The patches of a block of classes: pixels of one value that are joined by their sides.

A block is held as runs along its rows, so most work follows the number of runs, not of pixels.
"""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.disjoint_sets import root_of
from qfl_dask.kernels.jit import kernel


@kernel
def _label(starts: Array, values: Array, width: int) -> tuple[Array, Array, Array]:
    """Each run's patch; and each patch's first run and number of pixels."""
    n_runs = len(values)
    parents = np.arange(n_runs, dtype=np.int32)
    above, run = 0, int(np.searchsorted(starts, width))
    while run < n_runs:  # over each pair of runs that lie one above the other
        if values[run] == values[above]:
            first, second = root_of(parents, above), root_of(parents, run)
            parents[max(first, second)] = min(first, second)
        end, end_above = starts[run + 1], starts[above + 1] + width
        run += end <= end_above
        above += end_above <= end
    firsts, sizes, n_patches = np.empty(n_runs, np.int32), np.zeros(n_runs, np.int64), 0
    for run in range(n_runs):  # a parent comes before its children, and so is numbered already
        if parents[run] == run:
            parents[run], firsts[n_patches] = n_patches, run
            n_patches += 1
        else:
            parents[run] = parents[parents[run]]
        sizes[parents[run]] += starts[run + 1] - starts[run]
    return parents, firsts[:n_patches], sizes[:n_patches]


@kernel
def _largest_neighbours(
    starts: Array, of_runs: Array, sizes: Array, width: int
) -> tuple[Array, Array]:
    neighbours, contacts = np.arange(len(sizes)), np.zeros(len(sizes), np.int64)
    largest = np.zeros(len(sizes), np.int64)

    def meet(one: int, other: int, contact: int) -> None:
        if one != other:
            if sizes[other] > largest[one]:
                largest[one], neighbours[one], contacts[one] = sizes[other], other, contact
            if sizes[one] > largest[other]:
                largest[other], neighbours[other], contacts[other] = sizes[one], one, contact

    above, run = 0, int(np.searchsorted(starts, width))
    for right in range(1, run):
        meet(of_runs[right], of_runs[right - 1], 2 * starts[right] + 1)
    next_row = width
    while run < len(of_runs):
        pixel = max(starts[run], starts[above] + width)
        meet(of_runs[run], of_runs[above], 2 * pixel)
        if pixel == next_row:
            next_row += width
        elif pixel == starts[run]:
            meet(of_runs[run], of_runs[run - 1], 2 * pixel + 1)
        end, end_above = starts[run + 1], starts[above + 1] + width
        run += end <= end_above
        above += end_above <= end
    return neighbours, contacts


class Patches(NamedTuple):
    """The patches of a block, numbered in the order of their first pixels."""

    shape: tuple[int, int]
    starts: Array  # the flat index of each run's first pixel, and then the block's size
    of_runs: Array  # each run's patch
    values: Array  # int64
    sizes: Array  # in pixels; 0 for a patch of nodata

    @classmethod
    def of(cls, block: Array, nodata: int | None) -> "Patches":
        (height, width), flat = block.shape, block.ravel()
        is_start = np.empty(flat.size + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=is_start[1:-1])
        is_start[::width] = True
        starts = np.flatnonzero(is_start)
        values = flat.take(starts[:-1]).astype(np.int64)
        of_runs, firsts, sizes = _label(starts, values, width)
        values = values[firsts]
        if nodata is not None:
            sizes[values == nodata] = 0
        return cls((height, width), starts, of_runs, values, sizes)

    def painted(self, values: Array) -> Array:
        """The block, with one of these values for each patch."""
        return np.repeat(values.take(self.of_runs), np.diff(self.starts)).reshape(self.shape)

    def sides(self) -> list[Array]:
        """The patch at each pixel of the top, the bottom, the left and the right side."""
        height, width = self.shape
        across, down = np.arange(width), np.arange(height) * width
        pixels = across, across + down[-1], down, down + across[-1]
        return [self.of_runs[self.starts.searchsorted(side, "right") - 1] for side in pixels]

    def on_rim(self) -> Array:
        """The patches that touch a side of the block, in ascending order."""
        return np.unique(np.concatenate(self.sides()))

    def largest_neighbours(self) -> tuple[Array, Array]:
        """Each patch's largest neighbour, or itself if it has none; and their first contact.

        A contact is twice a pixel's flat index for its top side, and one more for its left side.
        Of two neighbours that are as large, that with the earlier contact is taken, as in GDAL.
        """
        return _largest_neighbours(self.starts, self.of_runs, self.sizes, self.shape[1])


def chain_ends(successors: Array) -> Array:
    """Where following `successors` from each index leads: to an index that is its own successor.

    Two that succeed each other are both ends. There must be no longer cycle.
    """
    own = np.arange(len(successors))
    ends = np.where(successors[successors] == own, own, successors)
    while not np.array_equal(further := ends[ends], ends):
        ends = further
    return ends

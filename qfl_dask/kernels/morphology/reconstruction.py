"""Openings by reconstruction, exact across tiles, though their reach has no bound.

1. Each tile boils down to its `Rim`: the basins on its border, and how they join inside it.
2. `join_rims` floods the graph of all rims, which settles every border basin.
3. Each tile is flooded from its settled border.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.morphology.basins import find_basins
from qfl_dask.kernels.morphology.disks import Disks, erode_row
from qfl_dask.kernels.morphology.flooding import flood_down, flood_up, spanning_tree
from qfl_dask.kernels.tables import aligned_zeros, round_up
from qfl_dask.kernels.transposition import RUN
from qfl_dask.kernels.vectors import load, maximum, minimum, store, transpose


@kernel
def _mark_basins(
    framed: Array,
    chords: Array,
    offsets: Array,
    starts: Array,
    labels: Array,
    eroded: Array,
    square: Array,
    markers: Array,
) -> None:
    """The highest erosion in each basin, for every radius."""
    height, width = labels.shape
    for y in range(height):
        erode_row(framed, y, chords, offsets, starts, eroded, 0)
        for disk in range(0, len(eroded), RUN):
            for x in range(0, width, RUN):
                transpose(eroded, disk, x, square, RUN)
                for i in range(min(RUN, width - x)):
                    basin = np.int64(labels[y, x + i])
                    highest = maximum(load(markers, basin, disk, RUN), load(square, i, 0, RUN))
                    store(markers, basin, disk, highest)


@kernel
def _paint(levels: Array, labels: Array, markers: Array, squares: Array, out: Array) -> None:
    """out[radius, pixel] = min(level, the basin's marker)."""
    block, square = squares[:RUN], squares[RUN:]
    for disk in range(0, len(out), RUN):
        for first in range(0, len(levels), RUN):
            count = min(RUN, len(levels) - first)
            for i in range(count):
                flooded = load(markers, np.int64(labels[first + i]), disk, RUN)
                store(block, i, 0, minimum(flooded, levels[first + i]))
            transpose(block, 0, 0, square, RUN)
            for i in range(min(RUN, len(out) - disk)):
                if count == RUN:
                    store(out, disk + i, first, load(square, i, 0, RUN))
                else:
                    out[disk + i, first:] = square[i, :count]


@dataclass(frozen=True)
class Rim:
    markers: Array  # (border basins, radii)
    links: Array  # (links, 3) between them
    sides: tuple[Array, ...]  # top, bottom, left, right; each (2, pixels): basin and level


class FloodedTile:
    """The core of a plane, flooded toward its border. The plane must reach a radius past it."""

    def __init__(self, levels: Array, radii: Sequence[int], core: tuple[slice, slice]) -> None:
        self.levels = np.ascontiguousarray(levels[core])
        self.labels, n_basins, saddles = find_basins(self.levels)
        height, width = self.levels.shape
        disks, n_lanes = Disks(radii, width), round_up(len(radii), RUN)
        self.markers = aligned_zeros(n_basins, n_lanes, np.uint16)
        _mark_basins(
            disks.frame(levels, core[0].start, core[1].start, height),
            disks.chords,
            disks.offsets,
            disks.starts,
            self.labels,
            aligned_zeros(n_lanes, disks.width, np.uint16),
            aligned_zeros(RUN, RUN, np.uint16),
            self.markers,
        )
        self.on_border = np.zeros(n_basins, bool)
        self.on_border[np.concatenate(_sides(self.labels))] = True
        self.tree = spanning_tree(saddles, self.on_border)
        flood_up(self.tree, self.markers)

    def rim(self) -> Rim:
        numbers = (np.cumsum(self.on_border) - 1).astype(np.int32)
        links = self.tree[self.on_border[self.tree[:, 0]]]
        links[:, :2] = numbers[links[:, :2]]
        sides = zip(_sides(self.labels), _sides(self.levels), strict=True)
        stacked = tuple(np.stack([numbers[labels], levels]) for labels, levels in sides)
        return Rim(self.markers[self.on_border], links, stacked)

    def paint(self, settled: Array | None, out: Array) -> None:
        """Fill contiguous `out` (radii, y, x). `settled` is None if the tile is the whole plane."""
        if settled is not None:
            self.markers[self.on_border] = settled
        flood_down(self.tree, self.markers)
        squares = aligned_zeros(2 * RUN, RUN, np.uint16)
        _paint(
            self.levels.ravel(),
            self.labels.ravel(),
            self.markers,
            squares,
            out.reshape(len(out), -1),
        )


def _sides(plane: Array) -> tuple[Array, ...]:
    return plane[0], plane[-1], plane[:, 0], plane[:, -1]


def _across(near: Array, far: Array) -> Array:
    """Edges between two lines of (basin, level) that face each other, diagonals included."""
    pairs = (near, far), (near[:, 1:], far[:, :-1]), (near[:, :-1], far[:, 1:])
    return np.concatenate([np.column_stack([a[0], b[0], np.minimum(a[1], b[1])]) for a, b in pairs])


def join_rims(rims: Sequence[Rim], n_columns: int) -> list[Array]:
    """The settled markers of each tile's border basins. Tiles come in raster order."""
    firsts = np.cumsum([0, *(len(rim.markers) for rim in rims)], dtype=np.int32)
    tiles = np.arange(len(rims)).reshape(-1, n_columns)

    def line(strip: Array, side: int) -> Array:
        return np.hstack([rims[i].sides[side] + np.array([[firsts[i]], [0]]) for i in strip])

    edges = [
        rim.links + np.array([first, first, 0]) for rim, first in zip(rims, firsts, strict=False)
    ]
    edges += [_across(line(above, 1), line(below, 0)) for above, below in pairwise(tiles)]
    edges += [_across(line(left, 3), line(right, 2)) for left, right in pairwise(tiles.T)]
    markers = np.concatenate([rim.markers for rim in rims])
    tree = spanning_tree(np.concatenate(edges, dtype=np.int32), np.zeros(len(markers), bool))
    flood_up(tree, markers)
    flood_down(tree, markers)
    return np.split(markers, firsts[1:-1])

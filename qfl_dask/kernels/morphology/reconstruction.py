"""Openings by reconstruction, exact across tiles, though their reach has no bound.

1. Each tile is reduced to its `Rim`: the basins on its border, and how they connect inside it.
2. The rims of a group of tiles are reduced to the rim of the group, and so on up a tree.
3. Down the tree again, each group is flooded from its settled border, which settles the borders of
   its members. Last, so is each tile.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.morphology import RUN
from qfl_dask.kernels.morphology.basins import find_basins
from qfl_dask.kernels.morphology.disks import Disks, erode_row
from qfl_dask.kernels.morphology.flooding import flood_down, flood_up, spanning_tree
from qfl_dask.kernels.tables import aligned_zeros, round_up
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
    """Raise each basin's `markers` to the highest erosion in it, for every radius."""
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
    """Fill `out[radius, pixel]` with the lower of the pixel's level and its basin's marker."""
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
                    for x in range(count):
                        out[disk + i, first + x] = square[i, x]


class Rim(NamedTuple):
    """All that the rest of a plane can learn from a rectangle of it."""

    markers: Array  # (border basins, radii)
    links: Array  # (links, 3): two of those basins, and the level at which they connect
    top: Array  # (2, pixels): the basin and the level along each side
    bottom: Array
    left: Array
    right: Array


class _Flooded:
    """The basins of a rectangle, flooded toward its border."""

    def __init__(self, markers: Array, edges: Array, sides: Sequence[Array]) -> None:
        self.markers, self.sides = markers, sides
        self.on_border = np.zeros(len(markers), bool)
        self.on_border[np.concatenate([basins for basins, _ in sides])] = True
        self.tree = spanning_tree(edges, self.on_border)
        flood_up(self.tree, markers)

    def rim(self) -> Rim:
        numbers = (np.cumsum(self.on_border) - 1).astype(np.int32)
        links = self.tree[self.on_border[self.tree[:, 0]]]
        links[:, :2] = numbers[links[:, :2]]
        sides = (np.array([numbers[basins], levels], np.int32) for basins, levels in self.sides)
        return Rim(self.markers[self.on_border], links, *sides)

    def _flood_from(self, settled: Array | None) -> None:
        if settled is not None:
            self.markers[self.on_border] = settled
        flood_down(self.tree, self.markers)


class FloodedTile(_Flooded):
    """The core of a plane. The plane must reach the largest radius past it."""

    def __init__(self, levels: Array, radii: Sequence[int], core: tuple[slice, slice]) -> None:
        self.levels = np.ascontiguousarray(levels[core])
        self.labels, n_basins, saddles = find_basins(self.levels)
        height, width = self.levels.shape
        disks, n_lanes = Disks(radii, width), round_up(len(radii), RUN)
        markers = aligned_zeros(n_basins, n_lanes, np.uint16)
        _mark_basins(
            disks.frame(levels, core[0].start, core[1].start, height),
            disks.chords,
            disks.offsets,
            disks.starts,
            self.labels,
            aligned_zeros(n_lanes, disks.width, np.uint16),
            aligned_zeros(RUN, RUN, np.uint16),
            markers,
        )
        lines = np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]
        super().__init__(
            markers, saddles, [np.stack([self.labels[x], self.levels[x]]) for x in lines]
        )

    def paint(self, settled: Array | None, out: Array) -> None:
        """Fill contiguous `out` (radii, y, x). `settled` is None if the tile is the whole plane."""
        self._flood_from(settled)
        squares, flat = aligned_zeros(2 * RUN, RUN, np.uint16), out.reshape(len(out), -1)
        _paint(self.levels.ravel(), self.labels.ravel(), self.markers, squares, flat)


def _across(near: Array, far: Array) -> Array:
    """Edges between two lines of (basin, level) that face each other, diagonals included."""
    pairs = (near, far), (near[:, 1:], far[:, :-1]), (near[:, :-1], far[:, 1:])
    return np.concatenate([np.column_stack([a[0], b[0], np.minimum(a[1], b[1])]) for a, b in pairs])


class FloodedGroup(_Flooded):
    """A grid of rectangles, known by their rims, which come in raster order."""

    def __init__(self, rims: Sequence[Rim], n_columns: int) -> None:
        self.firsts = np.cumsum([0, *(len(rim.markers) for rim in rims)], dtype=np.int32)
        rows = np.arange(len(rims)).reshape(-1, n_columns)
        columns = rows.T

        def line(members: Array, side: str) -> Array:
            return np.hstack(
                [getattr(rims[i], side) + np.array([[self.firsts[i]], [0]]) for i in members]
            )

        edges = [x.links + np.array([n, n, 0]) for x, n in zip(rims, self.firsts, strict=False)]
        edges += [_across(line(a, "bottom"), line(b, "top")) for a, b in pairwise(rows)]
        edges += [_across(line(a, "right"), line(b, "left")) for a, b in pairwise(columns)]
        sides = map(line, (rows[0], rows[-1], columns[0], columns[-1]), Rim._fields[2:])
        markers = np.concatenate([rim.markers for rim in rims])
        super().__init__(markers, np.concatenate(edges, dtype=np.int32), list(sides))

    def settle(self, settled: Array | None) -> list[Array]:
        """The final markers of each member's border basins, from those of the group's own.

        `settled` is None if the group is the whole plane.
        """
        self._flood_from(settled)
        return np.split(self.markers, self.firsts[1:-1])

"""From planes to the moment sums of two layers: the maps of words, and rings on those maps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.folding import FoldedWords
from qfl_dask.kernels.equivariant.harmonics import NO_HARMONICS, Harmonics
from qfl_dask.kernels.equivariant.maps import (
    MapScratch,
    blur_and_root,
    patch_places,
    respond,
    split_phases,
)
from qfl_dask.kernels.equivariant.sparse import WIDTH, Sparse, multiply
from qfl_dask.kernels.equivariant.symmetry import ring_points
from qfl_dask.kernels.equivariant.windows import Layer, MomentScratch, add_windows
from qfl_dask.kernels.equivariant.words import BLUR, Lattice, Words
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.tables import aligned_empty, round_up

_POSITIONS_AT_A_TIME, _FEWEST_ROWS = 2048, 16
_CORNER = np.zeros(1)


class Windows(NamedTuple):
    """A grid of rectangles of one size, in pixels. Their corners ascend."""

    tops: Array
    lefts: Array
    height: int
    width: int
    core: int = 1 << 30  # only positions that begin in so many rows and columns count

    @classmethod
    def whole(cls, planes: Array) -> "Windows":
        return cls(_CORNER, _CORNER, *planes.shape[1:])


class LayerSums(NamedTuple):
    """The sums of each layer, as `windows` describes them. Their last axis runs along those."""

    maps: Array
    rings: Array


class _Tables(NamedTuple):
    words: FoldedWords
    to_harmonics: Sparse  # from the maps
    to_channels: Sparse  # from their harmonics, to what rings are made of
    layers: tuple[Layer, Layer]


class _Level(NamedTuple):
    """Where the positions of one scale lie."""

    pitch: int
    n_rows: int  # of the maps, that some window needs
    row_length: int  # of the flat strips
    margin: int  # the rows of cells that a strip reads past its last position
    strip_rows: int
    places: Array  # see `patch_places`
    rows: Array  # (layers, windows, 2): starts and stops
    columns: Array


class _Scratch(NamedTuple):
    of_maps: MapScratch
    maps: Array
    harmonics: Array
    channels: Array  # of the whole level, not of a strip
    of_layers: tuple[MomentScratch, MomentScratch]


@kernel
def _add_level(
    planes: Array, level: _Level, weight: np.float32, tables: _Tables, work: _Scratch, totals: Any
) -> None:
    length = level.row_length
    for top in range(0, level.n_rows, level.strip_rows):
        n_rows = min(level.strip_rows, level.n_rows - top)
        split_phases(planes, top, n_rows + level.margin, length, level.pitch, work.of_maps.phases)
        respond(tables.words, level.places, (n_rows + BLUR) * length, work.of_maps, work.maps)
        blur_and_root(work.maps, n_rows * length, length, work.of_maps.blurring)
        multiply(tables.to_harmonics, work.maps, n_rows * length, work.harmonics, 0)
        multiply(tables.to_channels, work.harmonics, n_rows * length, work.channels, top * length)
        # Rings reach across strips, so they wait for the last.
        for layer in range(2 if top + n_rows == level.n_rows and len(work.channels) else 1):
            source, first_row = (work.channels, 0) if layer else (work.harmonics, top)
            add_windows(
                tables.layers[layer],
                source,
                length,
                first_row,
                top + n_rows,
                level.rows[layer],
                level.columns[layer],
                weight,
                work.of_layers[layer],
                totals[layer],
            )


@kernel
def _halve(planes: Array, out: Array) -> None:
    for channel in range(out.shape[0]):
        for y in range(out.shape[1]):
            above, below, row = planes[channel, 2 * y], planes[channel, 2 * y + 1], out[channel, y]
            for x in range(len(row)):
                left, right = above[2 * x] + below[2 * x], above[2 * x + 1] + below[2 * x + 1]
                row[x] = np.float32(0.25) * (left + right)


def _halved(planes: Array) -> Array:
    n_channels, height, width = planes.shape
    half = np.empty((n_channels, height // 2, width // 2), np.float32)
    _halve(planes, half)
    return half


@dataclass(frozen=True, eq=False)
class Layers:
    """All that turns planes into sums. While it is being learned, it has no rings."""

    lattice: Lattice
    words: Words
    map_harmonics: Harmonics
    radii: list[int]
    # The channels at a ring's point are `map_axes` times the maps' harmonics, less `map_centre`.
    map_centre: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    map_axes: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    ring_harmonics: Harmonics = NO_HARMONICS

    def __getstate__(self) -> dict[str, Any]:
        """What is sent to workers: not the kernel's tables."""
        return {name: value for name, value in vars(self).items() if name != "_tables"}

    @cached_property
    def _tables(self) -> _Tables:
        to_harmonics, of_rings = self.map_harmonics.matrix, self.ring_harmonics
        unchanged = Sparse.of(np.eye(len(to_harmonics)))
        maps = Layer(np.zeros((1, 2), np.int64), unchanged, self.map_harmonics.widths.astype(int))
        rings = Layer(
            ring_points(self.radii), Sparse.of(of_rings.matrix), of_rings.widths.astype(int)
        )
        to_channels = Sparse.of(self.map_axes, -self.map_centre)
        return _Tables(
            FoldedWords.of(self.words), Sparse.of(to_harmonics), to_channels, (maps, rings)
        )

    def _spans_along(self, starts: Array, length: int, whole: int, core: int, level: int) -> Array:
        pitch, spans = self.lattice.pitch << level, []
        firsts = [int(start / pitch + 0.5) for start in starts.tolist()]
        for ring_side in 0, 2 * self.radii[-1]:
            count = self.lattice.count(length >> level, ring_side)
            room = self.lattice.count(whole >> level, ring_side)
            spans.append([(min(x, room - count), min(x + count, room)) for x in firsts])
        return np.minimum(spans, core // pitch)

    def spans(self, windows: Windows, shape: Sequence[int], level: int) -> tuple[Array, Array]:
        """The rows, and the columns, of positions in each window of an image of this shape.

        Each is (layers, windows, 2): starts and stops. A window off the lattice moves to it.
        """
        rows = self._spans_along(windows.tops, windows.height, shape[0], windows.core, level)
        columns = self._spans_along(windows.lefts, windows.width, shape[1], windows.core, level)
        return rows, columns

    def _extent(self, spans: Array) -> int:
        """How many rows or columns of the maps the windows need."""
        of_maps, of_rings = spans[:, -1, 1].tolist()
        return int(max(of_maps, of_rings + 2 * self.radii[-1] if of_rings else 0))

    def _level(self, windows: Windows, shape: Sequence[int], number: int) -> _Level:
        rows, columns = self.spans(windows, shape, number)
        margin = (self.lattice.reach() - 1) // self.lattice.pitch
        n_rows, length = self._extent(rows), self._extent(columns) + margin
        strip_rows = max(min(max(_POSITIONS_AT_A_TIME // length, _FEWEST_ROWS), n_rows), 1)
        places = patch_places(self.lattice, length)
        return _Level(self.lattice.pitch, n_rows, length, margin, strip_rows, places, rows, columns)

    def _scratch(self, levels: list[_Level], n_across: int) -> _Scratch:
        def with_room(n_columns: int) -> int:
            """An odd number of cache lines, so that the rows of a table do not evict each other."""
            return round_up(n_columns + 3 * WIDTH, 32) + 16

        in_strip = with_room(max((x.strip_rows + x.margin + 1) * x.row_length for x in levels))
        in_level = with_room(max(x.n_rows * x.row_length for x in levels))
        n_maps, (maps, rings) = len(self.map_harmonics.terms), self._tables.layers
        return _Scratch(
            MapScratch.of(self._tables.words, self.lattice.pitch, in_strip),
            aligned_empty(n_maps, in_strip),
            aligned_empty(n_maps, in_strip),
            aligned_empty(len(self.map_axes), in_level),
            (MomentScratch.of(maps, n_across), MomentScratch.of(rings, n_across)),
        )

    def sums(
        self, images: Sequence[Array], windows: Windows, weights: Sequence[float]
    ) -> LayerSums:
        """(images, windows down, across, sums), for planes of one size.

        There is a level for each of the `weights`, at half the scale of the one before.
        """
        levels = [self._level(windows, images[0].shape[1:], i) for i in range(len(weights))]
        work = self._scratch(levels, len(windows.lefts))
        shape = len(images), len(windows.tops), len(windows.lefts)
        maps, rings = (np.zeros((*shape, len(x.cell)), np.float32) for x in work.of_layers)
        for image, *totals in zip(images, maps, rings, strict=True):
            planes = np.require(image, np.float32, ["C", "W"])
            for level, weight in zip(levels, weights, strict=True):
                planes = planes if level is levels[0] else _halved(planes)
                _add_level(planes, level, np.float32(weight), self._tables, work, tuple(totals))
        return LayerSums(maps, rings)

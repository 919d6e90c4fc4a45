"""A raster cut into tiles of a fixed size, so that no result can depend on its chunks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from odc.geo.roi import Tiles

TILE_SIZE = 256

Span: TypeAlias = tuple[int, int]  # start and stop


class Tile(NamedTuple):
    """A rectangle of a raster: one of a `Tiling`, or a part of one."""

    number: int  # in raster order
    y: Span
    x: Span

    @property
    def shape(self) -> tuple[int, int]:
        return self.y[1] - self.y[0], self.x[1] - self.x[0]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def grown(self, halo: int) -> tuple[Span, Span]:
        """The tile's rows and columns with a halo around them, which may reach past the raster."""
        return (self.y[0] - halo, self.y[1] + halo), (self.x[0] - halo, self.x[1] + halo)

    def core(self, halo: int) -> tuple[slice, slice]:
        """Where the tile lies in its grown window, once that is clipped to the raster."""
        y, x = (slice(min(a, halo), min(a, halo) + b - a) for a, b in (self.y, self.x))
        return y, x


@dataclass(frozen=True)
class Tiling:
    """Square tiles of `size` pixels a side, numbered in raster order. The last may be smaller."""

    height: int
    width: int
    size: int

    @cached_property
    def _tiles(self) -> Tiles:
        return Tiles((self.height, self.width), (self.size, self.size))

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        return self._tiles.chunks

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns of tiles."""
        return self._tiles.shape.yx

    @property
    def n_columns(self) -> int:
        return self.shape[1]

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1]

    def at(self, row: int, column: int) -> Tile:
        y, x = self._tiles[row, column]
        return Tile(row * self.n_columns + column, (y.start, y.stop), (x.start, x.stop))

    def __getitem__(self, number: int) -> Tile:
        return self.at(*divmod(range(len(self))[number], self.n_columns))

    def __iter__(self) -> Iterator[Tile]:
        return map(self.__getitem__, range(len(self)))

"""A raster cut into tiles of a fixed size, so that no result can depend on its chunks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import dask.array as da
from dask.task_spec import Task

TILE_SIZE = 256


class Tile(NamedTuple):
    number: int  # in raster order
    y: tuple[int, int]  # start and stop
    x: tuple[int, int]

    def grown(self, halo: int) -> tuple[tuple[int, int], tuple[int, int]]:
        return (self.y[0] - halo, self.y[1] + halo), (self.x[0] - halo, self.x[1] + halo)

    def core(self, halo: int) -> tuple[slice, slice]:
        """Where the tile lies in its grown window, once that is clipped to the raster."""
        y, x = (slice(min(a, halo), min(a, halo) + b - a) for a, b in (self.y, self.x))
        return y, x


@dataclass(frozen=True)
class Tiling:
    height: int
    width: int
    size: int

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        return tuple(da.core.normalize_chunks(self.size, (self.height, self.width)))

    @property
    def n_columns(self) -> int:
        return -(-self.width // self.size)

    def __len__(self) -> int:
        return -(-self.height // self.size) * self.n_columns

    def __getitem__(self, number: int) -> Tile:
        row, column = divmod(range(len(self))[number], self.n_columns)
        y, x = row * self.size, column * self.size
        spans = (y, min(y + self.size, self.height)), (x, min(x + self.size, self.width))
        return Tile(number, *spans)

    def __iter__(self) -> Iterator[Tile]:
        return map(self.__getitem__, range(len(self)))

    def tasks(self, task_for: Callable[[Tile], Task]) -> list[Task]:
        return [task_for(tile) for tile in self]

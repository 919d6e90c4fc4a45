"""A bounded sample of a scene's pixels, which needs no labels and is the same for any chunks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.statistics import sampled_tiles
from qfl_dask.features.validity import valid_pixels
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.kernels.band_limits import log_floors, logged, usual_rows, within
from qfl_dask.kernels.moments import Moments
from qfl_dask.kernels.strata import at_most

if TYPE_CHECKING:
    from qfl_dask.features.cube import Cube

_PIXELS, _SOME_PIXELS, _FEW_PIXELS = 12_000, 3000, 2000
_MANY_BANDS = 64  # with more, half the pixels are drawn, since their covariance is slow
_MOST_TILES, _FEW_TILES = 32, 12
_WINDOW = 128  # the middle of a tile: features there need none of its neighbours


class _Draw(NamedTuple):
    y: Array
    x: Array
    spectra: Array  # (pixels, bands)
    neighbours: Array  # (pixels, bands): the pixel below or to the right, in turn
    has_neighbour: Array


def _draw(block: Array, nodata: float | None, window: Tile, chance: float) -> _Draw:
    height, width = block.shape[1:]
    random = np.random.default_rng(window.number)
    y, x = np.nonzero(random.random((height, width)) < chance)
    is_below = np.arange(len(y)) % 2
    next_y, next_x = (y + is_below).clip(max=height - 1), (x + 1 - is_below).clip(max=width - 1)
    flat = block.reshape(len(block), -1)
    spectra, neighbours = flat.take(y * width + x, 1), flat.take(next_y * width + next_x, 1)
    has_neighbour = valid_pixels(neighbours, nodata) & (next_y + next_x > y + x)
    columns = y + window.y[0], x + window.x[0], spectra.T, neighbours.T, has_neighbour
    valid = valid_pixels(spectra, nodata)
    return _Draw(*(column[valid] for column in columns))


def _middle(tile: Tile) -> Tile:
    margins = (max(stop - start - _WINDOW, 0) // 2 for start, stop in tile[1:])
    spans = ((a + margin, b - margin) for (a, b), margin in zip(tile[1:], margins, strict=True))
    return Tile(tile.number, *spans)


@dataclass(frozen=True, eq=False)
class SceneSample:
    """Pixels of one or more cubes that have data, and no stray value in any band."""

    cubes: Sequence["Cube"]
    owners: Array  # the index of each pixel's cube
    pixels: _Draw
    fences: Array  # (2, bands): values past them are strays

    @property
    def spectra(self) -> Array:
        """(pixels, bands), as stored."""
        return self.pixels.spectra

    @property
    def some_spectra(self) -> Array:
        """A few thousand of `spectra`, evenly spread."""
        return at_most(_SOME_PIXELS, self.spectra)

    def located(self, most: int) -> list[tuple["Cube", Array, Array, Array]]:
        """Up to `most` pixels, evenly spread: (cube, y, x, spectra) for each cube that has any."""
        rows = np.unique(np.linspace(0, len(self.owners) - 1, most).astype(int))
        own = (rows[self.owners[rows] == number] for number in range(len(self.cubes)))
        return [
            (cube, self.pixels.y[at], self.pixels.x[at], self.spectra[at])
            for cube, at in zip(self.cubes, own, strict=True)
            if len(at)
        ]

    @cached_property
    def varies(self) -> Array:
        """Which bands have more than one value."""
        return np.asarray((self.spectra != self.spectra[0]).any(axis=0))

    @cached_property
    def floors(self) -> Array:
        """For each band, what `logged` adds before its logarithm; or 0 if it stays linear."""
        return log_floors(self.spectra)

    @cached_property
    def values(self) -> Array:
        """The spectra as float64, after `logged`."""
        return logged(self.spectra.T.astype(float), self.floors).T

    @cached_property
    def moments(self) -> Moments:
        """The mean and covariance of `values`."""
        if not self.varies.any():
            raise InputError(f"{self.cubes[0].source} is the same at every pixel.")
        return Moments.of(self.values)

    @cached_property
    def noise(self) -> Array:
        """The covariance of the noise in `values`, as the steps to neighbouring pixels show it."""
        usable = self.pixels.has_neighbour & within(self.pixels.neighbours, self.fences)
        neighbours = np.where(usable[:, None], self.pixels.neighbours, self.spectra)
        steps = logged(neighbours.T.astype(float), self.floors).T
        steps -= self.values
        return np.asarray(steps.T @ steps / max(2 * usable.sum(), 1))


def _sample_tasks(
    cubes: Sequence["Cube"], n_pixels: int, whole_tiles: bool
) -> list[tuple["Cube", Task]]:
    """Tasks that between them draw about so many pixels, less those that are nodata."""
    tiles = sampled_tiles(cubes, _MOST_TILES)
    if not whole_tiles and len(tiles) > _FEW_TILES:
        tiles = [(cube, _middle(tile)) for cube, tile in tiles]
    chance = n_pixels / sum(tile.size for _, tile in tiles)
    return [(x, Task(None, _draw, x.read(tile), x.nodata, tile, chance)) for x, tile in tiles]


def draw_sample(cubes: Sequence["Cube"]) -> SceneSample:
    """Draw from tiles all over the cubes, and more densely if most of them is nodata."""
    size = _PIXELS if len(cubes[0].bands) <= _MANY_BANDS else _PIXELS // 2
    needs, wanted, count = [cube.data for cube in cubes], size, 0
    for is_retry in False, True:
        sources, tasks = zip(*_sample_tasks(cubes, wanted, is_retry), strict=True)
        draws = compute_tasks(tasks, needs, "Sampling the scene")
        count = sum(len(draw.y) for draw in draws)
        if count >= _FEW_PIXELS or sum(x.data[0].size for x in cubes) <= wanted:
            break
        wanted = wanted * size // max(count, 1)
    if not count:
        raise InputError(
            f"{cubes[0].source} has no data in the sampled tiles. Crop it to its data."
        )
    owners = np.repeat(list(map(cubes.index, sources)), [len(draw.y) for draw in draws])
    pixels = _Draw(*map(np.concatenate, zip(*draws, strict=True)))
    is_usual, fences = usual_rows(pixels.spectra)
    usual = np.flatnonzero(is_usual)
    # The next usual pixel takes a stray's place, so that a few strays shift no later draw.
    indices = np.arange(count) if is_usual.mean() > 0.98 else usual
    indices = indices[:: max(len(indices) // size, 1)]
    rows = usual.take(usual.searchsorted(indices), mode="clip")
    return SceneSample(cubes, owners[rows], _Draw(*(column[rows] for column in pixels)), fences)

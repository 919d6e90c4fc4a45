"""A bounded sample of tiles, and the covariance of the spectra in them."""

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.features.validity import valid_pixels
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.reductions import summed
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.kernels.moments import Moments

if TYPE_CHECKING:
    from qfl_dask.features.cube import Cube

MOST_TILES = 64

_VALUES_AT_A_TIME = 1 << 18


def _of_tile(block: Array, nodata: float | None, fences: Array) -> Moments:
    """The moments of a tile, a few rows at a time so that their float64 copy stays in the cache."""
    usable = valid_pixels(block, nodata)
    for band, low, high in zip(block, *fences, strict=True):
        if not low <= band.min() <= band.max() <= high:
            usable &= (band >= low) & (band <= high)

    def of_rows(y: slice) -> Moments:
        rows = block[:, y]
        spectra = rows.reshape(len(rows), -1) if usable[y].all() else rows[:, usable[y]]
        return Moments.of(spectra.T)

    step = max(_VALUES_AT_A_TIME // block[:, :1].size, 1)
    parts = (of_rows(np.s_[y : y + step]) for y in range(0, block.shape[1], step))
    return functools.reduce(operator.add, parts)


def sampled_tiles(cubes: Sequence["Cube"], most: int | None = None) -> list[tuple["Cube", Tile]]:
    """All tiles, or a fixed draw of them. Up to half are labelled ones, which surely have data.

    A smaller draw is part of a larger one, and none is larger than `MOST_TILES`.
    """
    most = min(most or MOST_TILES, MOST_TILES)
    firsts = np.cumsum([0, *(len(cube.tiling) for cube in cubes)])
    labelled = [x + n for cube, n in zip(cubes, firsts, strict=False) for x in cube.labelled_tiles]
    random = np.random.default_rng(0)
    drawn = [
        *random.permutation(labelled)[: most // 2],
        *random.choice(firsts[-1], min(firsts[-1], MOST_TILES), replace=False),
    ]
    numbers = sorted(list(dict.fromkeys(drawn))[:most])
    owners = np.searchsorted(firsts, numbers, "right") - 1
    return [
        (cubes[i], cubes[i].tiling[x - firsts[i]]) for i, x in zip(owners, numbers, strict=True)
    ]


def spectral_moments(cubes: Sequence["Cube"], fences: Array) -> Moments:
    """The moments of the pixels whose bands all lie within `fences`, which is (2, bands)."""
    tiles = sampled_tiles(cubes)
    tasks = [Task(None, _of_tile, cube.read(tile), cube.nodata, fences) for cube, tile in tiles]
    name = f"moments-{tokenize([(cube.token, tile.number) for cube, tile in tiles], fences)}"
    terms = Blocks(name, (len(tasks),), tasks.__getitem__, [cube.data for cube in cubes])
    total: Moments = compute_blocks(summed(terms), "Covariance")[0]
    return total

"""The covariance of the spectra and of their noise, from a bounded sample of tiles."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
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
_STEPS_FOR_NOISE = 24_000  # enough for hundreds of bands


@dataclass(frozen=True)
class Statistics:
    spectra: Moments
    steps: Moments  # from pixels to their neighbours

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(self.spectra + other.spectra, self.steps + other.steps)


def _where(valid: Array, planes: Array) -> Array:
    """The valid pixels of (band, y, x), as (pixels, bands)."""
    return (planes.reshape(len(planes), -1) if valid.all() else planes[:, valid]).T


def _by_rows(rows_of: Callable[[slice], Array], like: Array) -> Moments:
    """Moments taken a few rows at a time, so that their float64 copy stays in the cache."""
    step = max(_VALUES_AT_A_TIME // like[:, :1].size, 1) if like.size else 1
    parts = (Moments.of(rows_of(np.s_[y : y + step])) for y in range(0, like.shape[1] or 1, step))
    return functools.reduce(operator.add, parts)


def _of_spectra(block: Array, valid: Array) -> Moments:
    return _by_rows(lambda y: _where(valid[y], block[:, y]), block)


def _of_steps(block: Array, valid: Array, stride: int) -> Moments:
    """Moments of the differences to the neighbours below and right, on every `stride`-th row."""

    def between(here: Any, there: Any) -> Moments:
        both, a, b = valid[here] & valid[there], block[:, *here], block[:, *there]
        with np.errstate(all="ignore"):  # at nodata
            return _by_rows(
                lambda y: _where(both[y], np.subtract(a[:, y], b[:, y], dtype=float)), a
            )

    below = between(np.s_[:-1:stride, :], np.s_[1::stride, :])
    return below + between(np.s_[::stride, :-1], np.s_[::stride, 1:])


def _of_tile(block: Array, nodata: float | None, stride: int) -> Statistics:
    valid = valid_pixels(block, nodata)
    return Statistics(_of_spectra(block, valid), _of_steps(block, valid, stride))


def _sampled_tiles(cubes: Sequence["Cube"]) -> list[tuple["Cube", Tile]]:
    """All tiles, or a fixed draw of them. Up to half are labelled ones, which surely have data."""
    firsts = np.cumsum([0, *(len(cube.tiling) for cube in cubes)])
    labelled = [x + n for cube, n in zip(cubes, firsts, strict=False) for x in cube.labelled_tiles]
    random = np.random.default_rng(0)
    drawn = [
        *random.permutation(labelled)[: MOST_TILES // 2],
        *random.choice(firsts[-1], min(firsts[-1], MOST_TILES), replace=False),
    ]
    numbers = sorted(list(dict.fromkeys(drawn))[:MOST_TILES])
    owners = np.searchsorted(firsts, numbers, "right") - 1
    return [
        (cubes[i], cubes[i].tiling[x - firsts[i]]) for i, x in zip(owners, numbers, strict=True)
    ]


def spectral_statistics(cubes: Sequence["Cube"]) -> Statistics:
    tiles = _sampled_tiles(cubes)

    def on_rows(stride: int) -> Statistics:
        tasks = [Task(None, _of_tile, cube.read(tile), cube.nodata, stride) for cube, tile in tiles]
        name = f"moments-{tokenize([(cube.token, tile.number) for cube, tile in tiles], stride)}"
        terms = Blocks(name, (len(tasks),), tasks.__getitem__, [cube.data for cube in cubes])
        total: Statistics = compute_blocks(summed(terms), "Covariance")[0]
        return total

    n_pixels = sum(np.ptp(tile.y) * np.ptp(tile.x) for _, tile in tiles)
    found = on_rows(stride := int(np.clip(2 * n_pixels // _STEPS_FOR_NOISE, 1, 16)))
    if not found.spectra.count:
        raise InputError(f"{cubes[0].source} has no data in the tiles that were sampled. Crop it.")
    if stride > 1 and found.steps.count < _STEPS_FOR_NOISE // 2:  # much of it is nodata
        return on_rows(max(stride * found.steps.count // _STEPS_FOR_NOISE, 1))
    return found

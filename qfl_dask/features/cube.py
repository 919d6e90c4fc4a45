"""A cube as the pixel method sees it: tiles of bands, and which pixels are nodata."""

import functools
import operator
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.jobs import tiling
from qfl_dask.jobs.collections import compute
from qfl_dask.jobs.graphs import array_of
from qfl_dask.jobs.passes import after
from qfl_dask.jobs.reductions import add_tree
from qfl_dask.jobs.tiling import Tile, Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.kernels.moments import Moments
from qfl_dask.kernels.transposition import band_by_band
from qfl_dask.kernels.value_range import LARGEST_VALUE

_VALUES_AT_A_TIME = 1 << 18
_STEPS_FOR_NOISE = 24_000  # enough for hundreds of bands


def is_data(values: Array, nodata: float | None) -> Array:
    known = (
        np.abs(values) < LARGEST_VALUE if values.dtype.kind == "f" else np.ones(values.shape, bool)
    )
    return known if nodata is None else known & (values != nodata)


def valid_pixels(block: Array, nodata: float | None) -> Array:
    """Where every band of (band, ...) has data."""
    if nodata is not None and block.dtype.kind != "f":
        limits = np.iinfo(block.dtype)
        is_possible = limits.min <= nodata <= limits.max and nodata % 1 == 0
        nodata = block.dtype.type(nodata) if is_possible else None  # so no band is cast to float
    valid = np.ones(block.shape[1:], bool)
    if nodata is not None or block.dtype.kind == "f":
        for band in block:
            valid &= is_data(band, nodata)
    return valid


def _prepared(window: Array, bands: Array, dtype: np.dtype) -> Array:
    planes = band_by_band(window).astype(dtype, copy=False)
    return planes if np.array_equal(bands, np.arange(len(planes))) else planes[bands]


def _where(valid: Array, planes: Array) -> Array:
    """(pixels, bands)."""
    return (planes.reshape(len(planes), -1) if valid.all() else planes[:, valid]).T


def _by_rows(rows_of: Callable[[slice], Array], like: Array) -> Moments:
    """A few rows at a time, so that their float64 copy stays in the cache."""
    step = max(_VALUES_AT_A_TIME // like[:, :1].size, 1) if like.size else 1
    parts = (Moments.of(rows_of(np.s_[y : y + step])) for y in range(0, like.shape[1] or 1, step))
    return functools.reduce(operator.add, parts)


def _of_spectra(block: Array, valid: Array) -> Moments:
    return _by_rows(lambda y: _where(valid[y], block[:, y]), block)


def _of_steps(block: Array, valid: Array, stride: int) -> Moments:
    """From valid pixels to their valid neighbours below and to the right, on some of the rows."""

    def between(here: Any, there: Any) -> Moments:
        both, a, b = valid[here] & valid[there], block[:, *here], block[:, *there]
        with np.errstate(all="ignore"):  # at nodata
            return _by_rows(
                lambda y: _where(both[y], np.subtract(a[:, y], b[:, y], dtype=float)), a
            )

    below = between(np.s_[:-1:stride, :], np.s_[1::stride, :])
    return below + between(np.s_[::stride, :-1], np.s_[::stride, 1:])


def _moments(block: Array, nodata: float | None, stride: int) -> Array:
    valid = valid_pixels(block, nodata)
    return np.array([_of_spectra(block, valid), _of_steps(block, valid, stride)])


def _pick(planes: Array, y: Array, x: Array) -> Array:
    return planes[:, y, x].T


def _in_order(places: Array, *parts: Array) -> Array:
    return np.concatenate(parts)[np.argsort(places)]


@dataclass(frozen=True, eq=False)
class Scene:
    source: str
    data: da.Array  # (band, y, x)
    nodata: float | None
    bands: Array  # the ones in use
    tiling: Tiling
    others: Sequence["Scene"] = ()  # that it is trained on with

    @classmethod
    def of(cls, cube: xr.DataArray, bands: Array) -> Self:
        nodata = nodata_of(cube)
        return cls(
            cube.encoding["source"],
            cube.data,
            None if nodata is None or np.isnan(nodata) else float(nodata),
            bands,
            Tiling(cube.shape[1], cube.shape[2], tiling.TILE_SIZE),
        )

    @cached_property
    def token(self) -> str:
        return tokenize(self.data.name, self.nodata, self.bands, self.tiling.size)

    @property
    def dtype(self) -> np.dtype:
        """One that numba has kernels for."""
        stored = self.data.dtype
        return np.dtype({"b1": "u1", "f2": "f4"}.get(stored.str[1:], stored.str[1:]))

    @cached_property
    def _windows(self) -> Windows:
        return Windows(self.data)

    def read(self, tile: Tile, halo: int = 0) -> Task:
        """A task that gives contiguous (band, y, x), as stored."""
        window = self._windows.task((0, len(self.data)), *tile.grown(halo))
        return Task(None, _prepared, window, self.bands, self.dtype)

    def after(self, collections: Sequence[da.Array]) -> Self:
        """The same scene, read afresh once these are done, so that no pass holds the whole cube."""
        return replace(self, data=after(self.data, collections))

    @cached_property
    def _statistics(self) -> Array:
        n_pixels = sum(x.tiling.height * x.tiling.width for x in (self, *self.others))
        stride = int(np.clip(2 * n_pixels // _STEPS_FOR_NOISE, 1, 16))
        _, steps = found = self._statistics_by(stride)
        if stride > 1 and steps.count < _STEPS_FOR_NOISE // 2:  # much of it is nodata
            return self._statistics_by(max(stride * steps.count // _STEPS_FOR_NOISE, 1))
        return found

    def _statistics_by(self, stride: int) -> Array:
        scenes = self, *self.others
        name = f"moments-{tokenize([scene.token for scene in scenes], stride)}"
        terms = [
            Task((f"tile-{name}", i, tile.number), _moments, scene.read(tile), scene.nodata, stride)
            for i, scene in enumerate(scenes)
            for tile in scene.tiling
        ]
        helpers: dict[Any, Any] = {}
        root, needs = add_tree(helpers, terms), [scene.data for scene in scenes]
        found: Array = compute(
            array_of(name, [root], ((2,),), object, needs, helpers), "Covariance"
        )
        return found

    @property
    def moments(self) -> Moments:
        """Of the spectra of all valid pixels, in all the training scenes."""
        spectra: Moments = self._statistics[0]
        return spectra

    @property
    def noise(self) -> Array:
        """Its covariance, as the differences between neighbours show it."""
        steps: Moments = self._statistics[1]
        return steps.second_moment / 2 if steps.count else steps.scatter

    def gather(
        self, planes_of: Callable[[Tile], Task], needs: Sequence[Any], y: Array, x: Array
    ) -> da.Array:
        """Lazy (pixels, planes) at these pixels, from only the tiles that hold one."""
        numbers = y // self.tiling.size * self.tiling.n_columns + x // self.tiling.size
        order = np.argsort(numbers, kind="stable")
        tiles, firsts = np.unique(numbers[order], return_index=True)
        name, picks = f"gather-{uuid.uuid4().hex}", {}
        for number, rows in zip(tiles.tolist(), np.split(order, firsts[1:]), strict=True):
            tile, key = self.tiling[number], (f"tile-{name}", number)
            picks[key] = Task(key, _pick, planes_of(tile), y[rows] - tile.y[0], x[rows] - tile.x[0])
        whole = Task(None, _in_order, order, *(pick.ref() for pick in picks.values()))
        return array_of(name, [whole], ((len(y),), (np.nan,)), float, [self.data, *needs], picks)

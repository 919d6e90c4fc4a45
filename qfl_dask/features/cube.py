"""A raster as the pixel method sees it: tiles of bands, and which pixels are nodata."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import List, Task, TaskRef

from qfl_dask.features.sample import SceneSample, draw_sample
from qfl_dask.features.statistics import spectral_moments
from qfl_dask.io.rasters.spectra import band_sources
from qfl_dask.io.rasters.values import nodata_of, stored_dtype
from qfl_dask.jobs import tiling
from qfl_dask.jobs.blocks import Blocks, Needs
from qfl_dask.jobs.culling import read_again
from qfl_dask.jobs.runner import batch_size, compute_blocks, stages_of
from qfl_dask.jobs.tiling import Tile, Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.kernels.moments import Moments
from qfl_dask.kernels.transposition import band_by_band

TileTask: TypeAlias = Callable[[Tile], Task]

_FEW_BYTES_A_PIXEL = 32
_SHARED_PLANES_A_ROW, _NARROWEST_PANEL = 96, 6  # what a row of a panel holds, and its tiles


def _prepared(window: Array, bands: Array, dtype: np.dtype) -> Array:
    planes = band_by_band(window).astype(dtype, copy=False)
    return planes if np.array_equal(bands, np.arange(len(planes))) else planes[bands]


@dataclass(frozen=True)
class TilePlanes:
    """How to make some planes, (plane, y, x), for any tile of a cube."""

    task_for: TileTask
    needs: Needs  # what those tasks refer to
    needs_whole_tiles: bool = False  # else `task_for` takes any rectangle within a tile


def joined(function: Callable[..., Any], planes: Sequence[TilePlanes], *first: Any) -> TilePlanes:
    """For any tile, `function(*first, *its planes)`."""
    return TilePlanes(
        lambda tile: Task(None, function, *first, *(some.task_for(tile) for some in planes)),
        [needed for some in planes for needed in some.needs],
    )


@dataclass(frozen=True, eq=False)
class Cube:
    """The bands in use of one raster. This is what `FeatureKind.learn` is given."""

    source: str
    data: da.Array  # (band, y, x), with the unused bands too
    nodata: float | None
    bands: Array  # the indices of those in use
    tiling: Tiling
    labelled_tiles: Sequence[int] = ()
    others: Sequence["Cube"] = field(default=(), repr=False)  # the other training rasters
    band_sources: Sequence[str] = field(default=(), repr=False)  # for messages, one for each band
    stored_dtype: str = ""  # an integer type, even if `data` is floats in order to hold NaN

    @classmethod
    def of(cls, raster: xr.DataArray, bands: Array | None = None) -> Self:
        nodata = nodata_of(raster)
        return cls(
            raster.encoding.get("source", "The cube"),
            raster.data,
            None if nodata is None or np.isnan(nodata) else float(nodata),
            np.arange(len(raster)) if bands is None else bands,
            Tiling(raster.shape[1], raster.shape[2], tiling.TILE_SIZE),
            band_sources=band_sources(raster),
            stored_dtype=stored_dtype(raster).name,
        )

    @cached_property
    def token(self) -> str:
        return tokenize(self.data.name, self.nodata, self.bands, self.tiling.size)

    @property
    def dtype(self) -> np.dtype:
        """The dtype in which tiles are read: the stored one, or one that numba has kernels for."""
        stored = self.data.dtype
        return np.dtype({"b1": "u1", "f2": "f4"}.get(stored.str[1:], stored.str[1:]))

    @cached_property
    def _windows(self) -> Windows:
        return Windows(self.data)

    def read(self, tile: Tile, halo: int = 0) -> Task:
        """A task that gives the tile and its halo as contiguous (band, y, x), as stored."""
        window = self._windows.task((0, len(self.data)), *tile.grown(halo))
        return Task(None, _prepared, window, self.bands, self.dtype)

    @property
    def spectra(self) -> TilePlanes:
        return TilePlanes(self.read, [self.data])

    def spectra_after(self, planes: Sequence[TilePlanes]) -> TilePlanes:
        """The bands, for a task that also takes these planes.

        Those wait for neighbouring tiles, or for a whole stage. Unless the wait is short and the
        bands are few, the bands are read a second time and not held meanwhile.
        """
        needs = [needed for some in planes for needed in some.needs]
        is_light = len(self.data) * self.data.dtype.itemsize <= _FEW_BYTES_A_PIXEL
        has_stages = len(stages_of(self.data, *needs)) > len(stages_of(self.data))
        if not planes or (is_light and not has_stages):
            return self.spectra

        def gate(_: int, row: int, column: int) -> List:
            edges = self._windows.edges
            tile = self.tiling[self.tile_at(edges[1][row], edges[2][column])]
            return List(*{TaskRef(k) for x in planes for k in x.task_for(tile).dependencies})

        name = f"again-{tokenize(self.token, [needed.name for needed in needs])}"
        return replace(self, data=read_again(self.data, name, gate, needs)).spectra

    def tile_at(self, y: Any, x: Any) -> Any:
        """The number of the tile that holds a pixel, or each of several."""
        return y // self.tiling.size * self.tiling.n_columns + x // self.tiling.size

    @property
    def _columns_a_batch(self) -> int:
        # Neighbours share a few dozen components at most, and a chunk should be read only once.
        panel = max(_SHARED_PLANES_A_ROW // len(self.bands), _NARROWEST_PANEL)
        return max(panel, -(-int(self.data.chunksize[2]) // self.tiling.size))

    @property
    def is_one_batch(self) -> bool:
        """Whether a job runs all of its tiles as one graph."""
        return self.tiling.n_columns <= self._columns_a_batch and len(self.tiling) <= batch_size()

    def blocks(self, name: str, planes: TilePlanes) -> Blocks:
        """A block for each tile, on a grid of (1, rows, columns)."""
        return Blocks(
            name,
            (1, *self.tiling.shape),
            lambda _, row, column: planes.task_for(self.tiling.at(row, column)),
            planes.needs,
            columns_a_batch=self._columns_a_batch,
        )

    def lazy(self, name: str, planes: TilePlanes, n_planes: int, dtype: Any) -> da.Array:
        """The planes of all tiles, as a Dask array of (plane, y, x)."""
        return self.blocks(name, planes).as_array(((n_planes,), *self.tiling.chunks), dtype)

    @cached_property
    def sample(self) -> SceneSample:
        """Some thousands of pixels from all over this raster and the `others`."""
        return draw_sample([self, *self.others])

    @cached_property
    def moments(self) -> Moments:
        """The mean and covariance of the spectra, from a bounded sample of the training rasters."""
        return spectral_moments([self, *self.others], self.sample.fences)


def _pick(y: Array, x: Array, *planes: Array) -> Array:
    return np.concatenate([some[:, y, x] for some in planes]).T


def gather(
    wanted: Sequence[tuple[Cube, Sequence[TilePlanes], Array, Array]], title: str
) -> list[Array]:
    """For each cube, its planes at some rows and columns, as (pixels, planes).

    Of each tile, only the rectangle that holds its share of those pixels is computed.
    """
    parts = []
    for number, (cube, _, y, x) in enumerate(wanted):
        tiles = cube.tile_at(y, x)
        order = np.argsort(tiles, kind="stable")
        distinct, firsts = np.unique(tiles[order], return_index=True)
        runs = zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False)
        parts += [(number, cube.tiling[tile], rows) for tile, rows in runs]

    def task(part: int) -> Task:
        number, tile, rows = parts[part]
        _, planes, y, x = wanted[number]
        y, x = y[rows], x[rows]
        if not any(some.needs_whole_tiles for some in planes):
            tile = Tile(tile.number, *((int(at.min()), int(at.max()) + 1) for at in (y, x)))
        tasks = (some.task_for(tile) for some in planes)
        return Task(None, _pick, y - tile.y[0], x - tile.x[0], *tasks)

    needs = [needed for _, planes, *_ in wanted for some in planes for needed in some.needs]
    found = compute_blocks(Blocks(f"gather-{uuid.uuid4().hex}", (len(parts),), task, needs), title)
    tables = [found[0][:0]] * len(wanted)
    for (number, _, rows), values in zip(parts, found, strict=True):
        if not len(tables[number]):
            tables[number] = np.empty((len(wanted[number][2]), values.shape[1]), values.dtype)
        tables[number][rows] = values
    return tables


def coords_of(raster: xr.DataArray) -> dict[Any, Any]:
    """The coordinates and CRS that a result on the same grid should have."""
    if raster.rio.crs:  # which may be only an attribute
        raster = raster.rio.write_crs(raster.rio.crs)
    return {name: x.variable for name, x in raster.coords.items() if "band" not in x.dims}

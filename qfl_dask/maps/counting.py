"""The pixels and the area of each class of a map: in all, by zone, or against a second map."""

import functools
import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import MAX_CLASSES, Elsewhere, InputError
from qfl_dask.io.rasters.regridding import regrid
from qfl_dask.io.rasters.reshaping import only_band
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.maps.class_maps import NO_DATA, ClassMap, not_a_map
from qfl_dask.maps.ground import PixelAreas

if TYPE_CHECKING:
    from qfl_dask.maps.zones import TileZones, Zones

NO_ZONE = -1

_FEW_CODES, _FEW_CLASSES = 1024, 32
_MANY_PIXELS, _SAMPLE_STEP = 1 << 16, 251


def _indexed(values: Array) -> tuple[Array, Array]:
    """Some codes, among them all of these values; and the index of each value in those."""
    low, high = int(values.min()), int(values.max())
    if high - low < _FEW_CODES:
        return np.arange(low, high + 1), np.subtract(values, low, dtype=np.intp, casting="unsafe")
    indices, codes = pd.factorize(values)
    return codes, indices


def _counts_of_few(values: Array) -> tuple[Array, Array] | None:
    """The distinct values and their counts; or None if a sample finds many.

    A few comparisons are quicker than `np.bincount`, which also holds the GIL.
    """
    if len(common := np.unique(values[::_SAMPLE_STEP])) > _FEW_CLASSES:
        return None
    counts = [np.count_nonzero(values == code) for code in common]
    rest = values[:0]
    if sum(counts) < len(values):
        rest = values[functools.reduce(operator.iand, (values != code for code in common))]
    rare, rare_counts = np.unique(rest, return_counts=True)
    return np.append(common, rare).astype(np.int64), np.append(counts, rare_counts)


def _runs(planes: Sequence[Array]) -> tuple[list[Array], Array]:
    """Each plane's value in each run of pixels over which none changes; and the runs' lengths."""
    is_edge = np.ones(len(planes[0]) + 1, bool)
    is_edge[1:-1] = functools.reduce(operator.ior, (x[1:] != x[:-1] for x in planes))
    edges = np.flatnonzero(is_edge)
    return [plane.take(edges[:-1]) for plane in planes], np.diff(edges)


def tally(planes: Sequence[Array], areas: Array | float, source: str) -> list[Array]:
    """For each combination of codes in one or two flat planes: each one's code, pixels and area.

    `areas` is that of each pixel, or of all alike.
    """
    lengths = None
    if isinstance(areas, float):
        is_plain = len(planes) == 1 and len(planes[0]) > _MANY_PIXELS
        if is_plain and (few := _counts_of_few(planes[0])):
            return [*few, few[1] * areas]
        planes, lengths = _runs(planes)
    codes, indices = zip(*map(_indexed, planes), strict=True)
    if max(shape := tuple(map(len, codes))) > MAX_CLASSES:
        raise not_a_map(source)
    cells = indices[0] if len(planes) == 1 else indices[0] * shape[1] + indices[1]
    if math.prod(shape) <= len(cells):
        used = np.arange(math.prod(shape))
    else:
        cells, used = pd.factorize(cells)
    counts = np.bincount(cells, lengths).astype(np.int64)
    sums = counts * areas if isinstance(areas, float) else np.bincount(cells, areas)
    found = np.flatnonzero(counts)
    each = zip(codes, np.unravel_index(used[found], shape), strict=True)
    return [*(some[at].astype(np.int64) for some, at in each), counts[found], sums[found]]


def _count_tile(
    tile: Tile, areas: PixelAreas, zones: "TileZones | None", source: str, *blocks: Array
) -> list[Array]:
    """Columns of the zone, each block's code, the pixels and the area."""
    weights = areas.within(tile.y, tile.x)
    if zones is None:
        planes = [block.ravel() for block in blocks]
        columns = tally(planes, areas.each or weights.ravel(), source)
        return [np.full(len(columns[0]), NO_ZONE), *columns]
    parts = []
    for zone, window, inside in zones.masks():
        planes = [block[window][inside] for block in blocks]
        columns = tally(planes, areas.each or weights[window][inside], source)
        parts.append([np.full(len(columns[0]), zone), *columns])
    return list(map(np.concatenate, zip(*parts, strict=True)))


def counts_by_tile(
    mapped: ClassMap, zones: "Zones | None" = None, other: ClassMap | None = None
) -> pd.DataFrame:
    """Rows of `tile`, `zone`, `code`, `pixels` and `area`, without the map's nodata.

    With `other`, a map on the same grid, there is also `other_code`, which may be its nodata.
    """
    maps = [mapped] if other is None else [mapped, other]
    placed = zones.on(mapped) if zones else None

    def task(tile: Tile) -> Task:
        near = placed.near(tile) if placed else None
        blocks = (each.read(tile) for each in maps)
        return Task(None, _count_tile, tile, mapped.areas, near, mapped.source, *blocks)

    name = f"areas-{tokenize(mapped.grid and mapped.grid.identity, zones and zones.token)}"
    blocks = mapped.blocks(name, task, [each.plane for each in maps[1:]])
    tiles = compute_blocks(blocks, "Measuring areas")
    names = ["zone", *["code", "other_code"][: len(maps)], "pixels", "area"]
    table = pd.DataFrame(
        dict(zip(names, map(np.concatenate, zip(*tiles, strict=True)), strict=True))
    )
    table["tile"] = np.repeat(np.arange(len(tiles)), [len(columns[0]) for columns in tiles])
    if table["code"].nunique() > MAX_CLASSES:
        raise not_a_map(mapped.source)
    return table[table["code"] != mapped.nodata]


def class_areas(mapped: ClassMap) -> pd.DataFrame:
    """The `pixels` and the `area` of each class, indexed by its code in ascending order."""
    return counts_by_tile(mapped).groupby("code")[["pixels", "area"]].sum()


def _widened(block: Array, nodata: int | None) -> Array:
    return np.where(block == nodata, np.int32(NO_DATA), block.astype(np.int32))[None]


def on_grid_of(mapped: ClassMap, other: ClassMap) -> ClassMap:
    """A map on another's grid, with the class that is nearest to each pixel's centre.

    Raises `Elsewhere` if they share no ground.
    """
    ours, theirs = mapped.grid, other.grid
    if theirs.matches(ours) if ours and theirs else mapped.shape == other.shape:
        return mapped
    if not (ours and theirs and bool(ours.crs) == bool(theirs.crs)):
        raise InputError(
            f"{mapped.source} and {other.source} are on different grids, and without a CRS on "
            "both they cannot be put on one."
        )
    meta = np.empty((0, 0, 0), np.int32)
    planes = mapped.plane.map_blocks(_widened, mapped.nodata, new_axis=0, meta=meta)
    moved = regrid(planes, ours, theirs, "nearest", NO_DATA, (mapped.source, other.source))
    return replace(mapped, plane=only_band(moved), nodata=NO_DATA, grid=theirs)


def _uncovered(block: Array, nodata: int | None, earlier: Array, theirs: int | None) -> Array:
    return np.where(earlier != theirs, np.int32(NO_DATA), _widened(block, nodata)[0])


def _outside(mapped: ClassMap, earlier: ClassMap) -> ClassMap:
    def task(tile: Tile) -> Task:
        blocks = mapped.read(tile), mapped.nodata, earlier.read(tile), earlier.nodata
        return Task(None, _uncovered, *blocks)

    blocks = mapped.blocks("uncovered", task, [earlier.plane])
    return replace(mapped, plane=blocks.as_array(mapped.tiling.chunks, np.int32), nodata=NO_DATA)


def without_overlaps(maps: Sequence[ClassMap]) -> list[ClassMap]:
    """The maps, each with nodata where an earlier one has data, so that ground counts once."""
    import shapely

    placed = [i for i, x in enumerate(maps) if x.grid and x.grid.crs]
    grids = [grid for x in maps if (grid := x.grid) and grid.crs]
    boxes = [shapely.box(*grid.bounds(grids[0].crs)) for grid in grids]
    result = list(maps)
    if len(boxes) > 1:
        for later, earlier in sorted(shapely.STRtree(boxes).query(boxes).T.tolist()):
            if earlier < later:
                if grids[earlier].has_corners_of(grids[later]):
                    raise InputError(
                        f"{maps[placed[earlier]].source} and {maps[placed[later]].source} cover "
                        "the same ground, so they are no tiles of one map. Take each on its own."
                    )
                with suppress(Elsewhere):  # they only touch
                    moved = on_grid_of(maps[placed[earlier]], maps[placed[later]])
                    result[placed[later]] = _outside(result[placed[later]], moved)
    return result

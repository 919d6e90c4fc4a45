"""Tiles that lie side by side, as one lazy raster."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from affine import Affine
from dask.base import tokenize
from dask.task_spec import List, Task

from qfl_dask.errors import InputError
from qfl_dask.features.validity import valid_pixels
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.rasters import spectra
from qfl_dask.io.rasters.array_files import DIMS
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.lazy_files import chunk_shape
from qfl_dask.io.rasters.opening import Raster, open_raster, open_stored
from qfl_dask.io.rasters.raster_lists import RasterList, open_rasters
from qfl_dask.io.rasters.reshaping import take_bands
from qfl_dask.io.rasters.series import require_one_date, series_of
from qfl_dask.io.rasters.stacking import require_pixels_within_limit
from qfl_dask.io.rasters.values import as_floats, can_hold, nodata_of
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.tiling import Span, Tile, Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.locations import as_paths

_TOLERANCE = 0.05  # pixels
_SPARSEST, _MANY_PIXELS = 0.01, 1 << 26  # a large mosaic must be fuller than this


class _Place(NamedTuple):
    """The rows and the columns of a tile in the mosaic."""

    y: Span
    x: Span


def _grid_of(tile: xr.DataArray) -> Grid:
    if (grid := Grid.of(tile)) is None:
        raise InputError(f"{tile.encoding['source']} has no georeference to place it in a mosaic.")
    return grid


def _corner(tile: xr.DataArray, first: xr.DataArray) -> Array:
    """The column and the row at which a tile starts, counted from the first tile's."""
    grid, reference = _grid_of(tile), _grid_of(first)
    corners = np.array([~reference.transform @ at for at in grid.corners])
    sides = np.array([(0, 0), (grid.width, 0), (grid.width, grid.height)])
    if grid.crs != reference.crs:
        cause = f"is in {grid.crs or 'no CRS'}, not {reference.crs or 'no CRS'}"
    elif np.abs(corners - corners[0] - sides).max() > _TOLERANCE:
        cause = "has pixels of another size or direction"
    elif np.abs(corners[0] - corners[0].round()).max() > _TOLERANCE:
        cause = "is shifted by a part of a pixel"
    else:
        return np.asarray(corners[0].round().astype(int))
    raise InputError(
        f"{tile.encoding['source']} is not on the grid of {first.encoding['source']}: it {cause}. "
        "Warp the tiles to one grid, or map each on its own, without `mosaic`."
    )


def _layout(tiles: Sequence[xr.DataArray], name: str) -> tuple[Grid, list[_Place]]:
    starts = np.array([_corner(tile, tiles[0]) for tile in tiles])
    origin, first = starts.min(axis=0), _grid_of(tiles[0])
    starts -= origin
    stops = starts + [tile.shape[:0:-1] for tile in tiles]
    width, height = stops.max(axis=0).tolist()
    n_pixels = np.prod(stops - starts, axis=1).sum()
    if height * width > max(_MANY_PIXELS, n_pixels / _SPARSEST):
        raise InputError(
            f"The tiles lie far apart: they fill under {_SPARSEST:.0%} of {height:,}×{width:,} "
            "pixels. Map each on its own, without `mosaic`."
        )
    require_pixels_within_limit(name, height, width)
    grid = Grid(first.crs, first.transform @ Affine.translation(*origin.tolist()), height, width)
    each = zip(starts.tolist(), stops.tolist(), strict=True)
    return grid, [_Place((top, bottom), (left, right)) for (left, top), (right, bottom) in each]


def _has_gaps(places: Sequence[_Place]) -> bool:
    rows, columns = (np.unique(spans) for spans in zip(*places, strict=True))
    is_covered = np.zeros((len(rows) - 1, len(columns) - 1), bool)
    for y, x in places:
        is_covered[slice(*rows.searchsorted(y)), slice(*columns.searchsorted(x))] = True
    return not is_covered.all()


def _with_bands_of(first: xr.DataArray, tile: xr.DataArray) -> Any:
    """A tile's (band, y, x) with the first tile's bands, in their order."""
    source, owner = tile.encoding["source"], f"{first.encoding['source']} has"
    if tile.attrs.get(spectra.RAW_SENTINEL) != first.attrs.get(spectra.RAW_SENTINEL):
        raise InputError(f"{source} is not scaled as {first.encoding['source']} is.")
    bands = BandLayout.of(first).indices_in(BandLayout.of(tile), range(len(first)), source, owner)
    is_same = np.array_equal(bands, np.arange(len(tile)))
    return tile.data if is_same else take_bands(tile.data, bands.tolist())


def _paste(shape: tuple[int, ...], fill: Any, corners: list[Any], parts: list[Array]) -> Array:
    """A block from parts of tiles. A pixel is that of the first part that has data in all bands."""
    if len(parts) == 1 and parts[0].shape == shape:
        return parts[0]
    block, is_free = np.full(shape, fill[0], fill[0].dtype), np.ones(shape[1:], bool)
    is_empty = is_free.copy()
    for (top, left), part in zip(corners, parts, strict=True):
        window = slice(top, top + part.shape[1]), slice(left, left + part.shape[2])
        is_valid = valid_pixels(part, fill[1])
        np.copyto(block[:, *window], part, where=is_empty[window] | (is_free[window] & is_valid))
        is_free[window] &= ~is_valid
        is_empty[window] = False
    return block


def _joined(planes: list[Any], places: list[_Place], grid: Grid, nodata: Any, name: str) -> Any:
    n_bands, dtype = len(planes[0]), planes[0].dtype
    side = chunk_shape(name, (n_bands, 1 << 12, 1 << 12), (1, 1, 1), dtype.itemsize)[1]
    tiling, windows = Tiling(grid.height, grid.width, side), list(map(Windows, planes))
    fill = dtype.type(0 if nodata is None else nodata), nodata
    reached = defaultdict(list)
    for number, place in enumerate(places):
        rows, columns = (range(start // side, (stop - 1) // side + 1) for start, stop in place)
        for index in itertools.product(rows, columns):
            reached[index].append(number)

    def part(number: int, block: Tile) -> tuple[Any, Task]:
        pairs = list(zip(block[1:], places[number], strict=True))
        spans = [(ours[0] - theirs[0], ours[1] - theirs[0]) for ours, theirs in pairs]
        corner = [max(-start, 0) for start, _ in spans]
        return corner, windows[number].task((0, n_bands), *spans)

    def task(_: int, row: int, column: int) -> Task:
        block = tiling.at(row, column)
        parts = [part(number, block) for number in reached.get((row, column), ())]
        shape = n_bands, block.y[1] - block.y[0], block.x[1] - block.x[0]
        return Task(None, _paste, shape, fill, [x for x, _ in parts], List(*(x for _, x in parts)))

    token = tokenize([plane.name for plane in planes], places, str(nodata))
    blocks = Blocks(f"mosaic-{token}", (1, *tiling.shape), task, planes)
    return blocks.as_array(((n_bands,), *tiling.chunks), dtype)


@guards_inputs()
def open_mosaic(tiles: "Raster | Sequence[Raster] | RasterList") -> xr.DataArray:
    """Open tiles of one grid as one lazy (band, y, x) raster, which maps without seams.

    `tiles` is files, a glob, a folder or a manifest; arrays; or what `open_rasters` gives. Ground
    between tiles is nodata. Where they overlap, a pixel is from the first that has data there.
    """
    listed: Any = tiles
    if not isinstance(listed, RasterList) and (paths := as_paths(listed)):
        listed = open_rasters(paths)
    bounds = None
    if isinstance(listed, RasterList):  # bounds may miss some of the tiles
        bounds = listed.reading.get("bounds")
        listed = replace(listed, reading={**listed.reading, "bounds": None})
    if not isinstance(listed, list | tuple | RasterList):
        listed = [listed]
    if not (cubes := list(map(open_stored, listed))):
        raise InputError("Name at least one raster.")
    if len(cubes) == 1 and series_of(cubes[0]):  # whose scenes are joined already
        return open_raster(cubes[0], bounds=bounds)
    for cube in cubes:
        require_one_date(cube, "a mosaic of several")
    name = cubes[0].encoding["source"] + (" and the other tiles" if len(cubes) > 1 else "")
    grid, places = _layout(cubes, name)
    kinds = {(cube.dtype, str(nodata_of(cube))) for cube in cubes}
    if len(kinds) > 1 or (_has_gaps(places) and not can_hold(cubes[0].dtype, nodata_of(cubes[0]))):
        cubes = list(map(as_floats, cubes))
    first, dtype = cubes[0], np.result_type(*(cube.dtype for cube in cubes))
    planes = [_with_bands_of(first, cube).astype(dtype) for cube in cubes]
    nodata = nodata_of(first) if can_hold(dtype, nodata_of(first)) else None
    coords = {key: x.variable for key, x in first.coords.items() if x.dims == ("band",)}
    if flags := [x.good.values for x in cubes if "good" in x.coords and len(x) == len(first)]:
        coords["good"] = xr.Variable("band", np.all(flags, axis=0))
    data = _joined(planes, places, grid, nodata, name)
    mosaic = grid.attach(xr.DataArray(data, coords, DIMS, attrs=first.attrs))
    mosaic.encoding = first.encoding | mosaic.encoding | {"source": name}
    return open_raster(mosaic, bounds=bounds)

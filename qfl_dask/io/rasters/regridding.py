"""Bringing a raster onto another grid, tile by tile."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task
from rasterio.enums import Resampling
from rasterio.warp import reproject

from qfl_dask.errors import Elsewhere
from qfl_dask.io.band_layouts import band_coords
from qfl_dask.io.gdal import environment
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.values import nodata_of, with_room_for_nodata
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.tiling import TILE_SIZE, Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array

_ANY_CRS = "EPSG:3857"  # for two grids that have none


def warp(
    block: Array,
    source: Grid,
    target: Grid,
    method: Resampling,
    fill: Any,
    under: Array | None = None,
) -> Array:
    """(band, y, x) in memory, on the target grid. Where it has no data, it is `under` or `fill`."""
    # odc-geo warps a band at a time, which takes up to ten times as long for fifty bands.
    shape = len(block), target.height, target.width
    result = np.full(shape, fill, block.dtype) if under is None else under
    with environment():
        reproject(
            block,
            result,
            src_transform=source.transform,
            dst_transform=target.transform,
            src_crs=source.crs or target.crs or _ANY_CRS,
            dst_crs=target.crs or source.crs or _ANY_CRS,
            src_nodata=fill,
            dst_nodata=fill,
            resampling=method,
            init_dest_nodata=under is None,
            UNIFIED_SRC_NODATA="NO",
        )
    return result


def _warp_parts(
    target: Grid, method: Resampling, fill: Any, sources: list[Grid], *blocks: Array
) -> Array | None:
    """Warp each part that a tile needs. It may need both ends of a global raster."""
    result = None
    for block, source in zip(blocks, sources, strict=True):
        result = warp(block, source, target, method, fill, result)
    return result


def _blank(shape: tuple[int, ...], fill: Any) -> Array:
    """A block of the fill value. For labels and masks it takes no memory, and is skipped."""
    return np.full(shape, fill) if fill.dtype.kind == "f" else np.broadcast_to(fill, shape)


def _warp_task(
    windows: Windows, source: Grid, target: Grid, tiling: Tiling, method: Resampling, fill: Any,
    _: int, row: int, column: int,
) -> Task:  # fmt: skip
    tile, n_bands = tiling.at(row, column), windows.edges[0][-1]
    part = target.window(tile.y, tile.x)
    if not (overlaps := source.overlaps(part.bounds(source.crs), margin=2)):
        return Task(None, _blank, (n_bands, part.height, part.width), fill)
    blocks = [windows.task((0, n_bands), *overlap.spans) for overlap in overlaps]
    return Task(None, _warp_parts, part, method, fill.item(), [x.grid for x in overlaps], *blocks)


def _pixels_beneath(source: Grid, target: Grid) -> float:
    """About how many of the source's pixels lie in one of the target's."""
    left, bottom, right, top = target.bounds(source.crs)
    return float((right - left) * (top - bottom) / abs(source.transform.determinant) / target.size)


def is_finer(source: Grid, target: Grid) -> bool:
    """Whether the source has clearly more pixels than the target on the same ground."""
    return _pixels_beneath(source, target) > 1.5


def regrid(
    planes: da.Array, source: Grid, target: Grid, shrinking: str, fill: Any, names: tuple[str, str]
) -> da.Array:
    """(band, y, x) on the target. Finer pixels are pooled by `shrinking`, and others repeated."""
    if target.matches(source):
        return planes
    if not source.overlaps(target.bounds(source.crs)):
        raise Elsewhere(f"{names[0]} covers {source}, but {names[1]} covers {target}.")
    method = Resampling[shrinking if is_finer(source, target) else "nearest"]
    side = TILE_SIZE * (4 if _pixels_beneath(source, target) * len(planes) <= 4 else 1)
    tiling, fill = Tiling(target.height, target.width, side), planes.dtype.type(fill)
    task = partial(_warp_task, Windows(planes), source, target, tiling, method, fill)
    name = f"regrid-{tokenize(planes.name, source.identity, target.identity, method.name)}"
    blocks = Blocks(name, (1, *tiling.shape), task, [planes])
    return blocks.as_array(((len(planes),), *tiling.chunks), planes.dtype)


def regridded(cube: xr.DataArray, source: Grid, target: Grid, target_name: str) -> xr.DataArray:
    """A cube on another grid: finer pixels are averaged, and coarser ones repeated."""
    cube = with_room_for_nodata(cube)
    names = cube.encoding["source"], target_name
    data = regrid(cube.data, source, target, "average", nodata_of(cube), names)
    moved = target.attach(xr.DataArray(data, band_coords(cube), cube.dims, cube.name, cube.attrs))
    moved.encoding = cube.encoding | moved.encoding
    return moved

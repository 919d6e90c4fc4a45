"""Input arrays in the form that a job reads best."""

from collections.abc import Sequence

import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import Task

from qfl_dask.jobs.blocks import Stage
from qfl_dask.jobs.runner import persist_array
from qfl_dask.jobs.tiling import TILE_SIZE
from qfl_dask.jobs.windows import Windows

_ROW_OF_TILES_BYTES, _SMALL_BYTES = 32 << 20, 64 << 20


def in_memory_if_small(arrays: Sequence[xr.DataArray]) -> list[xr.DataArray]:
    """Read lazy arrays now if they are small, so that no later step reads them again."""
    if sum(array.nbytes for array in arrays) > _SMALL_BYTES:
        return list(arrays)
    return [array.copy(deep=False, data=persist_array(array.data, "Reading")) for array in arrays]


def in_tiles(planes: da.Array) -> da.Array:
    """Rechunk a (band, y, x) array that comes in wide strips, by a stage that cuts them up.

    A tile would otherwise need its 256 rows of the whole raster in memory.
    """
    n_bands, row_bytes = len(planes), len(planes) * max(planes.chunks[2]) * planes.dtype.itemsize
    if max(planes.chunks[2]) <= 4 * TILE_SIZE or TILE_SIZE * row_bytes <= _ROW_OF_TILES_BYTES:
        return planes
    width = TILE_SIZE * int(np.clip(_ROW_OF_TILES_BYTES // 4 // (TILE_SIZE**2 * n_bands), 1, 4))
    chunks = da.core.normalize_chunks((-1, planes.chunks[1], width), planes.shape)
    windows = Windows(planes)

    def task(_: int, row: int, column: int) -> Task:
        rows = windows.edges[1][row], windows.edges[1][row + 1]
        return windows.task((0, n_bands), rows, (column * width, (column + 1) * width))

    name, shape = f"tiles-{planes.name}", tuple(map(len, chunks))
    stage = Stage(name, shape, task, [planes], title="Cutting strips into tiles")
    return stage.as_array(chunks, planes.dtype)

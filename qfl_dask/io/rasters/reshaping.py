"""Cutting, joining and rechunking Dask arrays at a cost that does not grow with their size.

Dask's own indexing, `concatenate` and `rechunk` make a task for every chunk at once.
"""

import itertools
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.tiling import Span
from qfl_dask.jobs.windows import Windows, block_edges


def grown(spans: Sequence[Span], margin: int, shape: Sequence[int]) -> list[Span]:
    """A window with a margin around it, as far as an array of this shape reaches."""
    each = zip(spans, shape, strict=True)
    return [(max(start - margin, 0), min(stop + margin, length)) for (start, stop), length in each]


def within(spans: Sequence[Span], outer: Sequence[Span]) -> list[Span]:
    """Where a window lies in a larger one."""
    each = zip(spans, outer, strict=True)
    return [(start - first, stop - first) for (start, stop), (first, _) in each]


def _window_task(windows: Windows, edges: list[list[int]], *index: int) -> Task:
    return windows.task(*((along[i], along[i + 1]) for along, i in zip(edges, index, strict=True)))


def _cut_at(array: da.Array, edges: list[list[int]]) -> da.Array:
    """The part of an array whose chunks start and stop at these indices along each axis."""
    if edges == (windows := Windows(array)).edges:
        return array
    chunks = [np.diff(along).tolist() for along in edges]
    name, task = f"cut-{tokenize(array.name, edges)}", partial(_window_task, windows, edges)
    return Blocks(name, tuple(map(len, chunks)), task, [array]).as_array(chunks, array.dtype)


def crop(array: da.Array, *spans: Span) -> da.Array:
    """The part of an array within one (start, stop) for each axis."""
    edges = [
        [start, *(edge for edge in block_edges(sizes) if start < edge < stop), stop]
        for sizes, (start, stop) in zip(array.chunks, spans, strict=True)
    ]
    return _cut_at(array, edges)


def chunked_like(planes: da.Array, other: da.Array) -> da.Array:
    """(band, y, x) with the other array's chunks along y and x."""
    return _cut_at(planes, list(map(block_edges, (planes.chunks[0], *other.chunks[1:]))))


def rechunk(array: da.Array, sizes: Sequence[Any]) -> da.Array:
    """The same array in chunks of these sizes, where −1 is a whole axis."""
    return _cut_at(array, list(map(block_edges, da.core.normalize_chunks(sizes, array.shape))))


def _pick_task(picks: list[tuple[str, int, Any]], row: int, *index: int) -> Any:
    name, chunk, bands = picks[row]
    block = TaskRef((name, chunk, *index))
    return block if bands is None else Task(None, operator.getitem, block, bands)


def concatenate(cubes: Sequence[da.Array]) -> da.Array:
    """(band, y, x) arrays of one height and width, end to end, chunked as the first one is."""
    dtype = np.result_type(*(cube.dtype for cube in cubes))
    cubes = [chunked_like(cube.astype(dtype), cubes[0]) for cube in cubes]
    picks = [(cube.name, chunk, None) for cube in cubes for chunk in range(cube.numblocks[0])]
    chunks = [size for cube in cubes for size in cube.chunks[0]], *cubes[0].chunks[1:]
    name, task = f"stack-{tokenize(picks)}", partial(_pick_task, picks)
    return Blocks(name, tuple(map(len, chunks)), task, cubes).as_array(chunks, dtype)


def take_bands(cube: da.Array, bands: Sequence[int]) -> da.Array:
    """`cube[bands]`. Consecutive ones from the same chunk stay in one chunk."""
    edges = np.array(block_edges(cube.chunks[0]))
    runs = itertools.groupby(bands, lambda band: int(edges.searchsorted(band, "right")) - 1)
    picks = [(cube.name, chunk, np.array(list(run)) - edges[chunk]) for chunk, run in runs]
    chunks = [len(pick[2]) for pick in picks], *cube.chunks[1:]
    name, task = f"bands-{tokenize(cube.name, list(bands))}", partial(_pick_task, picks)
    return Blocks(name, tuple(map(len, chunks)), task, [cube]).as_array(chunks, cube.dtype)


def only_band(cube: da.Array) -> da.Array:
    """The (y, x) plane of a cube that has one band."""
    name, task = f"plane-{tokenize(cube.name)}", partial(_pick_task, [(cube.name, 0, 0)], 0)
    return Blocks(name, cube.numblocks[1:], task, [cube]).as_array(cube.chunks[1:], cube.dtype)


def without_pixels(array: xr.DataArray) -> xr.DataArray:
    """A stand-in that takes no memory. Reshaping it gives the coordinates for a lazy result."""
    return array.copy(deep=False, data=np.broadcast_to(np.zeros((), array.dtype), array.shape))


def with_band_axis(array: xr.DataArray) -> xr.DataArray:
    """A plane as a cube of one band. A cube stays as it is."""
    if "band" in array.dims:
        return array
    if not isinstance(plane := array.data, da.Array):
        return array.expand_dims("band")
    meta = np.empty((0, 0, 0), array.dtype)
    data = plane.map_blocks(np.expand_dims, 0, new_axis=0, meta=meta)
    return without_pixels(array).expand_dims("band").copy(deep=False, data=data)

"""Graphs that pass over their input more than once.

What one pass leaves for the next is marked with `keep`. A plain `compute` holds it in memory; a
writer moves it to scratch storage, where an interrupted job finds it again.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr
from dask._task_spec import convert_legacy_graph
from dask.base import tokenize
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, Task, TaskRef

from qfl_dask.jobs.collections import persist
from qfl_dask.jobs.graphs import array_from_layer, array_of, block_refs
from qfl_dask.jobs.tiling import TILE_SIZE

Graph: TypeAlias = dict[Any, Any]

_KEPT = "kept-"
_ROW_OF_TILES_BYTES, _SMALL_BYTES = 32 << 20, 64 << 20


class Pass(NamedTuple):
    depth: int  # greater than that of any pass it needs
    n_blocks: int
    title: str
    name: str
    is_boxed: bool


def _kept(of: Pass, number: int, block: Any) -> Any:
    return block


def keep(array: da.Array, title: str) -> da.Array:
    """Mark an array of numbers, or of boxes that each hold a list of such arrays."""
    depth = sum(name.startswith(_KEPT) for name in array.dask.layers)
    of = Pass(depth, array.npartitions, title, array.name, array.dtype == object)
    tasks = [Task(None, _kept, of, *block) for block in enumerate(block_refs(array))]
    return array_of(f"{_KEPT}{tokenize(array.name)}", tasks, array.chunks, array.dtype, [array])


def in_memory_if_small(arrays: Sequence[xr.DataArray]) -> list[xr.DataArray]:
    """So that several passes read them once."""
    if sum(array.nbytes for array in arrays) > _SMALL_BYTES:
        return list(arrays)
    return [array.copy(deep=False, data=persist(array.data, "Reading")) for array in arrays]


def tasks_of(*arrays: da.Array) -> Graph:
    """Only what the arrays need."""
    keys = set(flatten([array.__dask_keys__() for array in arrays]))
    return dict(convert_legacy_graph(HighLevelGraph.merge(*(x.dask for x in arrays)).cull(keys)))


def _barrier(*earlier: Any) -> None:
    return None


def _once_past(barrier: None, value: Any) -> Any:
    return value


def after(array: da.Array, earlier: Sequence[da.Array]) -> da.Array:
    """The same array, made afresh once the others are done, so that no pass holds all of it."""
    token, graph = tokenize(array.name, [other.name for other in earlier]), tasks_of(array)
    barrier = Task(f"barrier-{token}", _barrier, *(r for x in earlier for r in block_refs(x)))

    def renamed(key: Any) -> Any:
        return (renamed(key[0]), *key[1:]) if isinstance(key, tuple) else f"{key}-{token}"

    keys = {key: renamed(key) for key, node in graph.items() if not isinstance(node, DataNode)}
    layer: Graph = {barrier.key: barrier}
    for old, new in keys.items():
        node = graph[old]
        if not any(key in keys for key in node.dependencies):
            layer[new] = Task(new, _once_past, barrier.ref(), node)
        elif isinstance(node, Alias):
            layer[new] = Alias(new, keys[node.target])
        else:
            layer[new] = node.substitute(keys, key=new)
    for block in block_refs(array):
        if (new := renamed(block.key)) not in layer:  # it is in memory already
            layer[new] = Task(new, _once_past, barrier.ref(), block)
    return array_from_layer(
        renamed(array.name), layer, array.chunks, array.dtype, [array, *earlier]
    )


def take_passes(graph: Graph) -> dict[Pass, dict[Any, tuple[int, TaskRef]]]:
    """The passes in order, each with the number and the source of the block at each of its keys.

    They will run one by one, so this also lifts the graph's barriers.
    """
    passes: dict[Pass, dict[Any, tuple[int, TaskRef]]] = defaultdict(dict)
    for key, node in graph.items():
        if isinstance(node, Task) and node.func is _kept:
            passes[node.args[0]][key] = node.args[1:]
        elif isinstance(node, Task) and node.func is _once_past:
            graph[key] = Task(key, _once_past, None, node.args[1])
    return dict(sorted(passes.items()))


def in_tiles(planes: da.Array) -> da.Array:
    """Cut up (band, y, x) that comes in wide strips, so that a tile does not need whole rows."""
    row_bytes = len(planes) * max(planes.chunks[2]) * planes.dtype.itemsize
    if max(planes.chunks[2]) <= 4 * TILE_SIZE or TILE_SIZE * row_bytes <= _ROW_OF_TILES_BYTES:
        return planes
    width = TILE_SIZE * int(np.clip(_ROW_OF_TILES_BYTES // 4 // (TILE_SIZE**2 * len(planes)), 1, 4))
    return keep(planes.rechunk({2: width}, method="tasks"), "Cutting strips into tiles")

"""Dask arrays from hand-made tasks."""

import itertools
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from qfl_dask.jobs.workers import require_version
from qfl_dask.kernels import Array
from qfl_dask.version import __version__


def array_from_layer(
    name: str, layer: dict[Any, Any], chunks: Any, dtype: Any, needs: Sequence[Any]
) -> da.Array:
    """The layer has a task for each block, and may refer to the collections in `needs`."""
    graph = HighLevelGraph.from_collections(name, layer, needs)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def block_refs(array: da.Array) -> list[TaskRef]:
    """In C order."""
    return [TaskRef((array.name, *index)) for index in np.ndindex(array.numblocks)]


def array_of(
    name: str,
    tasks: Sequence[Task],
    chunks: Any,
    dtype: Any,
    needs: Sequence[Any],
    helpers: Any = (),
) -> da.Array:
    """The array whose blocks, in C order, these tasks make, with any keyed tasks that they use."""
    keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
    layer = {key: Task(key, task.func, *task.args) for key, task in zip(keys, tasks, strict=True)}
    return array_from_layer(name, layer | dict(helpers), chunks, dtype, needs)


def boxed(value: object) -> Array:
    """Any Python object as a block of one element."""
    block = np.empty(1, object)
    block[0] = value
    return block


def unboxed(box: Array) -> Any:
    return box[0]


def _opened(box: Array, clients_version: str) -> Any:
    require_version(clients_version)
    return unboxed(box)


def constant(name: str, value: object) -> tuple[Task, da.Array]:
    """A value that is in a graph once: an argument for tasks, and the array that they then need."""
    node = DataNode((name, 0), boxed(value))
    array = array_from_layer(name, {node.key: node}, ((1,),), object, [])
    return Task(None, _opened, node.ref(), __version__), array


def array_of_boxes(name: str, tasks: Sequence[Task], needs: Sequence[Any]) -> da.Array:
    """An array with an element for the result of each task, whatever that is."""
    boxes = [Task(None, boxed, task) for task in tasks]
    return array_of(name, boxes, ((1,) * len(tasks),), object, needs)

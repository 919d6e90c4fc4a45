"""Dask arrays from hand-made tasks."""

import itertools
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task

from qfl_dask.kernels import Array


def array_from_layer(
    name: str, layer: dict[Any, Any], chunks: Any, dtype: Any, needs: Sequence[Any]
) -> da.Array:
    """The layer has a task for each block, and may refer to the collections in `needs`."""
    graph = HighLevelGraph.from_collections(name, layer, needs)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def array_of(
    name: str, tasks: Sequence[Task], chunks: Any, dtype: Any, needs: Sequence[Any]
) -> da.Array:
    """The array whose blocks, in C order, these tasks make."""
    keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
    layer = {key: Task(key, task.func, *task.args) for key, task in zip(keys, tasks, strict=True)}
    return array_from_layer(name, layer, chunks, dtype, needs)


def _boxed(value: object) -> Array:
    """Any Python object as a block of one element."""
    block = np.empty(1, object)
    block[0] = value
    return block


def array_of_boxes(name: str, tasks: Sequence[Task], needs: Sequence[Any]) -> da.Array:
    """An array with an element for the result of each task, whatever that is."""
    boxes = [Task(None, _boxed, task) for task in tasks]
    return array_of(name, boxes, ((1,) * len(tasks),), object, needs)

"""The graph for a few blocks of a computation, at a cost that does not grow with the whole."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import dask.array as da
import dask.core
from dask.blockwise import Blockwise
from dask.task_spec import Alias, Task, TaskRef

from qfl_dask.jobs.blocks import Blocks, BlocksLayer, Needs, graph_of

Graph: TypeAlias = dict[Any, Any]


def _name_of(key: Any) -> Any:
    return key[0] if isinstance(key, tuple) and key else key


class TaskSource:
    """Finds tasks by key. Dask's own culling visits every key of every layer, each time."""

    def __init__(self, needs: Needs) -> None:
        self.reads_scratch = False
        self.layers: dict[Any, list[Mapping[Any, Any]]] = defaultdict(list)
        for layer in graph_of(needs).layers.values():
            if isinstance(layer, BlocksLayer):
                self.replace(layer.blocks)
            elif isinstance(layer, Blockwise):
                self.layers[layer.output] = [layer]
            else:
                for name in set(map(_name_of, layer)):
                    self.layers[name].append(layer)

    def replace(self, blocks: Blocks) -> None:
        """From now on, make the blocks of this name with these tasks."""
        self.layers[blocks.name] = [BlocksLayer(blocks)]

    def __contains__(self, key: Any) -> bool:
        layers = self.layers.get(_name_of(key), ())
        return any(isinstance(key, tuple) if isinstance(x, Blockwise) else key in x for x in layers)

    def _tasks(self, name: Any, keys: set[Any]) -> Graph:
        found: Graph = {}
        for layer in self.layers.get(name, ()):
            if isinstance(layer, Blockwise):
                return dict(layer.cull(keys, ())[0])
            found |= {key: layer[key] for key in keys if key in layer}
        return found

    def inputs_of(self, tasks: Iterable[Any]) -> set[Any]:
        return set(dask.core.keys_in_tasks(self, list(tasks)))  # type: ignore[arg-type]

    def graph_for(self, keys: Iterable[Any], without: Collection[Any] = ()) -> Graph:
        """The tasks of these keys, and all that those need short of the keys in `without`."""
        graph: Graph = {}
        while wanted := [key for key in keys if key not in graph and key not in without]:
            by_name, found = defaultdict(set), Graph()
            for key in wanted:
                by_name[_name_of(key)].add(key)
            for name, some in by_name.items():
                found |= self._tasks(name, some)
            graph |= found
            keys = self.inputs_of(found.values())
        return graph

    def common_to(self, first: Any, last: Any) -> set[Any]:
        """What two distant blocks both need, such as a model or the mean of a whole array."""
        return self.graph_for([first]).keys() & self.graph_for([last]).keys()

    def with_suffix(self, graph: Graph, suffix: str, kept: Collection[Any]) -> Graph:
        """Copy a graph, with a suffix on the name of each task that is not among the `kept`."""
        new: dict[Any, Any] = {
            key: (f"{key[0]}-{suffix}", *key[1:]) if isinstance(key, tuple) else f"{key}-{suffix}"
            for key, node in graph.items()
            if dask.core.istask(node) and key not in kept
        }
        renamed = {}
        for key, node in graph.items():
            name: Any = new.get(key, key)
            inputs = {old: new[old] for old in self.inputs_of([node]) if old in new}
            if isinstance(node, Alias):
                node = Alias(name, new.get(node.target, node.target))
            elif isinstance(node, Task):
                node = node.substitute(inputs, key=name)
            else:  # data, or one of the tuples that some of Dask's operations still make
                for old in inputs:
                    node = dask.core.subs(node, old, new[old])
            renamed[name] = node
        return renamed


def _evaluate(graph: Graph, key: Any, inputs: list[Any], gate: Any, *values: Any) -> Any:
    return dask.core.get(graph, [key], cache=dict(zip(inputs, values, strict=True)))[0]


def read_again(array: da.Array, name: str, gate_for: Any, needs: Needs) -> da.Array:
    """Copy an array so that each chunk is read afresh, once `gate_for(*index)` has its result.

    A chunk that two steps share would otherwise wait in memory from the first to the second.
    """
    source = TaskSource([array])
    ends = (array.name, *[0] * array.ndim), (array.name, *(n - 1 for n in array.numblocks))
    common = source.common_to(*ends)

    def task(*index: int) -> Any:
        found = source.graph_for([key := (array.name, *index)], common)
        steps = {k: x for k, x in found.items() if dask.core.istask(x)}
        if key not in steps:  # it is in memory already
            return TaskRef(key)
        inputs = list(source.inputs_of(steps.values()) - steps.keys())
        read = partial(_evaluate, steps, key, inputs)
        return Task(None, read, gate_for(*index), *map(TaskRef, inputs))

    return Blocks(name, array.numblocks, task, [array, *needs]).as_array(array.chunks, array.dtype)

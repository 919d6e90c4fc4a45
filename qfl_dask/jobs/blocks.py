"""Grids of results whose tasks are made only when a graph asks for them."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from qfl_dask.jobs.closures import Pickled
from qfl_dask.jobs.workers import require_version
from qfl_dask.version import __version__

Index: TypeAlias = tuple[int, ...]  # of a block in its grid
Needs: TypeAlias = Sequence["Blocks | da.Array"]

_stage_numbers = itertools.count()


def graph_of(needs: Needs) -> HighLevelGraph:
    """The layers of these blocks and arrays, and of all that they need."""
    return HighLevelGraph.merge(*(needed.dask for needed in needs))


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True, eq=False)
class Blocks:
    """A grid of results of any type. Nothing here grows with the number of blocks.

    Attributes
    ----------
    name : changes whenever the results would, since Dask and resumed jobs know them by it.
    shape : the number of blocks along each axis.
    task_for : is given a block's index along each axis, and returns the task that makes it.
    needs : the blocks and Dask arrays that those tasks refer to.
    columns_a_batch : for blocks that share halos. A job then works down panels of this many
        columns, so that what neighbours share is not kept for a whole row of the raster.
    """

    name: str
    shape: tuple[int, ...]
    task_for: Callable[..., Any]
    needs: Needs = ()
    columns_a_batch: int | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"task_for": Pickled(self.task_for, (Blocks, da.Array, np.ndarray))}

    def indices(self) -> Iterator[Index]:
        return itertools.product(*map(range, self.shape))

    def ref(self, *index: int) -> Any:
        """The block at this index, as an argument for a task."""
        return TaskRef((self.name, *index))

    def node(self, index: Index) -> GraphNode:
        key, made = (self.name, *index), self.task_for(*index)
        if type(made) is Task:
            return Task(key, made.func, *made.args, **made.kwargs)
        if isinstance(made, TaskRef | GraphNode):
            return Task(key, _same, made)
        return DataNode(key, made)

    @cached_property
    def dask(self) -> HighLevelGraph:
        earlier = graph_of(self.needs)
        return HighLevelGraph(
            {**earlier.layers, self.name: BlocksLayer(self)},
            {**earlier.dependencies, self.name: set().union(*map(_top_layers, self.needs))},
        )

    def as_array(self, chunks: Sequence[Sequence[int]], dtype: Any) -> da.Array:
        """The lazy array of these blocks, which must be NumPy arrays of the sizes in `chunks`."""
        meta = np.empty((0,) * len(chunks), dtype)
        return da.Array(self.dask, self.name, tuple(map(tuple, chunks)), meta=meta)


def _top_layers(needed: Blocks | da.Array) -> Collection[str]:
    return [needed.name] if isinstance(needed, Blocks) else needed.__dask_layers__()


def blocks_of(array: da.Array) -> Blocks:
    """The chunks of a Dask array, for a job to compute."""
    return Blocks(
        f"blocks-{array.name}", array.numblocks, lambda *at: TaskRef((array.name, *at)), [array]
    )


class BlockStore(Protocol):
    """Where a stage keeps its blocks. Each appears whole or not at all, so a retry is harmless."""

    def finished(self) -> Collection[Index]:
        """The blocks that are there. This is the only record of a job's progress."""

    def write(self, index: Index, block: Any) -> None: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage(Blocks):
    """Blocks that a job finishes and stores before it starts on any block that needs them.

    Attributes
    ----------
    title : for the progress bar.
    store : where they go. By default that is the job's scratch space, from which later stages
        read them; each block must then be an array, or a dictionary of arrays.
    """

    title: str
    store: BlockStore | None = None
    number: int = field(default_factory=_stage_numbers.__next__, init=False)


def _if_same_version(value: Any, clients_version: str) -> Any:
    require_version(clients_version)
    return value


class Constant(Blocks):
    """A large value, such as a model, that is in a graph once however many tasks take it."""

    @classmethod
    def of(cls, name: str, value: object) -> "Constant":
        return cls(name, (1,), lambda _: value)

    def ref(self, *index: int) -> Any:
        return Task(None, _if_same_version, super().ref(0), __version__)


class BlocksLayer(Layer):
    """`Blocks` as Dask sees them."""

    has_legacy_tasks = False

    def __init__(self, blocks: Blocks) -> None:
        super().__init__()
        self.blocks = blocks

    def is_materialized(self) -> bool:
        return False

    def __len__(self) -> int:
        return len(self.blocks)

    def __iter__(self) -> Iterator[Any]:
        return ((self.blocks.name, *index) for index in self.blocks.indices())

    def get_output_keys(self) -> set[Any]:
        return set(self)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, tuple) and key[0] == self.blocks.name

    def __getitem__(self, key: Any) -> GraphNode:
        if key not in self:
            raise KeyError(key)
        return self.blocks.node(key[1:])

    def cull(self, keys: set[Any], all_hlg_keys: Any) -> tuple[Layer, Mapping[Any, set[Any]]]:
        nodes = {key: self[key] for key in keys if key in self}
        return MaterializedLayer(nodes), {key: set(x.dependencies) for key, x in nodes.items()}

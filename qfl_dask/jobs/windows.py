"""Tasks that cut any window out of a Dask array: the one way to get a block with its halo."""

import bisect
import itertools
from collections.abc import Sequence

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from qfl_dask.kernels import Array


def block_edges(chunks: Sequence[int]) -> list[int]:
    """Where each chunk along an axis starts, and then where the last one stops."""
    return [0, *itertools.accumulate(chunks)]


def _assemble(cuts: list[tuple[slice, ...]], grid: tuple[int, ...], *blocks: Array) -> Array:
    if len(blocks) == 1:
        return blocks[0][cuts[0]]
    pieces = np.empty(len(blocks), object)
    for i, (block, cut) in enumerate(zip(blocks, cuts, strict=True)):
        pieces[i] = block[cut]
    return np.block(pieces.reshape(grid).tolist())


class Windows:
    """The windows of one Dask array. Each may span any number of its chunks."""

    def __init__(self, array: da.Array) -> None:
        self.name = array.name
        self.edges = [block_edges(chunks) for chunks in array.chunks]

    def task(self, *spans: tuple[int, int]) -> Task:
        """The NumPy array over one non-empty (start, stop) for each axis, clipped to the array."""
        per_axis = [self._cuts(edges, *span) for edges, span in zip(self.edges, spans, strict=True)]
        blocks = [TaskRef((self.name, *index)) for index in itertools.product(*per_axis)]
        cuts = list(itertools.product(*(axis.values() for axis in per_axis)))
        return Task(None, _assemble, cuts, tuple(map(len, per_axis)), *blocks)

    @staticmethod
    def _cuts(edges: list[int], start: int, stop: int) -> dict[int, slice]:
        start, stop = max(start, 0), min(stop, edges[-1])
        touched = range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop))
        return {i: slice(max(start - edges[i], 0), stop - edges[i]) for i in touched}

"""Tree reductions, in an order that no scheduler can change."""

import functools
import operator
import uuid
from collections.abc import Callable
from typing import Any

import dask.array as da
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from qfl_dask.jobs.blocks import Blocks, Constant
from qfl_dask.kernels.moments import Moments

_FAN_IN = 8


def _add(*terms: Any) -> Any:
    return functools.reduce(operator.add, terms)


def summed(blocks: Blocks) -> Blocks:
    """The sums along the last axis, which is left with one block. Blocks need only have `+`."""
    *others, length = blocks.shape
    if length == 1:
        return blocks

    def task(*index: int) -> Task:
        terms = range(length)[index[-1] * _FAN_IN :][:_FAN_IN]
        return Task(None, _add, *(blocks.ref(*index[:-1], term) for term in terms))

    shape = *others, -(-length // _FAN_IN)
    return summed(Blocks(f"sum-{tokenize(blocks.name)}", shape, task, [blocks]))


def for_row_blocks(function: Callable[..., Any], table: da.Array, *shared: Any) -> Blocks:
    """`function(rows, *shared)` for each block of rows of a (rows, columns) table."""
    table, token = table.rechunk({1: -1}), uuid.uuid4().hex
    constants = [Constant.of(f"argument-{i}-{token}", value) for i, value in enumerate(shared)]

    def task(i: int) -> Task:
        return Task(None, function, TaskRef((table.name, i, 0)), *(x.ref() for x in constants))

    name = f"{function.__name__.strip('_')}-{token}"
    return Blocks(name, table.numblocks[:1], task, [table, *constants])


def moments(table: da.Array) -> Blocks:
    """One block, the `Moments` of the rows of a table."""
    return summed(for_row_blocks(Moments.of, table))

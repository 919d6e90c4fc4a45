"""Tree reductions, in an order that no scheduler can change."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dask.array as da
from dask.base import tokenize
from dask.delayed import Delayed, delayed
from dask.task_spec import Task

from qfl_dask.jobs.blocks import Blocks
from qfl_dask.kernels.moments import Moments

_FAN_IN = 8

Term = TypeVar("Term")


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


def _reduce(terms: Sequence[Term], join: Callable[..., Term]) -> Term:
    while len(terms) > 1:
        terms = [join(*terms[first : first + _FAN_IN]) for first in range(0, len(terms), _FAN_IN)]
    return terms[0]


def tree_sum(terms: Sequence[Delayed]) -> Delayed:
    return _reduce(terms, delayed(_add, pure=True))


def add_tree(layer: dict[Any, Any], tasks: Sequence[Task]) -> Task:
    """Put a tree that sums tasks in a graph layer, all but its root, which is returned."""

    def join(*terms: Task) -> Task:
        layer.update({term.key: term for term in terms})
        key = f"add-{tokenize([term.key for term in terms])}"
        return Task(key, _add, *(term.ref() for term in terms))

    return _reduce(tasks, join)


def row_blocks(table: da.Array) -> list[Delayed]:
    """The blocks of a (rows, columns) array, each with whole rows."""
    return list(table.rechunk({1: -1}).to_delayed().ravel())


def moments(table: da.Array) -> Delayed:
    """The `Moments` of the rows of a table."""
    return tree_sum([delayed(Moments.of, pure=True)(block) for block in row_blocks(table)])

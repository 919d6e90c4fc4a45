"""The stages of reconstruction across tiles. `kernels.morphology.reconstruction` has the method.

A block holds arrays for each *way*: the openings of a component, or its closings.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from dask.task_spec import Task

from qfl_dask.jobs.blocks import Blocks, Stage
from qfl_dask.jobs.scratch import Columns
from qfl_dask.kernels import Array
from qfl_dask.kernels.morphology.reconstruction import FloodedGroup, Rim

GROUP_SIDE = 4  # a task joins at most this many rims a side


def rim_columns(rims: list[Rim]) -> Columns:
    """The rim of each way, as a block that a stage can store."""
    return {f"{name}-{way}": x for way, rim in enumerate(rims) for name, x in rim._asdict().items()}


def _groups(n_columns: int, members: tuple[Columns, ...]) -> Any:
    for way in range(len(members[0]) // len(Rim._fields)):
        rims = [Rim(*(member[f"{name}-{way}"] for name in Rim._fields)) for member in members]
        yield FloodedGroup(rims, n_columns)


def _join(n_columns: int, *members: Columns) -> Columns:
    return rim_columns([group.rim() for group in _groups(n_columns, members)])


def _settle(settled: list[Array] | None, n_columns: int, *members: Columns) -> Columns:
    found = {}
    for way, group in enumerate(_groups(n_columns, members)):
        for i, markers in enumerate(group.settle(settled[way] if settled else None)):
            row, column = divmod(i, n_columns)
            found[f"{row}-{column}-{way}"] = markers
    return found


def _of_member(settled: Columns, row: int, column: int) -> list[Array]:
    return [markers for name, markers in settled.items() if name.startswith(f"{row}-{column}-")]


def _members(rims: Blocks, row: int, column: int) -> tuple[Any, ...]:
    """The arguments that describe a group: its number of columns, and its members' rims."""
    rows, columns = (
        range(length)[at * GROUP_SIDE :][:GROUP_SIDE]
        for length, at in zip(rims.shape, (row, column), strict=True)
    )
    return len(columns), *(rims.ref(*at) for at in product(rows, columns))


def settled_borders(rims: Blocks) -> tuple[Callable[[int, int], Task], Stage]:
    """From a grid of rims: a task for the settled border of any one, and the stage that it needs.

    Rims are joined in groups, and those in groups again, so no task holds more than a few.
    """
    shape = tuple(-(-length // GROUP_SIDE) for length in rims.shape)
    members, needs, of_group = partial(_members, rims), [rims], None
    if shape != (1, 1):
        joined = Stage(
            f"joined-{rims.name}",
            shape,
            lambda *at: Task(None, _join, *members(*at)),
            [rims],
            title="Joining borders",
        )
        of_group, above = settled_borders(joined)
        needs.append(above)
    settled = Stage(
        f"settled-{rims.name}",
        shape,
        lambda *at: Task(None, _settle, of_group and of_group(*at), *members(*at)),
        needs,
        title="Settling borders",
    )

    def task(row: int, column: int) -> Task:
        group = settled.ref(row // GROUP_SIDE, column // GROUP_SIDE)
        return Task(None, _of_member, group, row % GROUP_SIDE, column % GROUP_SIDE)

    return task, settled

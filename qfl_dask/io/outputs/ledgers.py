"""Working through an archive's rows, and keeping account of those that are done.

Each block of a stage is a record of some rows, in scratch. A row is known by its file's path and
stamp, so a resume and an update are alike: a stage gets the rows that no record or output has.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.io.outputs.archives import BULK, NOTES, Archive, Parts, as_slice
from qfl_dask.io.outputs.staging import RECORDS, Job
from qfl_dask.io.stores import open_group, read_chunk
from qfl_dask.jobs.blocks import Blocks, Index, Stage
from qfl_dask.jobs.runner import run_job, stages_of
from qfl_dask.jobs.scheduling import n_threads
from qfl_dask.jobs.scratch import Columns, Scratch
from qfl_dask.kernels import Array
from qfl_dask.locations import absolute, digest, side_by_side

_EARLIER = ""  # in place of a record's name: the output that is being updated
_FEWEST_BLOCKS, _BLOCKS_A_THREAD = 4096, 32  # of a stage, which the client plans as a whole


@dataclass(frozen=True)
class _Records:
    """The store of one stage. A block's bulk column is a file apart, written before the rest."""

    scratch: Scratch
    prefix: str

    def __str__(self) -> str:
        return str(self.scratch.folder)

    def finished(self) -> set[Index]:
        names = (name.partition("-") for name in self.scratch.names(RECORDS))
        return {(int(number),) for prefix, _, number in names if prefix == self.prefix}

    def write(self, index: Index, block: Columns) -> None:
        name, columns = f"{self.prefix}-{index[0]}", dict(block)
        if BULK in columns:
            self.scratch.save(BULK, name, {BULK: columns.pop(BULK)})
        self.scratch.save(RECORDS, name, columns)


def _record(found: Columns, known: Columns) -> Columns:
    columns = found | known
    if "problem" in known:  # the cause that a store gives is the first one
        columns["problem"] = np.where(known["problem"] != "", known["problem"], found["problem"])
    return columns


def _make_records(archive: Archive, rows: Array, parts: Parts, job: Job, title: str) -> list[str]:
    """Run the stage for these rows, and return its records' names."""
    store, edges = _Records(job.scratch, uuid.uuid4().hex), np.cumsum([0, *parts.sizes])

    def task(number: int) -> Task:
        known = archive.known(rows[edges[number] : edges[number + 1]])
        return Task(None, _record, parts.blocks.task_for(number), known)

    shape, needs = (len(parts.sizes),), [parts.blocks]
    stage = Stage(f"records-{store.prefix}", shape, task, needs, title=title, store=store)
    run_job([*stages_of(*parts.blocks.needs), stage], job.scratch)
    return [f"{store.prefix}-{number}" for number in range(len(stage))]


def _paste(shape: tuple[int, ...], dtype: np.dtype, *pieces: tuple[Any, Any, Any]) -> Array:
    """Rows of one size from pieces of other sizes, which differ in their padding alone."""
    block = np.zeros(shape, dtype)
    for read, theirs, ours in pieces:
        rows = read(theirs)
        common = [slice(min(a, b)) for a, b in zip(rows.shape[1:], shape[1:], strict=True)]
        block[ours, *common] = rows[:, *common]
    return block


def _from_record(scratch: Scratch, name: str, rows: Any) -> Array:
    return np.asarray(scratch.load(BULK, name)[BULK][rows])


@dataclass(frozen=True)
class Ledger:
    """The finished rows of an archive: their small columns, and where the bulk of each is."""

    columns: Columns
    records: list[str]
    record_of: Array  # (rows,) into `records`
    row_in_record: Array  # (rows,)
    n_new: int
    n_dropped: int

    @property
    def token(self) -> int:
        return digest(tokenize(self.columns["key"], self.columns["stamp"], self.missing))

    @property
    def missing(self) -> Array:
        return np.asarray(self.columns["problem"] != "")

    def without(self, rows: Array, problems: Sequence[str]) -> "Ledger":
        """The ledger with these rows marked missing."""
        column = self.columns["problem"].copy()
        column[rows] = problems
        return replace(self, columns=self.columns | {"problem": column})

    def is_from_earlier(self, rows: Array) -> bool:
        """Whether the output that is being updated has any of these rows."""
        return any(self.records[number] == _EARLIER for number in self.record_of[rows])

    def bulk(
        self, job: Job, variable: str, row: tuple[int, ...], dtype: Any, size: int
    ) -> da.Array:
        """The lazy bulk column, `size` rows a block. The earlier store has it as `variable`."""
        earlier: Any = job.previous and open_group(job.previous)[variable]

        def reader(name: str) -> Any:
            if name == _EARLIER:
                return partial(read_chunk, absolute(str(job.previous)), earlier)
            return partial(_from_record, job.scratch, name)

        def task(number: int, *_: int) -> Task:
            span = slice(number * size, (number + 1) * size)
            records, theirs = self.record_of[span], self.row_in_record[span]
            groups = {n: np.flatnonzero(records == n) for n in np.unique(records).tolist()}
            pieces = [
                (reader(self.records[n]), as_slice(theirs[ours]), as_slice(ours))
                for n, ours in groups.items()
            ]
            return Task(None, _paste, (len(records), *row), np.dtype(dtype), *pieces)

        chunks = da.core.normalize_chunks((size, *row), (len(self.record_of), *row))
        name = f"rows-{tokenize(self.token, self.records, str(job.target))}"
        return Blocks(name, tuple(map(len, chunks)), task).as_array(chunks, dtype)


def _read_records(scratch: Scratch, names: list[str]) -> list[Columns]:
    return side_by_side(partial(scratch.load, RECORDS), names)


def _find(wanted: Array, among: Array) -> Array:
    """For each wanted value, an index into `among` that has it, or −1."""
    distinct, indices = np.unique(among, return_index=True)
    return np.asarray(np.append(indices, -1)[pd.Index(distinct).get_indexer(wanted)])


def _done_before(archive: Archive, tables: list[Columns]) -> Array:
    """For each row, its index among the tables' rows, or −1. A bad file is tried again."""
    indices = np.full(len(archive.files), -1)
    if tables:
        keys, stamps, problems = (np.concatenate([x[n] for x in tables]) for n in NOTES[:3])
        good = np.flatnonzero(problems == "")
        ours = archive.keys
        by_key = _find(ours, keys[good])
        if len(rows := np.flatnonzero(by_key >= 0)):
            now = archive.stamps(rows)
            found = _find(ours[rows] ^ now, (keys ^ stamps)[good])
            found = np.where(now == 0, by_key[rows], found)  # a file out of reach keeps its row
            indices[rows[found >= 0]] = good[found[found >= 0]]
    return indices


def _count_dropped(archive: Archive, earlier: Columns, job: Job, is_precious: bool) -> int:
    keys = earlier["key"][earlier["problem"] == ""]
    count = int(np.sum(~pd.Index(keys).isin(archive.keys)))
    if not job.may_drop and count > (0 if is_precious else len(keys) // 2):
        raise InputError(
            f"{job.previous} has {count:,} image(s) that the input lacks. Name the whole archive, "
            "or add `overwrite=True` to drop them."
        )
    return count


def work_through(
    archive: Archive,
    work: Callable[[Array], Parts],
    per_task: int,
    job: Job,
    earlier: Columns | None,
    title: str,
    is_precious: bool = False,
) -> Ledger:
    """Run `work` on the rows that are not yet done. A block of it has about `per_task` rows.

    Rows are precious if the `earlier` output may be the only copy of them.
    """
    names = job.scratch.names(RECORDS)
    tables = _read_records(job.scratch, names)
    n_dropped = 0
    if earlier:
        n_dropped = _count_dropped(archive, earlier, job, is_precious)
        names, tables = [_EARLIER, *names], [earlier, *tables]
    indices = _done_before(archive, tables)
    todo = np.flatnonzero(indices < 0)
    indices[todo] = sum(len(table["key"]) for table in tables) + np.arange(len(todo))
    step = per_task * max(_FEWEST_BLOCKS, _BLOCKS_A_THREAD * n_threads())
    firsts = range(0, len(todo), step)
    for number, first in enumerate(firsts, 1):
        rows = todo[first : first + step]
        heading = f"{title}, part {number} of {len(firsts)}" if len(firsts) > 1 else title
        names += _make_records(archive, rows, work(rows), job, heading)
    tables += _read_records(job.scratch, names[len(tables) :])
    starts = np.cumsum([0, *(len(table["key"]) for table in tables)])
    record_of = np.searchsorted(starts, indices, "right") - 1
    columns = {
        name: np.concatenate([table.pop(name) for table in tables])[indices]
        for name in list(tables[-1])
    }
    return Ledger(columns, names, record_of, indices - starts[record_of], len(todo), n_dropped)

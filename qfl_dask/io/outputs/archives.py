"""Jobs with a row for each image of an archive.

Each block of a stage is a record of some rows, in scratch. A row is known by its file's path and
stamp, so a resume and an update are alike: a stage gets the rows that no record or output has.
"""

import hashlib
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import dask.array as da
import numpy as np
import pandas as pd
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.io.images.collection import ImageCollection, Note, spread_over
from qfl_dask.io.images.file_collection import FileCollection, for_each, paths_of, stamp_or_zero
from qfl_dask.io.images.homes import Home, home_for, home_of
from qfl_dask.io.outputs.staging import RECORDS, Job
from qfl_dask.io.stores import open_group, read_chunk, read_small, store_type_of
from qfl_dask.jobs.blocks import Blocks, Index, Stage
from qfl_dask.jobs.runner import run_job, stages_of
from qfl_dask.jobs.scheduling import n_threads
from qfl_dask.jobs.scratch import Columns, Scratch
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, absolute, digest, locate, side_by_side, stamp
from qfl_dask.signatures import shown, unsigned

Rows = TypeVar("Rows")

NOTES = ("key", "stamp", "problem", "footprint_crs", "footprint")
BULK = "bulk"  # the one column that never comes to the client

_EARLIER = ""  # in place of a record's name: the output that is being updated
_AT_A_TIME = 1 << 16
_FEWEST_BLOCKS, _BLOCKS_A_THREAD = 4096, 32  # of a stage, which the client plans as a whole


def note_columns(notes: Sequence[Note]) -> Columns:
    """The notes on some images, as the columns that a record keeps."""
    return {
        "stamp": np.array([note.stamp for note in notes], np.int64),
        "problem": np.array([shown(note.problem) for note in notes], object),
        "footprint_crs": np.array([note.footprint.crs for note in notes], object),
        "footprint": np.array([note.footprint.corners for note in notes]),
    }


def _digest_of_texts(*columns: Array) -> str:
    summary = hashlib.blake2b()
    for column in columns:
        for first in range(0, len(column), _AT_A_TIME):
            summary.update(unsigned(ascii(column[first : first + _AT_A_TIME].tolist())).encode())
    return summary.hexdigest()


@dataclass(frozen=True)
class Archive:
    """The images that a job is given, and how to tell whether each has changed."""

    files: Array
    labels: Array
    identity: object  # changes with the list, though not with the files on it
    known: Callable[[Array], Task]  # gives the notes on some rows that need no file opened
    stamps: Callable[[Array], Array]

    @classmethod
    def of(cls, images: Any) -> "Archive":
        """The archive of images or descriptors that were opened from paths."""
        files, labels = images.files, images.labels
        if isinstance(images, FileCollection):

            def known(rows: Array) -> Task:
                return Task(None, _keys, images.origin, images.home, files[rows])

            def stamps(rows: Array) -> Array:
                paths = paths_of(images.origin, files[rows])
                found = for_each(partial(stamp_or_zero, home=images.home), paths)
                return np.fromiter(found, np.int64, len(rows))

            outer = images.take(np.array([0, len(files) - 1])).paths  # where relative names lead
            ends = list(map(images.home.first_path, outer))
            return cls(files, labels, (ends, _digest_of_texts(files, labels)), known, stamps)
        store = locate(images.source)
        version, notes = stamp(store), read_small(store, *NOTES) if store_type_of(store) else {}
        notes = {"key": np.arange(len(files)), "stamp": np.full(len(files), version), **notes}

        def stored(rows: Array) -> Task:
            return Task(None, dict, {name: x[rows] for name, x in notes.items()})

        return cls(files, labels, version, stored, notes["stamp"].take)

    @cached_property
    def keys(self) -> Array:
        return np.asarray(self.known(np.arange(len(self.files)))()["key"])

    def contents(self, rows: Array) -> object:
        """A value that changes if the list of files does, or the file of any of these rows."""
        return self.identity, tokenize(self.stamps(rows))

    def changes(self, earlier: Columns, retries: bool) -> str | None:
        """Why an output with these `earlier` notes is out of date; None if it is not."""
        stamps = self.stamps(np.arange(len(self.files)))
        is_stale = (stamps != earlier["stamp"]) & (stamps != 0)
        count = np.sum(is_stale | (retries & (earlier["problem"] != "")))
        return f"{count:,} of its file(s) have changed" if count else None


def _keys(origin: str, home: Home, names: Array) -> Columns:
    paths = map(home.first_path, paths_of(origin, names))
    return {"key": np.fromiter(map(digest, paths), np.int64, len(names))}


def at_home(images: Rows, output: Location, earlier: Home | None) -> Rows:
    """The images of a job, known as its `output` knows them, though the two have moved since."""
    if not isinstance(images, FileCollection):
        return images
    some = images.take(spread_over(len(images))).paths
    return replace(images, home=home_for(output, some, images.origin, earlier))


def home_to_record(images: ImageCollection, output: Location) -> Home | None:
    """Where a store that is made from these images will find their files."""
    if isinstance(images, FileCollection):
        return images.home
    theirs = home_of(store := locate(images.source))
    return theirs.for_output(output, store) if theirs else None


@dataclass(frozen=True)
class Parts:
    """Lazy work on some rows. Block i is the `Columns` of the next `sizes[i]` of them."""

    sizes: Sequence[int]
    blocks: Blocks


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


def as_slice(rows: Array) -> Any:
    """These indices as a slice if they are consecutive, and else as they are."""
    is_run = rows[-1] - rows[0] == len(rows) - 1 and bool(np.all(np.diff(rows) == 1))
    return slice(int(rows[0]), int(rows[-1]) + 1) if is_run else rows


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


@dataclass(frozen=True)
class Summary:
    """How many rows a job's output has, made and dropped; and a message for each bad file."""

    n_rows: int
    n_new: int | None  # None if the output was finished already
    problems: list[str]
    n_dropped: int = 0
    shape: tuple[int, ...] | None = None  # (band, y, x), if a raster was written

    @classmethod
    def of(cls, columns: Columns, n_new: int | None, n_dropped: int = 0) -> "Summary":
        problems = columns["problem"]
        return cls(len(problems), n_new, problems[problems != ""].tolist(), n_dropped)


def stored_notes(store: Location, *more: str) -> Columns:
    """The notes that a store keeps on its rows, and `more` of its small columns."""
    return dict(read_small(store, *NOTES, *more))

"""The images that a job with a row for each is given, and the notes that it keeps on them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.io.images.collection import ImageCollection, Note, spread_over
from qfl_dask.io.images.file_collection import FileCollection, for_each, paths_of, stamp_or_zero
from qfl_dask.io.images.homes import Home, home_for, home_of
from qfl_dask.io.stores import read_small, store_type_of
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.scratch import Columns
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, digest, locate, stamp
from qfl_dask.signatures import shown, unsigned

Rows = TypeVar("Rows")

NOTES = ("key", "stamp", "problem", "footprint_crs", "footprint")
BULK = "bulk"  # the one column that never comes to the client

_AT_A_TIME = 1 << 16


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
class Summary:
    """How many rows a job's output has, made and dropped; and a message for each bad file."""

    n_rows: int
    n_new: int | None  # None if the output was finished already
    problems: list[str]
    n_dropped: int = 0
    shape: tuple[int, ...] | None = None  # (band, y, x), if a raster was written
    n_unclassified: int = 0  # of a table of labels: the images that were read, and got no class

    @classmethod
    def of(cls, columns: Columns, n_new: int | None, n_dropped: int = 0) -> "Summary":
        problems = columns["problem"]
        return cls(len(problems), n_new, problems[problems != ""].tolist(), n_dropped)


def as_slice(rows: Array) -> Any:
    """These indices as a slice if they are consecutive, and else as they are."""
    is_run = rows[-1] - rows[0] == len(rows) - 1 and bool(np.all(np.diff(rows) == 1))
    return slice(int(rows[0]), int(rows[-1]) + 1) if is_run else rows


def stored_notes(store: Location, *more: str) -> Columns:
    """The notes that a store keeps on its rows, and `more` of its small columns."""
    return dict(read_small(store, *NOTES, *more))

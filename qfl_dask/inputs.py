"""Which files a call has read, so that none of its outputs replaces one.

Whatever opens a file notes it here. Notes gather within a command, or a function that is marked
`guards_inputs`, and follow the lazy arrays that such a function returns. Every output is checked
against them before work begins, and again before it moves into place.
"""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

from qfl_dask.signatures import unsigned

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Listing = Callable[[], Iterable[str]]


@dataclass
class _Notes:
    files: set[object] = field(default_factory=set)
    listings: set[Listing] = field(default_factory=set)

    def add(self, other: "_Notes") -> None:
        self.files |= other.files
        self.listings |= other.listings


_notes: ContextVar[_Notes | None] = ContextVar("notes", default=None)
_behind_array: dict[str, _Notes] = {}  # by Dask name


def _file_id(path: object) -> object:
    """A value that is equal for two names of one file; None if no local file has this name."""
    if "://" in (text := str(path).removeprefix("file://")):
        return unsigned(text).rstrip("/")
    with suppress(OSError, ValueError):
        status = os.stat(os.path.expanduser(text))  # noqa: PTH111, PTH116 (for millions of files)
        return status.st_dev, status.st_ino, status.st_mtime_ns  # an inode is used again
    return None


def note_inputs(*paths: object) -> None:
    """Note that these files, stores or URLs are being read."""
    if (notes := _notes.get()) is not None:
        notes.files.update(filter(None, map(_file_id, paths)))


def note_listing(paths: Listing) -> None:
    """Note inputs that may be millions. `paths` is called only if an output would be replaced."""
    if (notes := _notes.get()) is not None:
        notes.listings.add(paths)


def first_input(paths: Iterable[object]) -> object:
    """The first of these existing files that has been noted as an input, or None."""
    if (notes := _notes.get()) is None:
        return None
    asked = {file: path for path in paths if (file := _file_id(path))}
    if found := next((path for file, path in asked.items() if file in notes.files), None):
        return found
    listed = (_file_id(path) for listing in list(notes.listings) if asked for path in listing())
    return next((asked[file] for file in listed if file in asked), None)


@contextmanager
def _noting(notes: _Notes | None) -> Iterator[None]:
    token = _notes.set(notes)
    try:
        yield
    finally:
        _notes.reset(token)


def unnoted() -> AbstractContextManager[None]:
    """Inside this context, a file that is read is no input: a job is looking at its own output."""
    return _noting(None)


def _graph_of(value: Any) -> Any:
    is_lazy = hasattr(type(value), "__dask_graph__")
    return value.__dask_graph__() if is_lazy else None


def _note_argument(value: Any, notes: _Notes) -> None:
    if isinstance(value, str | os.PathLike) or hasattr(type(value), "storage_options"):
        note_inputs(value)
    elif isinstance(value, list | tuple):
        if value and not isinstance(value[0], int | float):
            for item in value:
                _note_argument(item, notes)
    elif isinstance(encoding := getattr(value, "encoding", None), dict) and "source" in encoding:
        note_inputs(encoding["source"])
    for name in getattr(_graph_of(value), "layers", ()):
        if name in _behind_array:
            notes.add(_behind_array[name])


def guards_inputs(
    *outputs: str,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Mark a public function that opens or writes files. `outputs` name its output parameters.

    Its other arguments are inputs, as is any file that it opens. If it returns a lazy array, they
    are also the inputs of any later call that is given this array, or one computed from it.
    """

    def mark(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        names = list(inspect.signature(function).parameters)

        @functools.wraps(function)
        def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            outer, notes = _notes.get(), _Notes()
            # An output is checked against all that the command has read, not only this call.
            with _noting(outer if outer is not None and outputs else notes):
                for name, value in [*zip(names, args, strict=False), *kwargs.items()]:
                    if name not in (*outputs, "scratch"):
                        _note_argument(value, _notes.get() or notes)
                try:
                    result = function(*args, **kwargs)
                finally:
                    if outer is not None:
                        outer.add(notes)
            if _graph_of(result) is not None:
                _behind_array.update(dict.fromkeys(result.__dask_layers__(), notes))  # type: ignore[attr-defined]
            return result

        return guarded

    return mark

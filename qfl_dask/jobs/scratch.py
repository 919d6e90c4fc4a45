"""Where the tasks of a job leave what later tasks, or a later run, will need."""

import io
import json
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from qfl_dask.errors import ReadError
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, files_under, make_folder, remove, write_whole

Columns: TypeAlias = dict[str, Array]

_TEXT = ".text"
_ONLY_COLUMN = "block"


def pack(columns: Mapping[str, Array]) -> memoryview:
    """Columns as the bytes of an `.npz` file, without pickle. An object array must hold text."""
    plain = dict(columns)
    for name, values in columns.items():
        if values.dtype == object:
            plain[name], distinct = pd.factorize(values)
            plain[name + _TEXT] = np.frombuffer(json.dumps(distinct.tolist()).encode(), np.uint8)
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **plain)
    return buffer.getbuffer()


def unpack(content: bytes) -> Columns:
    """The columns that `pack` was given."""
    columns = dict(np.load(io.BytesIO(content)))
    for name in [name.removesuffix(_TEXT) for name in columns if name.endswith(_TEXT)]:
        distinct = json.loads(columns.pop(name + _TEXT).tobytes())
        columns[name] = np.array(distinct, object)[columns[name]]
    return columns


def out_of_reach(folder: object) -> OSError:
    return OSError(
        f"A worker cannot see {folder}. Workers need the job's outputs, or `scratch`, on storage "
        "that all share."
    )


@dataclass(frozen=True)
class Scratch:
    """A folder of work in progress, in sections, which the client and all workers reach."""

    folder: Location

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator["Scratch"]:
        with tempfile.TemporaryDirectory(prefix="qfl-", ignore_cleanup_errors=True) as folder:
            (scratch := cls(Path(folder))).open()
            yield scratch

    def open(self) -> None:
        make_folder(self.folder)
        write_whole(self.folder / "open", b"")

    def save(self, section: str, name: str, columns: Mapping[str, Array]) -> None:
        # The marker is absent on a worker that cannot see the folder, and after the job's end.
        if not (self.folder / "open").exists():
            raise out_of_reach(self.folder)
        make_folder(self.folder / section)
        write_whole(self.folder / section / f"{name}.npz", pack(columns))

    def load(self, section: str, name: str) -> Columns:
        file = self.folder / section / f"{name}.npz"
        try:
            return unpack(file.read_bytes())
        except (zipfile.BadZipFile, EOFError, ValueError):
            remove(file)
            raise ReadError(f"{file} was damaged. Run the job again to redo it.") from None

    def names(self, section: str) -> list[str]:
        files = files_under(self.folder / section).items()
        return [name[:-4] for name, (size, _) in files if name.endswith(".npz") and size]


@dataclass(frozen=True)
class ScratchBlocks:
    """The blocks of one stage, a file each. A block is an array, or a dictionary of arrays."""

    scratch: Scratch
    section: str

    def __str__(self) -> str:
        return str(self.scratch.folder)

    def finished(self) -> set[tuple[int, ...]]:
        return {tuple(map(int, name.split("-"))) for name in self.scratch.names(self.section)}

    def write(self, index: tuple[int, ...], block: Array | Columns) -> None:
        columns = block if isinstance(block, dict) else {_ONLY_COLUMN: block}
        self.scratch.save(self.section, "-".join(map(str, index)), columns)

    def read(self, index: tuple[int, ...]) -> Array | Columns:
        columns = self.scratch.load(self.section, "-".join(map(str, index)))
        return columns.get(_ONLY_COLUMN, columns)

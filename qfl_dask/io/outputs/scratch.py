"""Where the tasks of a job leave what later tasks, or a later run, will need."""

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from qfl_dask.errors import ReadError
from qfl_dask.io.locations import Location, files_under, make_folder, remove, write_whole
from qfl_dask.kernels import Array

Columns: TypeAlias = dict[str, Array]

_TEXT = ".text"


def pack(columns: Mapping[str, Array]) -> memoryview:
    """As `.npz`. An object array holds text, and is stored without pickle."""
    plain = dict(columns)
    for name, values in columns.items():
        if values.dtype == object:
            plain[name], distinct = pd.factorize(values)
            plain[name + _TEXT] = np.frombuffer(json.dumps(distinct.tolist()).encode(), np.uint8)
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **plain)
    return buffer.getbuffer()


def unpack(content: bytes) -> Columns:
    columns = dict(np.load(io.BytesIO(content)))
    for name in [name.removesuffix(_TEXT) for name in columns if name.endswith(_TEXT)]:
        distinct = json.loads(columns.pop(name + _TEXT).tobytes())
        columns[name] = np.array(distinct, object)[columns[name]]
    return columns


def out_of_reach(folder: object) -> OSError:
    return OSError(
        f"A worker cannot see {folder}. Workers need the job's outputs, or --scratch, on storage "
        "that all share; and no other run may write the same output."
    )


@dataclass(frozen=True)
class Scratch:
    folder: Location

    def open(self) -> None:
        make_folder(self.folder)
        write_whole(self.folder / "open", b"")

    def save(self, section: str, name: str, columns: Mapping[str, Array]) -> None:
        # Nor may a task that outlives its job bring the folder back.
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
            raise ReadError(f"{file} was damaged. Run the command again to redo it.") from None

    def names(self, section: str) -> list[str]:
        files = files_under(self.folder / section).items()
        return [name[:-4] for name, (size, _) in files if name.endswith(".npz") and size]

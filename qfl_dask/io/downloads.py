"""Local copies of remote files, for the libraries that read only from a disk."""

import itertools
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from qfl_dask.inputs import note_inputs
from qfl_dask.locations import Location, PathLike, copy_file, file_stamp, locate, side_by_side
from qfl_dask.signatures import is_web

# A web server cannot be listed, so these are tried: in place of a file's suffix, and after it.
_SIDECARS = (".hdr", ".shx", ".dbf", ".prj", ".cpg", ".wld", ".tab", ".dat", ".map", ".id", ".mid")
_APPENDED_SIDECARS = (".hdr", ".aux.xml", ".msk", ".vat.dbf")
_ALWAYS_KEPT, _MOST_KEPT, _MOST_BYTES = 16, 2048, 8 << 30
_downloading = threading.Lock()


def with_sidecars(location: Location) -> list[Location]:
    """A file, and those beside it that share its stem: headers, projections, masks."""
    if is_web(str(location)):
        suffix = location.suffix
        world_files = [f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w"] if suffix else []
        guesses = {location.with_suffix(x) for x in (*_SIDECARS, *world_files)}
        guesses |= {location.with_name(location.name + x) for x in _APPENDED_SIDECARS}
        are_there = side_by_side(lambda guess: guess.exists(), guesses)
        others = list(itertools.compress(guesses, are_there))
    else:
        stem = location.stem + "."
        others = [x for x in location.parent.iterdir() if x.name.startswith(stem) and x.is_file()]
    return [location, *sorted((x for x in others if x.name != location.name), key=str)]


class _Download(NamedTuple):
    folder: tempfile.TemporaryDirectory[str]
    size: int


_downloads: dict[tuple[str, int], _Download] = {}  # by URL and stamp, the last used last


def _download(location: Location) -> _Download:
    folder = tempfile.TemporaryDirectory(prefix="qfl-")
    for file in with_sidecars(location):
        copy_file(file, Path(folder.name, file.name))
    return _Download(folder, sum(file.stat().st_size for file in Path(folder.name).iterdir()))


def _drop_oldest() -> None:
    """Bound the disk that is used. Each tile of a series needs the file of every date."""
    while len(_downloads) > _ALWAYS_KEPT and (
        len(_downloads) > _MOST_KEPT or sum(x.size for x in _downloads.values()) > _MOST_BYTES
    ):
        _downloads.pop(next(iter(_downloads))).folder.cleanup()


def local_copy(path: PathLike) -> Path:
    """The file on a local disk. A process downloads a remote one, and its sidecars, once."""
    note_inputs(path)
    if isinstance(location := locate(path), Path):
        return location
    key = str(location), file_stamp(str(location))
    with _downloading:
        _downloads[key] = _downloads.pop(key) if key in _downloads else _download(location)
        _drop_oldest()
        return Path(_downloads[key].folder.name, location.name)

"""Local paths and fsspec URLs, alike."""

import functools
import hashlib
import os
import shutil
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from qfl_dask.errors import InputError

if TYPE_CHECKING:
    from upath import UPath

Location: TypeAlias = "Path | UPath"
PathLike: TypeAlias = "str | os.PathLike[str] | UPath"

Result = TypeVar("Result")

_UNCACHED = {"use_listings_cache": False}  # other processes write what this one lists
_VERSION_FIELDS = ("size", "ETag", "etag", "generation", "mtime", "LastModified", "created")
_downloading = threading.Lock()


def is_url(text: str) -> bool:
    return "://" in text and not text.startswith("file://")


def is_path(value: object) -> bool:
    upath = sys.modules.get("upath")
    return isinstance(value, str | os.PathLike) or bool(upath and isinstance(value, upath.UPath))


def as_paths(source: Any) -> list[str]:
    """The paths that `source` names; none if it is an array."""
    if getattr(source, "ndim", 0) == 1 and hasattr(source, "tolist") and source.dtype.kind in "OU":
        source = source.tolist()
    items: Sequence[Any] = (
        source if isinstance(source, Sequence) and not isinstance(source, str) else [source]
    )
    if all(map(is_path, items)):
        return [os.path.expanduser(str(item)) for item in items]  # noqa: PTH111 (keeps it as typed)
    return []


def locate(path: PathLike) -> Location:
    """A `Path` for a local file, or a `UPath` for a URL."""
    text = str(path)
    if not is_url(text):
        return Path(text.removeprefix("file://")).expanduser()
    from upath import UPath

    try:
        url: UPath = UPath(text, protocol=None, **_UNCACHED)
        url.fs  # noqa: B018 (imports the driver)
    except (ImportError, ValueError) as error:
        hint = 'In the checkout, run: pip install ".[s3]"' if text.startswith("s3") else ""
        raise InputError(f"{text} cannot be opened: {error}. {hint}".strip()) from None
    return url


def existing(path: PathLike) -> Location:
    if not (location := locate(path)).exists():
        raise InputError(f"{path} does not exist.")
    return location


def absolute(text: str) -> str:
    """The absolute path or URL, by which every worker finds a file. Links are left unresolved."""
    if is_url(text):
        return text
    return os.path.abspath(os.path.expanduser(text.removeprefix("file://")))  # noqa: PTH100, PTH111


def beside(table: PathLike, name: str) -> str:
    """A path that a file lists, which may be relative to that file's folder."""
    folder, slash, _ = str(table).rpartition("/")
    return name if is_url(name) or name.startswith("/") else f"{folder}{slash}{name}"


def suffix_of(path: PathLike) -> str:
    text = str(path).rstrip("/")
    return Path(text.partition("?")[0] if text.startswith("http") else text).suffix.lower()


def digest(*parts: object) -> int:
    """A 63-bit hash of the parts' `repr`, which is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def _version(info: dict[str, Any]) -> tuple[str, ...]:
    return tuple(str(info.get(field)) for field in _VERSION_FIELDS)


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, tuple[Any, ...]]]:
    with suppress(FileNotFoundError, NotADirectoryError):
        for entry in list(os.scandir(folder)):
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/")
            else:
                with suppress(FileNotFoundError):
                    yield prefix + entry.name, (entry.stat().st_size, entry.stat().st_mtime_ns)


def files_under(folder: Location) -> dict[str, tuple[Any, ...]]:
    """The relative name of each file at any depth, with its size and then its version."""
    if isinstance(folder, Path):
        return dict(sorted(_walk(str(folder), "")))
    root = folder.path.rstrip("/") + "/"
    found = sorted(folder.fs.find(folder.path, detail=True).items())
    return {
        name.removeprefix(root): (info["size"], _version(info))
        for name, info in found
        if name.startswith(root) and not name.endswith("/")
    }


def names_in(folder: Location) -> list[str]:
    """The files and folders directly in a folder; none if it is not there."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if isinstance(folder, Path):
            return sorted(entry.name for entry in folder.iterdir())
        listed = {name.rstrip("/") for name in folder.fs.ls(folder.path, detail=False)}
        return sorted(name.rpartition("/")[2] for name in listed - {folder.path})
    return []


def file_stamp(path: str) -> int:
    """A number that changes when the file at an absolute path does."""
    if is_url(path):
        url: Any = locate(path)
        return digest(path, _version(url.fs.info(url.path)))
    status = os.stat(path)  # noqa: PTH116 (called for millions of files)
    return digest(path, status.st_size, status.st_mtime_ns)


def stamp(location: Location) -> int:
    """A number that changes when a file does, or anything in a folder."""
    path = absolute(str(location))
    return file_stamp(path) if location.is_file() else digest(path, files_under(location))


def with_sidecars(location: Location) -> list[Location]:
    """A file, and those beside it that share its stem: headers, projections, masks."""
    if str(location).startswith("http"):  # which cannot be listed
        guesses = (location.with_suffix(x) for x in (".hdr", ".shx", ".dbf", ".prj", ".cpg"))
        others = [guess for guess in guesses if guess.exists()]
    else:
        stem = location.stem + "."
        others = [x for x in location.parent.iterdir() if x.name.startswith(stem) and x.is_file()]
    return [location, *sorted((x for x in others if x.name != location.name), key=str)]


@functools.lru_cache(maxsize=16)
def _download(url: str, version: int) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="qfl-")
    for file in with_sidecars(locate(url)):
        copy_file(file, Path(folder.name, file.name))
    return folder


def local_copy(path: PathLike) -> Path:
    """The file on a local disk. A process downloads a remote one, and its sidecars, once."""
    if isinstance(location := locate(path), Path):
        return location
    with _downloading:
        return Path(_download(str(location), file_stamp(str(location))).name, location.name)


def copy_file(source: Any, target: Any) -> None:
    if isinstance(source, Path):
        target.fs.put_file(str(source), target.path)
    elif isinstance(target, Path):
        source.fs.get_file(source.path, str(target))
    else:
        source.fs.cp_file(source.path, target.path)


def write_whole(location: Location, content: bytes | memoryview) -> None:
    """Write a file so that no reader ever sees part of it. A local file's folder must exist."""
    if isinstance(location, Path):
        draft = location.with_name(f".{uuid.uuid4().hex}.partial")
        draft.write_bytes(content)
        draft.replace(location)
    else:
        location.write_bytes(bytes(content))


def make_folder(folder: Location) -> None:
    if isinstance(folder, Path):  # on an object store, this could make a bucket
        folder.mkdir(parents=True, exist_ok=True)


def side_by_side(function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """Map a function over items in threads, so that the waits of its requests overlap."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, items))


def _remove_object(fs: Any, path: str) -> None:
    with suppress(FileNotFoundError):
        fs.rm_file(path)  # `rm` would take brackets in a name for a pattern


def remove(location: Location) -> None:
    """Delete a file or a whole folder, if it is there."""
    if not isinstance(location, Path):
        paths = [location.path, *(f"{location.path}/{name}" for name in files_under(location))]
        side_by_side(functools.partial(_remove_object, location.fs), paths)
    elif location.is_dir():
        shutil.rmtree(location, ignore_errors=True)
    else:
        location.unlink(missing_ok=True)


def zarr_store(location: Location, read_only: bool = True) -> Any:
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(location, Path):
        return LocalStore(location.absolute(), read_only=read_only)
    return FsspecStore.from_url(str(location), dict(_UNCACHED), read_only=read_only)

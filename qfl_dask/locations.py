"""Local paths and fsspec URLs, alike."""

import functools
import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from qfl_dask.errors import InputError
from qfl_dask.inputs import note_inputs
from qfl_dask.signatures import is_web, keep_out_of_logs, shown, split_query, unsigned

if TYPE_CHECKING:
    from upath import UPath

Location: TypeAlias = "Path | UPath"
PathLike: TypeAlias = "str | os.PathLike[str] | UPath"

Result = TypeVar("Result")

# Other processes write what this one lists.
_UNCACHED: dict[str, Any] = {"use_listings_cache": False}
_VERSION_FIELDS = ("size", "ETag", "etag", "generation", "mtime", "LastModified", "created")
_MORE_VERSION_FIELDS = ("Last-Modified", "Content-MD5", "Digest", "last_modified")  # HTTP, Azure
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}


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


def storage_options_for(url: str) -> dict[str, Any]:
    """fsspec's options for a URL, beyond those that it finds in its own configuration."""
    pays = url.startswith("s3") and os.environ.get("AWS_REQUEST_PAYER") == "requester"  # GDAL's
    return _UNCACHED | ({"requester_pays": True} if pays else {})


def locate(path: PathLike) -> Location:
    """A `Path` for a local file, or a `UPath` for a URL."""
    text = str(path)
    if not is_url(text):
        return Path(text.removeprefix("file://")).expanduser()
    if shown(text) != text:
        keep_out_of_logs(text)
    if is_web(text):
        from qfl_dask.web import WebPath

        return WebPath.of(text)
    from upath import UPath

    try:
        url: UPath = UPath(text, protocol=None, **storage_options_for(text))
        if "account_name" in url.storage_options:
            from qfl_dask.azure_paths import AccountPath

            url = AccountPath(text, **_UNCACHED)
        url.fs  # noqa: B018 (imports the driver)
    except (ImportError, ValueError) as error:
        extra = _EXTRAS.get(text.partition("://")[0]) if isinstance(error, ImportError) else None
        hint = f'In the checkout, run: pip install ".[{extra}]"' if extra else ""
        raise InputError(f"{text} cannot be opened: {error}. {hint}".strip()) from None
    return url


def existing(path: PathLike) -> Location:
    """The location of an input, which must be there."""
    if not (location := locate(path)).exists():
        raise InputError(why_absent(location))
    note_inputs(location)
    return location


def why_absent(location: Any) -> str:
    """The message for a file that was not found. A server may have refused it."""
    if is_web(str(location)) and (status := location.fs.status(location.path)) in (401, 403):
        return (
            f"{location} is refused by its server ({status}). Its signature or password may be "
            "missing, wrong or expired, or the file may not exist."
        )
    return f"{location} does not exist."


def absolute(text: str) -> str:
    """The absolute path or URL, by which every worker finds a file. Links are left unresolved."""
    if is_url(text):
        return text
    return os.path.abspath(os.path.expanduser(text.removeprefix("file://")))  # noqa: PTH100, PTH111


def beside(table: PathLike, name: str) -> str:
    """A path that a file lists, which may be relative to that file's folder."""
    if is_url(name) or name.startswith("/"):
        return name
    bare, query = split_query(str(table))
    folder, slash, _ = bare.rpartition("/")
    return f"{folder}{slash}{name}{'' if '?' in name else query}"


def suffix_of(path: PathLike) -> str:
    """The suffix of a file or folder in lower case, whatever query follows it."""
    return Path(split_query(str(path))[0].rstrip("/")).suffix.lower()


def digest(*parts: object) -> int:
    """A 63-bit hash of the parts' `repr`, which is the same in every process, and however a URL
    among them is signed."""
    text = unsigned(repr(parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def _version(info: dict[str, Any]) -> tuple[str, ...]:
    fields = [*_VERSION_FIELDS, *(field for field in _MORE_VERSION_FIELDS if field in info)]
    return tuple(str(info.get(field)) for field in fields)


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
    found = folder.fs.find(folder.path, detail=True)
    if not isinstance(found, dict):  # adlfs gives a list for a file
        return {}
    return {
        name.removeprefix(root): (info["size"], _version(info))
        for name, info in sorted(found.items())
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
    if is_web(path):  # which may list nothing
        roots = (location / name for name in ("zarr.json", ".zmetadata", ".zarray"))
        if stamps := [file_stamp(str(root)) for root in roots if root.exists()]:
            return digest(stamps, files_under(location))
    return file_stamp(path) if location.is_file() else digest(path, files_under(location))


def copy_file(source: Any, target: Any) -> None:
    """Copy a file to an object store, from one, or within one."""
    if isinstance(source, Path):
        target.fs.put_file(str(source), target.path)
    elif isinstance(target, Path):
        source.fs.get_file(source.path, str(target))
    else:
        source.fs.cp_file(source.path, target.path)
        if "abfs" in target.fs.protocol:
            from qfl_dask.azure_paths import await_copy

            await_copy(target)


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

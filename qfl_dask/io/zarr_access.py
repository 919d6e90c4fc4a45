"""Reaching a zarr store, on a disk or behind a URL. zarr itself is imported only when needed."""

from pathlib import Path
from typing import Any

from qfl_dask.io.unreadable import reading
from qfl_dask.locations import Location, storage_options_for
from qfl_dask.signatures import is_web


def zarr_store(location: Location, read_only: bool = True) -> Any:
    """The store by which zarr reaches a folder or a URL."""
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(location, Path):
        return LocalStore(location.absolute(), read_only=read_only)
    if is_web(url := str(location)):
        from qfl_dask.web import WebFileSystem

        fs = WebFileSystem(**location.storage_options, asynchronous=True)
        return FsspecStore(fs, read_only, location.path.rstrip("/"))
    if "abfs" in location.fs.protocol:  # adlfs's own asynchronous form ends in a traceback at exit
        from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

        wrapped = AsyncFileSystemWrapper(location.fs, asynchronous=True)
        return FsspecStore(wrapped, read_only, location.path)
    return FsspecStore.from_url(url, storage_options_for(url), read_only=read_only)


def open_node(path: Location) -> Any:
    """The zarr group or the bare zarr array at a path, whoever wrote it."""
    import zarr

    with reading(path):
        return zarr.open(zarr_store(path), mode="r")


def dimension_names(array: Any) -> list[str]:
    """What a zarr array of either format calls its axes. It is empty unless all have a name."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(map(str, names)) if names and all(names) else []

"""Finding image files, and the classes that their folders or a manifest give them."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError
from qfl_dask.io.classes import NO_CLASS, one_spelling, typed_classes
from qfl_dask.io.images.decoding import SUFFIXES
from qfl_dask.io.tables import CLASS_COLUMNS, find_column, read_table
from qfl_dask.kernels import Array
from qfl_dask.locations import absolute, files_under, is_url, locate
from qfl_dask.signatures import split_query

Steps = tuple[str, ...]  # the folders from the common root to an image

FILE_COLUMNS = (
    "file", "filename", "path", "filepath", "image", "imagename", "imagepath", "url", "tile",
    "imagefile", "name", "imageid", "id", "image\\label",
)  # fmt: skip

_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not is_clutter(name)


def _walk(folder: str, ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link that leads back up the tree
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
            if not is_clutter(entry.name):
                yield from _walk(entry.path, ancestors | {real})
        elif _is_image(entry.name):
            yield entry.path


def _images_in(folder: str) -> Iterator[str]:
    if not is_url(folder):
        return _walk(folder.removeprefix("file://"))
    paths = sorted(name.split("/") for name in files_under(locate(folder)))
    found = (parts for parts in paths if _is_image(parts[-1]) and not any(map(is_clutter, parts)))
    return ("/".join([folder.rstrip("/"), *parts]) for parts in found)


def matches(pattern: str) -> list[str]:
    if not is_url(pattern):
        pattern = os.path.expanduser(pattern)  # noqa: PTH111 (keeps the rest as typed)
        return sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 (may be absolute)
    url: Any = locate(pattern)
    found = sorted(map(url.fs.unstrip_protocol, url.fs.glob(url.path)))
    *root, _ = pattern.split("/", 3)
    if "@" in root[-1]:  # fsspec's names lack the account of abfs://container@account
        return ["/".join([*root, name.split("/", 3)[3]]) for name in found]
    return found


def _expand(source: str) -> Iterator[str]:
    if locate(source).is_dir():
        yield from _images_in(source)
    elif locate(source).exists():
        yield source
    elif not glob.has_magic(source):
        raise InputError(f"{source} does not exist.")
    else:
        for match in matches(source):
            name = Path(match).name
            if _is_image(name) and (is_url(match) or not Path(match).is_dir()):
                yield match
            elif not is_clutter(name) and locate(match).is_dir():
                yield from _images_in(match)


def find_images(sources: Sequence[str]) -> dict[str, str]:
    """The images in folders, globs and files, each once: absolute path to name as typed."""
    found: dict[str, str] = {}
    for source in sources:
        names = list(_expand(source))
        if (
            len(sources) > 1
            and names == [source]
            and not _is_image(Path(split_query(source)[0]).name)
        ):
            continue  # a stray file that the shell's glob brought along
        if not names:
            raise InputError(f"{source} holds no images (files ending in {', '.join(SUFFIXES)}).")
        for name in names:
            found.setdefault(absolute(name), name)
    if not found:
        raise InputError(f"{sources[0]} and the other inputs are not TIFF, PNG or JPEG images.")
    return found


def _below_groups(steps: dict[str, Steps], named_one_by_one: bool) -> dict[str, Steps]:
    """Pass over folders that group classes, such as train/ and test/, or one for each site."""
    nested = {parts[:2] for parts in steps.values() if len(parts) > 1}
    recurring = [name for name, n in Counter(second for _, second in nested).items() if n > 1]
    is_split = any(first.lower() in _SPLIT_FOLDERS for first, _ in nested) or all(
        parts[0].lower() in _SPLIT_FOLDERS for parts in steps.values() if parts
    )
    if is_split or (len(recurring) > 1 and named_one_by_one):
        return {parent: parts[1:] for parent, parts in steps.items()}
    if len(recurring) > 1:  # site/class or class/year: there is no telling which
        return dict.fromkeys(steps, ())
    return steps


def _as_path(absolute_name: str) -> Path:
    return Path("/", split_query(absolute_name)[0].replace("://", "/"))


def folder_labels(paths: Sequence[str], sources: Sequence[str]) -> list[str]:
    """The class of an image is the first folder on its path that sets it apart from the others."""
    parents = [split_query(path)[0].rpartition("/")[0] for path in paths]
    folders = {parent: _as_path(parent) for parent in set(parents)}
    root = Path(os.path.commonpath(list(folders.values())))
    is_folder = {_as_path(absolute(source)): locate(source).is_dir() for source in sources}
    is_flat = root in is_folder or all(x.parent == root and not is_folder[x] for x in is_folder)
    if len(folders) == 1 and not is_flat:
        root = root.parent  # a tree with a single class folder
    steps = {parent: folder.relative_to(root).parts for parent, folder in folders.items()}
    steps = _below_groups(steps, len(is_folder) > 1 and all(is_folder.values()))
    return list(one_spelling([steps[x][0] if steps[x] else NO_CLASS for x in parents]))


def split_files(table: pd.DataFrame, source: str) -> tuple[Array, pd.DataFrame]:
    """The file in each row of a table, and its other columns."""
    column = find_column(table, FILE_COLUMNS)
    if len(blank := table.index[table[column].fillna("") == ""]):
        raise InputError(f"Line {blank[0]} of {source} names no file in '{column}'.")
    files = table[column].astype(str).to_numpy(object, copy=True)
    for row, name in enumerate(files):
        if "\\" in name:  # from Windows
            files[row] = name.replace("\\", "/")
    return files, table.drop(columns=column)


def read_manifest(path: str) -> tuple[Array, Array]:
    """The file and the class in each row."""
    files, others = split_files(read_table(path, FILE_COLUMNS), path)
    if column := find_column(others, CLASS_COLUMNS):
        return files, typed_classes(others[column])
    return files, np.full(len(files), NO_CLASS, object)

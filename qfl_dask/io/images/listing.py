"""Finding image files, and the classes that their folders give them."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from qfl_dask.errors import InputError
from qfl_dask.io.images.decoding import SUFFIXES

Steps = tuple[str, ...]  # the folders from the common root to an image

UNLABELLED = ""
_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not _is_clutter(name)


def _walk(folder: str, ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link that leads back up the tree
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir():
            if not _is_clutter(entry.name):
                yield from _walk(entry.path, ancestors | {real})
        elif _is_image(entry.name):
            yield entry.path


def _expand(source: str) -> Iterator[str]:
    if Path(source).is_dir():
        yield from _walk(source)
    elif Path(source).exists():
        yield source
    elif not glob.has_magic(source):
        raise InputError(f"{source} does not exist.")
    else:
        for match in sorted(glob.glob(source, recursive=True)):  # noqa: PTH207 (may be absolute)
            if Path(match).is_dir():
                yield from () if _is_clutter(Path(match).name) else _walk(match)
            elif _is_image(Path(match).name):
                yield match


def find_images(sources: Sequence[str]) -> dict[str, str]:
    """The images in folders, globs and files, each once: absolute path to name as typed."""
    found: dict[str, str] = {}
    for source in sources:
        names = list(_expand(source))
        if len(sources) > 1 and names == [source] and not _is_image(Path(source).name):
            continue  # a stray file that the shell's glob brought along
        if not names:
            raise InputError(f"{source} holds no images (files ending in {', '.join(SUFFIXES)}).")
        for name in names:
            found.setdefault(os.path.abspath(name), name)  # noqa: PTH100 (keeps links unresolved)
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


def folder_labels(paths: Sequence[str], sources: Sequence[str]) -> list[str]:
    """The class of an image is the first folder on its path that sets it apart from the others."""
    parents = [path.rpartition(os.sep)[0] or os.sep for path in paths]
    folders = {parent: Path(parent) for parent in set(parents)}
    root = Path(os.path.commonpath(list(folders)))
    named = {Path(os.path.abspath(source)) for source in sources}  # noqa: PTH100 (as in `paths`)
    is_flat = root in named or all(path.parent == root and not path.is_dir() for path in named)
    if len(folders) == 1 and not is_flat:
        root = root.parent  # a tree with a single class folder
    steps = {parent: folder.relative_to(root).parts for parent, folder in folders.items()}
    steps = _below_groups(steps, len(named) > 1 and all(path.is_dir() for path in named))
    return [steps[parent][0] if steps[parent] else UNLABELLED for parent in parents]

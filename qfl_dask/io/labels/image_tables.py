"""Tables of file and class, matched to images."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from qfl_dask.errors import InputError, few
from qfl_dask.io.classes import NO_CLASS, typed_classes
from qfl_dask.io.images.listing import FILE_COLUMNS, read_manifest
from qfl_dask.io.tables import field_among, is_table, read_table
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike, absolute, as_paths, beside, suffix_of


def is_label_table(path: PathLike) -> bool:
    return is_table(path) or suffix_of(path) == ".gpkg"


def _without_suffix(path: str) -> str:
    return path.rpartition(".")[0]


# From the surest way in which a cell can be the ending of an image's path, to the least sure.
_SPELLINGS: tuple[tuple[Callable[[str], str], Callable[[str], str]], ...] = (
    (str, str),
    (str, _without_suffix),
    (str.casefold, str),
    (str.casefold, _without_suffix),
)


def _ending(path: str, n_parts: int) -> str:
    return "/".join(path.rsplit("/", n_parts)[-n_parts:])


class _ImageIndex:
    """Finds the images that a cell names, in a time that does not grow with their number."""

    def __init__(self, files: Array) -> None:
        self.rows: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(files):
            self.rows[name].append(row)
        self.by_ending: dict[tuple[int, int], dict[str, list[str]]] = {}

    @cached_property
    def by_path(self) -> dict[str, str]:
        return {absolute(name): name for name in self.rows}

    def _ending_in(self, ending: str, spelling: int) -> list[str]:
        (recase, shorten), n_parts = _SPELLINGS[spelling], ending.count("/") + 1
        if (index := self.by_ending.get((spelling, n_parts))) is None:
            index = self.by_ending[spelling, n_parts] = defaultdict(list)
            for path, name in self.by_path.items():
                index[_ending(recase(shorten(path)), n_parts)].append(name)
        return index.get(recase(ending), [])

    def find(self, cell: str, table: str) -> list[str]:
        """The images that the cell names in the surest way that names any."""
        if name := self.by_path.get(absolute(beside(table, cell))):
            return [name]
        if cell in self.rows:
            return [cell]
        ways = [(cell.removeprefix("./"), spelling) for spelling in range(len(_SPELLINGS))]
        if cell.startswith("/") or cell[1:3] == ":/":  # a path on the machine that made the table
            ways += [(_ending(cell, n_parts), 2) for n_parts in (3, 2, 1)]
        return next(filter(None, (self._ending_in(*way) for way in ways)), [])


def labels_from_table(
    tables: "PathLike | Sequence[PathLike]", files: Array, field: str | None = None
) -> Array:
    """The class of each of these images, from one table or from several that add up.

    A row names an image by any ending of its path. One with no class is passed over.
    """
    paths, images = as_paths(tables), _ImageIndex(files)
    read = []
    for path in paths:
        own = field
        if field and len(paths) > 1:
            own = field_among(list(read_table(path, FILE_COLUMNS)), field)
        read.append(read_manifest(path, own, needs_classes=True))
    classes = iter(typed_classes(np.concatenate([classes for _, classes in read])))
    labels, origins = np.full(len(files), NO_CLASS, object), dict[str, str]()
    for table, (cells, _) in zip(paths, read, strict=True):
        unknown = []
        for cell, label in zip(cells, classes, strict=False):
            if label == NO_CLASS:
                continue
            if len(found := images.find(cell, table)) > 1:
                raise InputError(f"{cell} in {table} could be {few(found, 3)}. Add its folder.")
            if not found:
                unknown.append(cell)
                continue
            rows, origin = images.rows[found[0]], origins.setdefault(found[0], table)
            if (earlier := labels[rows[0]]) not in (NO_CLASS, label):
                givers = f"{table} gives" if origin == table else f"{origin} and {table} give"
                raise InputError(f"{givers} {cell} two classes, {earlier} and {label}.")
            labels[rows] = label
        if unknown:
            raise InputError(
                f"{table} names files that are not among the images: {few(unknown, 5)}. Correct or "
                "remove those rows."
            )
    return labels

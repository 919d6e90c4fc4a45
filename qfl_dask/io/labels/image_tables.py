"""A table of file and class, matched to images."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from qfl_dask.errors import InputError, few
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.io.images.listing import read_manifest
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike, absolute, beside


def _stem(path: str) -> str:
    name = path.rpartition("/")[2].casefold()
    return name.rpartition(".")[0] or name


def _likeness(cell: str, table: str, name: str) -> int:
    """How surely a table's cell names this image: 0 if it cannot, and higher if surer."""

    def ways() -> Iterator[bool]:
        yield absolute(beside(table, cell)) == absolute(name) or cell == name
        ours, theirs = "/" + cell.removeprefix("./"), "/" + absolute(name)
        for a, b in (ours, theirs), (ours.casefold(), theirs.casefold()):
            yield b.endswith(a)
            yield b.rpartition(".")[0].endswith(a)
        for parts in 3, 2, 1:  # a path on the machine that made the table
            yield is_elsewhere and a.split("/")[-parts:] == b.split("/")[-parts:]

    is_elsewhere = cell.startswith("/") or cell[1:3] == ":/"
    return next((10 - rank for rank, fits in enumerate(ways()) if fits), 0)


def labels_from_table(path: PathLike, files: Array, field: str | None = None) -> Array:
    """The class of each of these images. A row names one by any ending of its path."""
    table = str(path)
    cells, classes = read_manifest(table, field, needs_classes=True)
    by_stem: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, name in enumerate(files):
        by_stem[_stem(name)][name].append(row)
    exact = {absolute(name): name for names in by_stem.values() for name in names}
    labels, unknown = np.full(len(files), NO_CLASS, object), []
    for cell, label in zip(cells[classes != NO_CLASS], classes[classes != NO_CLASS], strict=True):
        if name := exact.get(absolute(beside(table, cell))):
            found = [name]
        else:
            stems = _stem(cell), cell.rpartition("/")[2].casefold()
            fits = {x: _likeness(cell, table, x) for stem in stems for x in by_stem.get(stem, ())}
            best = max(fits.values(), default=0)
            found = [name for name, fit in fits.items() if fit == best > 0]
        if len(found) > 1:
            raise InputError(f"{cell} in {table} could be {few(found, 3)}. Add its folder.")
        if not found:
            unknown.append(cell)
            continue
        rows = by_stem[_stem(found[0])][found[0]]
        if labels[rows[0]] not in (NO_CLASS, label):
            raise InputError(f"{table} gives {cell} two classes, {labels[rows[0]]} and {label}.")
        labels[rows] = label
    if unknown:
        raise InputError(
            f"{table} names files that are not among the images: {few(unknown, 5)}. Correct or "
            "remove those rows."
        )
    return labels

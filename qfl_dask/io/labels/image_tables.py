"""Tables of file and class, or of file and tags, matched to images."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError, few
from qfl_dask.io.classes import NO_CLASS, typed_classes
from qfl_dask.io.images.listing import FILE_COLUMNS, split_files
from qfl_dask.io.labels.tag_tables import (
    SEPARATOR,
    TAG_COLUMNS,
    are_tag_columns,
    as_labels,
    yes_or_no_columns,
)
from qfl_dask.io.tables import (
    CLASS_COLUMNS,
    class_column,
    field_among,
    find_column,
    is_table,
    read_table,
)
from qfl_dask.jobs.notices import notify
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike, absolute, as_paths, beside, suffix_of
from qfl_dask.signatures import unsigned

# Repeated rows mean tags if they give several classes to this many images, and to this share.
_LEAST_SEVERAL, _LEAST_SHARE_SEVERAL = 3, 0.1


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
        return {unsigned(absolute(name)): name for name in self.rows}

    def _ending_in(self, ending: str, spelling: int) -> list[str]:
        (recase, shorten), n_parts = _SPELLINGS[spelling], ending.count("/") + 1
        if (index := self.by_ending.get((spelling, n_parts))) is None:
            index = self.by_ending[spelling, n_parts] = defaultdict(list)
            for path, name in self.by_path.items():
                index[_ending(recase(shorten(path)), n_parts)].append(name)
        return index.get(recase(ending), [])

    def find(self, cell: str, table: str) -> list[str]:
        """The images that the cell names in the surest way that names any."""
        if name := self.by_path.get(unsigned(absolute(beside(table, cell)))):
            return [name]
        if cell in self.rows:
            return [cell]
        ways = [(cell.removeprefix("./"), spelling) for spelling in range(len(_SPELLINGS))]
        if cell.startswith("/") or cell[1:3] == ":/":  # a path on the machine that made the table
            ways += [(_ending(cell, n_parts), 2) for n_parts in (3, 2, 1)]
        return next(filter(None, (self._ending_in(*way) for way in ways)), [])


class _Claims(NamedTuple):
    """What a table says: pairs of an image and a class or a tag, which NO_CLASS leaves open."""

    source: str
    cells: Array  # that name the images
    labels: Array
    columns: Array  # the names of its yes-or-no columns, if it has those
    may_list: bool  # whether the name or the form of its columns says that they hold tags


def _report_blank_rows(count: int, source: str) -> None:
    if count:
        notify(f"{count:,} row(s) of {source} have no label, and are not used.")


def _claims(table: pd.DataFrame, source: str, field: str | None) -> _Claims:
    cells, table = split_files(table, source)
    others, no_columns = list(table), np.empty(0, object)
    field = field or find_column(others, (*CLASS_COLUMNS, *TAG_COLUMNS))
    if field is None and (found := yes_or_no_columns(table, source)):
        # A first column of NO_CLASS marks each row that is labelled, even if with no tag.
        rows, columns = np.nonzero(np.column_stack([found.is_labelled, found.has_tag]))
        _report_blank_rows(int(np.sum(~found.is_labelled)), source)
        names = np.array([NO_CLASS, *found.names], object)
        return _Claims(source, cells[rows], names[columns], names[1:], True)
    column = class_column(dict(table.items()), field, source)
    labels = table[column].set_axis(cells).fillna(NO_CLASS)
    _report_blank_rows(int(np.sum(labels == NO_CLASS)), source)
    if may_list := bool(find_column([column], TAG_COLUMNS)):
        labels = labels.astype(str).str.split(SEPARATOR).explode()
    return _Claims(source, labels.index.to_numpy(object), labels.to_numpy(), no_columns, may_list)


def _matched(claims: _Claims, images: _ImageIndex, unknown: list[str]) -> dict[str, list[Any]]:
    """The distinct labels of each image. Cells that name no image are added to `unknown`."""
    by_cell, by_image = defaultdict[str, list[Any]](list), dict[str, list[Any]]()
    for cell, label in zip(claims.cells, claims.labels, strict=True):
        if label != NO_CLASS or len(claims.columns):
            by_cell[cell].append(label)
    for cell, labels in by_cell.items():
        if len(found := images.find(cell, claims.source)) > 1:
            raise InputError(f"{cell} in {claims.source} could be {few(found, 3)}. Add its folder.")
        if found:
            both = dict.fromkeys(by_image.get(found[0], []) + labels)
            by_image[found[0]] = [label for label in both if label != NO_CLASS]
        else:
            unknown.append(cell)
    return by_image


def _gives_tags(claims: _Claims, labels: dict[str, list[Any]]) -> bool:
    """Whether a table means several tags an image. A few repeated rows are likelier a mistake."""
    n_several = sum(len(own) > 1 for own in labels.values())
    if len(claims.columns) or (claims.may_list and n_several):
        return True
    if n_several < max(_LEAST_SEVERAL, _LEAST_SHARE_SEVERAL * len(labels)):
        return False
    notify(
        f"{claims.source} gives several classes to {n_several:,} of {len(labels):,} images, so its "
        "classes are read as tags, of which an image may have any number."
    )
    return True


def _require_all_answers(tables: list[_Claims], images: list[set[str]]) -> None:
    """Refuse yes-or-no tables that leave a tag unanswered for an image, which would read as no."""
    answered: dict[Any, set[str]] = defaultdict(set)
    for claims, own in zip(tables, images, strict=True):
        for tag in claims.columns:
            answered[tag] |= own
    for claims, own in zip(tables, images, strict=True):
        if len(claims.columns) and (tags := [x for x in answered if not own <= answered[x]]):
            raise InputError(
                f"{claims.source} has no column {few(tags)}, which another table of labels has. "
                "Give every table the same yes-or-no columns, or the same images."
            )


def _typed_alike(tables: list[_Claims]) -> list[_Claims]:
    """The tables with one spelling for each class, and numbers only if all classes are."""
    texts = [part for claims in tables for part in (claims.labels, claims.columns)]
    stops = np.cumsum([len(part) for part in texts])
    parts = iter(np.split(typed_classes(np.concatenate(texts)), stops))
    return [claims._replace(labels=next(parts), columns=next(parts)) for claims in tables]


def _labels_from(tables: list[_Claims], files: Array, unknown: list[str] | None) -> Array:
    images, are_tags, tables = _ImageIndex(files), False, _typed_alike(tables)
    labels, sources = defaultdict[str, list[Any]](list), defaultdict[str, list[str]](list)
    labelled = []
    for claims in tables:
        strays = [] if unknown is None else unknown
        matched = _matched(claims, images, strays)
        if strays and unknown is None:
            raise InputError(
                f"{claims.source} names files that are not among the images: {few(strays, 5)}. "
                "Correct or remove those rows."
            )
        labelled.append(set(matched))
        are_tags |= _gives_tags(claims, matched)
        for name, some in matched.items():
            labels[name] += [label for label in some if label not in labels[name]]
            sources[name].append(claims.source)
    _require_all_answers(tables, labelled)
    if are_tags:
        among = [tag for claims in tables for tag in claims.columns]
        tags: list[Any] = [None] * len(files)
        for name, some in labels.items():
            tags[images.rows[name][0]] = some  # an image that is listed twice is one example
        return as_labels(tags, list(dict.fromkeys(among + sorted(set().union(*labels.values())))))
    classes = np.full(len(files), NO_CLASS, object)
    for name, (first, *others) in labels.items():
        if others:
            givers = " and ".join(sources[name]) + (" give" if sources[name][1:] else " gives")
            raise InputError(
                f"{givers} {name} two classes, {first} and {others[0]}. Remove the wrong one. If "
                "an image may have several, name the column 'tags', in one table."
            )
        classes[images.rows[name]] = first
    return classes


def labels_from_table(
    tables: "PathLike | Sequence[PathLike]",
    files: Array,
    field: str | None = None,
    unknown: list[str] | None = None,
) -> Array:
    """The class or the `ImageTags` of each of these images, from tables that add up.

    A row names an image by any ending of its path. One with no class is counted and passed over.
    One that names no image is refused, unless there is a list `unknown` to add it to.
    """
    paths, claims = as_paths(tables), []
    for path in paths:
        table = read_table(path, FILE_COLUMNS)
        own = field_among(list(table), field) if len(paths) > 1 else field
        claims.append(_claims(table, path, own))
    return _labels_from(claims, files, unknown)


def labels_from_frame(frame: pd.DataFrame, files: Array, field: str | None = None) -> Array:
    """As `labels_from_table`, from a DataFrame with a column of files."""
    claims = _claims(frame.rename(columns=str), "The table of labels", field)
    return _labels_from([claims], files, None)


def may_list_tags(manifest: str) -> bool:
    """Whether a manifest has tags in its columns, or a class for an image that it lists again."""
    files, table = split_files(read_table(manifest, FILE_COLUMNS), manifest)
    if find_column(table, CLASS_COLUMNS):
        return not pd.Index(files).is_unique
    return bool(find_column(table, TAG_COLUMNS) or are_tag_columns(table).any())

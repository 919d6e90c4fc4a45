"""Tables of file and class, or of file and tags, matched to images."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError, few
from qfl_dask.io.classes import NO_CLASS, typed_classes
from qfl_dask.io.images.listing import FILE_COLUMNS, split_files
from qfl_dask.io.labels.image_index import ImageIndex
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
from qfl_dask.locations import PathLike, as_paths, suffix_of

# Repeated rows mean tags if they give several classes to this many images, and to this share.
_LEAST_SEVERAL, _LEAST_SHARE_SEVERAL = 3, 0.1


def is_label_table(path: PathLike) -> bool:
    return is_table(path) or suffix_of(path) == ".gpkg"


class _Entries(NamedTuple):
    """What a table says: pairs of an image and a class or a tag, which NO_CLASS leaves open."""

    source: str
    cells: Array  # that name the images
    labels: Array
    columns: Array  # the names of its yes-or-no columns, if it has those
    may_list: bool  # whether the name or the form of its columns says that they hold tags


def _report_blank_rows(count: int, source: str) -> None:
    if count:
        notify(f"{count:,} row(s) of {source} have no label, and are not used.")


def _entries(table: pd.DataFrame, source: str, field: str | None) -> _Entries:
    cells, table = split_files(table, source)
    others, no_columns = list(table), np.empty(0, object)
    field = field or find_column(others, (*CLASS_COLUMNS, *TAG_COLUMNS))
    if field is None and (found := yes_or_no_columns(table, source)):
        # A first column of NO_CLASS marks each row that is labelled, even if with no tag.
        rows, columns = np.nonzero(np.column_stack([found.is_labelled, found.has_tag]))
        _report_blank_rows(int(np.sum(~found.is_labelled)), source)
        names = np.array([NO_CLASS, *found.names], object)
        return _Entries(source, cells[rows], names[columns], names[1:], True)
    column = class_column(dict(table.items()), field, source)
    labels = table[column].set_axis(cells).fillna(NO_CLASS)
    _report_blank_rows(int(np.sum(labels == NO_CLASS)), source)
    if may_list := bool(find_column([column], TAG_COLUMNS)):
        labels = labels.astype(str).str.split(SEPARATOR).explode()
    return _Entries(source, labels.index.to_numpy(object), labels.to_numpy(), no_columns, may_list)


def _matched(entries: _Entries, images: ImageIndex, unknown: list[str]) -> dict[str, list[Any]]:
    """The distinct labels of each image. Cells that name no image are added to `unknown`."""
    by_cell, by_image = defaultdict[str, list[Any]](list), dict[str, list[Any]]()
    for cell, label in zip(entries.cells, entries.labels, strict=True):
        if label != NO_CLASS or len(entries.columns):
            by_cell[cell].append(label)
    for cell, labels in by_cell.items():
        if len(found := images.find(cell, entries.source)) > 1:
            raise InputError(
                f"{cell} in {entries.source} could be {few(found, 3)}. Add its folder."
            )
        if found:
            both = dict.fromkeys(by_image.get(found[0], []) + labels)
            by_image[found[0]] = [label for label in both if label != NO_CLASS]
        else:
            unknown.append(cell)
    return by_image


def _gives_tags(entries: _Entries, labels: dict[str, list[Any]]) -> bool:
    """Whether a table means several tags an image. A few repeated rows are likelier a mistake."""
    n_several = sum(len(own) > 1 for own in labels.values())
    if len(entries.columns) or (entries.may_list and n_several):
        return True
    if n_several < max(_LEAST_SEVERAL, _LEAST_SHARE_SEVERAL * len(labels)):
        return False
    notify(
        f"{entries.source} gives several classes to {n_several:,} of {len(labels):,} images, so "
        "its classes are read as tags, of which an image may have any number."
    )
    return True


def _require_all_answers(tables: list[_Entries], images: list[set[str]]) -> None:
    """Refuse yes-or-no tables that leave a tag unanswered for an image, which would read as no."""
    answered: dict[Any, set[str]] = defaultdict(set)
    for entries, own in zip(tables, images, strict=True):
        for tag in entries.columns:
            answered[tag] |= own
    for entries, own in zip(tables, images, strict=True):
        if len(entries.columns) and (tags := [x for x in answered if not own <= answered[x]]):
            raise InputError(
                f"{entries.source} has no column {few(tags)}, which another table of labels has. "
                "Give every table the same yes-or-no columns, or the same images."
            )


def _typed_alike(tables: list[_Entries]) -> list[_Entries]:
    """The tables with one spelling for each class, and numbers only if all classes are."""
    texts = [part for entries in tables for part in (entries.labels, entries.columns)]
    stops = np.cumsum([len(part) for part in texts])
    parts = iter(np.split(typed_classes(np.concatenate(texts)), stops))
    return [entries._replace(labels=next(parts), columns=next(parts)) for entries in tables]


def _labels_from(tables: list[_Entries], files: Array, unknown: list[str] | None) -> Array:
    images, are_tags, tables = ImageIndex(files), False, _typed_alike(tables)
    labels, sources = defaultdict[str, list[Any]](list), defaultdict[str, list[str]](list)
    labelled = []
    for entries in tables:
        strays = [] if unknown is None else unknown
        matched = _matched(entries, images, strays)
        if strays and unknown is None:
            raise InputError(
                f"{entries.source} names files that are not among the images: {few(strays, 5)}. "
                "Correct or remove those rows."
            )
        labelled.append(set(matched))
        are_tags |= _gives_tags(entries, matched)
        for name, some in matched.items():
            labels[name] += [label for label in some if label not in labels[name]]
            sources[name].append(entries.source)
    _require_all_answers(tables, labelled)
    if are_tags:
        among = [tag for entries in tables for tag in entries.columns]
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
    paths, entries = as_paths(tables), []
    for path in paths:
        table = read_table(path, FILE_COLUMNS)
        own = field_among(list(table), field) if len(paths) > 1 else field
        entries.append(_entries(table, path, own))
    return _labels_from(entries, files, unknown)


def labels_from_frame(frame: pd.DataFrame, files: Array, field: str | None = None) -> Array:
    """As `labels_from_table`, from a DataFrame with a column of files."""
    entries = _entries(frame.rename(columns=str), "The table of labels", field)
    return _labels_from([entries], files, None)


def may_list_tags(manifest: str) -> bool:
    """Whether a manifest has tags in its columns, or a class for an image that it lists again."""
    files, table = split_files(read_table(manifest, FILE_COLUMNS), manifest)
    if find_column(table, CLASS_COLUMNS):
        return not pd.Index(files).is_unique
    return bool(find_column(table, TAG_COLUMNS) or are_tag_columns(table).any())

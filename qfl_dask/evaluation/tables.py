"""Scoring a finished table of images' classes or tags against their labels."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError, few
from qfl_dask.estimators.tag_heads import OTHER
from qfl_dask.evaluation.metrics import confusion_matrix, summarise
from qfl_dask.evaluation.tags import TagAnswers, summarise_tags
from qfl_dask.io.classes import NO_CLASS, UNCLASSIFIED, as_typed, spelling_key
from qfl_dask.io.images.listing import split_files
from qfl_dask.io.labels.image_tables import is_label_table, labels_from_table
from qfl_dask.io.labels.tag_tables import SEPARATOR, ImageTags, as_labels, as_matrix
from qfl_dask.io.outputs.result_tables import require_table
from qfl_dask.io.tables import find_column, read_table
from qfl_dask.kernels import Array
from qfl_dask.locations import existing, suffix_of

_ANSWER_COLUMNS = ("tags", "label")


def read_answers(path: str) -> pd.DataFrame | None:
    """The table that `predict` wrote for images, as text; or None if the path is anything else."""
    table = pd.DataFrame()
    if "parquet" in suffix_of(path):
        require_table(existing(path))
        with existing(path).open("rb") as file:
            table = pd.read_parquet(file).drop(columns="geometry", errors="ignore")
        table = table.astype("string").fillna(NO_CLASS).astype(object)
    elif is_label_table(path):
        with suppress(InputError):  # it is then taken for maps, whose reader names the cause
            table = read_table(path, ["file"])
    if not find_column(table, ["file"]) or not (column := find_column(table, _ANSWER_COLUMNS)):
        return None
    lists_label_files = "confidence" not in table and all(map(suffix_of, table[column]))
    return None if lists_label_files else table  # which is then a manifest of maps


def _key(name: object) -> str:
    return spelling_key(as_typed(name))


def _probabilities(table: pd.DataFrame, names: Array, source: str) -> Array | None:
    """(images, names) from the columns p_NAME, with 0 where a cell or a name has none."""
    columns = {_key(name[2:]): name for name in table if name.startswith("p_")}
    if not columns:
        return None
    found = np.zeros((len(table), len(names)))
    for number, name in enumerate(names):
        if column := columns.get(_key(name)):
            cells = table[column].str.replace(",", ".").replace(NO_CLASS, "0")
            found[:, number] = pd.to_numeric(cells, errors="coerce")
    if not np.all((found >= 0) & (found <= 1)):
        raise InputError(f"{source} has probabilities that are not numbers from 0 to 1.")
    return found


def _of_tags(
    answers: Array, is_answered: Array, truth: Array, table: pd.DataFrame, source: str
) -> dict[str, Any]:
    if not isinstance(truth[0], ImageTags):
        truth = as_labels([[name] for name in truth], sorted(set(truth)))
    names, (codes, cells) = np.array(truth[0].among), pd.factorize(answers)
    keys = list(map(_key, names))
    given = [{_key(x): x.strip() for x in cell.split(SEPARATOR) if x.strip()} for cell in cells]
    predicted = np.array([[key in some for key in keys] for some in given])[codes]
    if (probabilities := _probabilities(table, names, source)) is not None:
        probabilities[~is_answered] = 0
    found = TagAnswers(as_matrix(truth, truth[0].among), predicted, probabilities)
    result = summarise_tags([found], names)
    unasked = {name for some in given for key, name in some.items() if key not in keys}
    return result | {"not_assessed": result["not_assessed"] + sorted(unasked - {UNCLASSIFIED})}


def _of_classes(answers: Array, truth: Array) -> dict[str, Any]:
    names = {_key(name): as_typed(name) for name in (*set(answers), *sorted(set(truth)))}
    given, true = ([_key(x) for x in pd.unique(y)] for y in (answers, truth))
    kinds = set(given) - {OTHER, UNCLASSIFIED}
    # A model of one kind rightly calls every other class "other".
    merged = sorted(set(true) - kinds) if len(kinds) == 1 and OTHER in {*given} - {*true} else []
    true = [OTHER if key in merged else key for key in true]
    keys = sorted({*given, *true}, key=lambda key: (key == UNCLASSIFIED, key))
    numbers = (
        np.array(list(map(keys.index, distinct)))[pd.factorize(labels)[0]]
        for distinct, labels in ((true, truth), (given, answers))
    )
    counts = confusion_matrix(next(numbers), next(numbers), len(keys))
    result = summarise([counts], np.array([names[key] for key in keys]))
    return result | {"counted_as_other": [names[key] for key in merged]}


def assess_answers(
    table: pd.DataFrame, source: str, labels: Sequence[str], field: str | None
) -> dict[str, Any]:
    """The measures of a table from `read_answers`, as JSON. An unclassified image is a miss."""
    files, table = split_files(table, source)
    if len(twice := files[pd.Index(files).duplicated()]):
        raise InputError(f"{source} has several rows for {few(twice, 3)}. Keep one for each image.")
    unknown: list[str] = []
    truth = labels_from_table(labels, files, field, unknown)
    if not (is_labelled := truth != NO_CLASS).any():
        raise InputError(f"No label in {few(labels)} is for an image of {source}.")
    table, truth = table[is_labelled], truth[is_labelled]
    column = find_column(table, _ANSWER_COLUMNS)
    answers, has_tags = table[column].to_numpy(object), bool(find_column(table, ["tags"]))
    is_missing = table["problem"] != NO_CLASS if "problem" in table else np.zeros(len(table), bool)
    is_missing = np.asarray(is_missing) | ((answers == NO_CLASS) & (not has_tags))
    answers = np.where(is_missing, UNCLASSIFIED, answers)
    is_answered = answers != UNCLASSIFIED
    if has_tags or isinstance(truth[0], ImageTags):
        result = _of_tags(answers, is_answered, truth, table, source)
    else:
        result = _of_classes(answers, truth)
    left_out = {
        "image(s) of the table that have no label": int(np.sum(~is_labelled)),
        "label(s) of images that are not in the table": len(unknown),
    }
    return result | {
        "n_labelled": len(truth),
        "unclassified": float(np.mean(~is_answered)),
        "left_out": {cause: count for cause, count in left_out.items() if count},
    }

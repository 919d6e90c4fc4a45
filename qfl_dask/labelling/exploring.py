"""Exploring an archive without labels, and making labels from its groups."""

from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np
import pandas as pd

from qfl_dask.errors import MAX_SEED, InputError, few, require_integer
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.images.opening import Images
from qfl_dask.io.outputs.staging import staged
from qfl_dask.io.tables import class_column, find_column, read_table, write_csv
from qfl_dask.jobs.scratch import Columns
from qfl_dask.labelling.groups_page import groups_page
from qfl_dask.locations import PathLike, is_path
from qfl_dask.reports.delivery import require_suffix
from qfl_dask.scenes.columns import table_output
from qfl_dask.scenes.exploration import explored
from qfl_dask.scenes.groups import MAX_GROUPS
from qfl_dask.scenes.search import encoded


def _masked_columns(table: pd.DataFrame) -> Columns:
    columns: Columns = {}
    for name, cells in table.drop(columns="file").items():
        kind = cells.dtype.kind
        blank = "" if kind == "O" else 0
        values = cells.to_numpy({"i": int, "f": float, "b": bool}.get(kind, object), na_value=blank)
        columns[str(name)] = np.ma.array(values, mask=cells.isna().to_numpy())
    return columns


@guards_inputs("path", "report")
def explore(
    features: Images,
    path: "PathLike | None" = None,
    *,
    report: "PathLike | None" = None,
    n_groups: int | None = None,
    random_state: int = 0,
    overwrite: bool = False,
) -> pd.DataFrame:
    """The groups, outliers and near-duplicates of an archive, with a row for each image.

    | Column | Holds |
    |---|---|
    | `file` | The image's name in the store |
    | `group`, `typicality` | Its group, from 1 for the largest; and its cosine to their mean |
    | `outlier_score`, `outlier` | How unlike the rest it is; and whether that is over 1 |
    | `duplicate_set` | A number that it shares with its near-duplicates, if it has any |
    | `duplicate_of` | The first file of that set, in the rows of all the others |

    An image that could not be encoded has only its `file`.

    Parameters
    ----------
    features : a feature store, or anyone's (image, feature) embeddings as an array or zarr store.
    path : a .csv, .gpkg or .parquet to write the table to.
    report : an .html page of thumbnails, on which the groups can be named and saved as labels.
    n_groups : how many groups to make. By default, as many as are best separated.
    random_state : the seed of the samples that a large archive is judged by.
    """
    if n_groups is not None:
        require_integer("n_groups", n_groups, 1, MAX_GROUPS)
    require_integer("random_state", random_state, 0, MAX_SEED)
    with table_output(path, overwrite, places=False) as save, ExitStack() as stack:
        if report is not None:
            require_suffix(str(report), ".html", "`report`")
            page = stack.enter_context(staged(report, None, overwrite))
        store, encoder = encoded(features)
        table = explored(store, encoder, n_groups, random_state)
        save(store, np.arange(len(table)), _masked_columns(table) if path else {})
        if report is not None:
            page.write_text(groups_page(table, store), "utf-8")
    return table


def _names_in(path: PathLike) -> dict[str, str]:
    table = read_table(path, ["group"])
    groups = find_column(table, ["group"])
    others = [name for name in table if name != groups]
    names = table[find_column(others, ["name"]) or class_column(others, None, str(path))]
    if len(twice := table[groups][table[groups].duplicated()]):
        raise InputError(f"{path} has group {twice.iloc[0]} twice. Give each one row.")
    return dict(zip(table[groups], names, strict=True))


@guards_inputs("path")
def name_groups(
    table: "pd.DataFrame | PathLike",
    names: "Mapping[int, str] | PathLike",
    path: "PathLike | None" = None,
    *,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Labels, as `file` and `class`, for the images of the named groups. Outliers get none.

    Parameters
    ----------
    table : what `explore` returned, or the .csv that it wrote.
    names : a class for each of some groups; or a .csv of `group` and `class`. Groups may share one.
    path : a .csv to write the labels to, which `scenes train` takes as its `labels`.
    """
    rows = table if isinstance(table, pd.DataFrame) else read_table(table, ["group"])
    source = "The table" if rows is table else str(table)
    if absent := {"file", "group", "outlier"} - set(rows):
        raise InputError(f"{source} has no {few(sorted(absent))}. Give the table of `explore`.")
    given = names if isinstance(names, Mapping) else _names_in(names)
    classes = {str(group): name for group, name in given.items() if name != ""}
    groups = rows["group"].astype(object).map(str).str.removesuffix(".0")
    if not classes:
        raise InputError(f"{names if is_path(names) else '`names`'} names no group.")
    if unknown := classes.keys() - set(groups):
        raise InputError(f"{source} has no group {few(sorted(unknown))}. Correct the names.")
    is_named = groups.isin(list(classes))
    is_outlier = rows["outlier"].astype(str).str.lower().isin(["true", "1"])
    labels = pd.DataFrame({"file": rows["file"], "class": groups.map(classes.get)})
    labels = labels[is_named & ~is_outlier].reset_index(drop=True)
    labels.attrs["n_outliers"] = int(np.sum(is_named & is_outlier))
    if path is not None:
        require_suffix(str(path), ".csv", "A table of labels")
        with staged(path, None, overwrite) as target:
            write_csv(target, [{str(name): cells.tolist() for name, cells in labels.items()}])
    return labels

"""The page of an explored archive: thumbnails of its groups, outliers and near-duplicates."""

from typing import Any

import numpy as np
import pandas as pd

from qfl_dask.kernels import Array
from qfl_dask.reports.pages import data_url, render
from qfl_dask.reports.plates import titled
from qfl_dask.reports.thumbnails import short_name, thumbnails
from qfl_dask.scenes.descriptors import Descriptors
from qfl_dask.signatures import unsigned

_MOST_OF_GROUPS, _MOST_A_GROUP = 1000, 10  # thumbnails
_MOST_OUTLIERS, _MOST_SETS, _MOST_A_SET = 60, 40, 4
_MOST_LABELS = 50_000  # that the page can save
_SIDE = 128


def _spread(rows: Array, count: int) -> Array:
    """Up to `count` of some rows, evenly spaced from the first, and short of the last."""
    count = min(count, len(rows))
    return rows[np.arange(count) * len(rows) // max(count, 1)]


def _groups(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Each group's number and size, and its rows to show and to label, most typical first."""
    by_group = table.sort_values("typicality", ascending=False, kind="stable").groupby("group")
    n_shown = np.clip(_MOST_OF_GROUPS // len(by_group), 1, _MOST_A_GROUP)
    n_labels = _MOST_LABELS if len(table) <= _MOST_LABELS else _MOST_LABELS // len(by_group)
    groups = []
    for number, members in by_group:
        ordinary = members[~members["outlier"]]
        rows = _spread((ordinary if len(ordinary) else members).index.to_numpy(), n_shown)
        files = list(map(str, ordinary["file"][:n_labels]))
        groups.append({"number": number, "size": len(members), "rows": rows, "files": files})
    return groups


def groups_page(table: pd.DataFrame, store: Descriptors) -> str:
    """One HTML file for the table that `explore` made of a store."""
    groups, outliers = _groups(table), table[table["outlier"]]
    n_sets = table["duplicate_set"].nunique()
    numbers = _spread(np.arange(1, n_sets + 1), _MOST_SETS)
    copies = table[table["duplicate_set"].isin(numbers)].groupby("duplicate_set")
    sets = [{"size": len(x), "rows": x.index[:_MOST_A_SET]} for _, x in copies]
    # One picture stands for all the copies of a blank tile.
    is_repeat = outliers["duplicate_set"].notna() & outliers["duplicate_set"].duplicated()
    worst = outliers[~is_repeat]["outlier_score"].nlargest(_MOST_OUTLIERS).index

    shown = np.unique(np.concatenate([worst, *(x["rows"] for x in groups + sets)])).astype(int)
    files = np.array(list(map(str, table["file"].iloc[shown])), object)
    views = thumbnails(store.paths(files).tolist(), _SIDE)
    urls = ["" if view is None else data_url(view) for view in views]
    pictures = {
        row: {"name": short_name(file), "url": url, "score": table["outlier_score"].iloc[row]}
        for row, file, url in zip(shown.tolist(), files, urls, strict=True)
    }
    headline = {
        "Images": len(table),
        "Groups": len(groups),
        "Outliers": len(outliers),
        "Spare copies": int(table["duplicate_of"].notna().sum()),
    }
    if n_missing := int(table["group"].isna().sum()):
        headline["Not encoded"] = n_missing
    return render(
        "labelling/groups.html",
        title=titled("Groups, outliers and near-duplicates", store.source),
        headline=headline,
        groups=groups,
        files=[[unsigned(file) for file in group["files"]] for group in groups],
        is_partial=len(table) > _MOST_LABELS,
        outliers=worst,
        sets=sets,
        n_sets=n_sets,
        pictures=pictures,
    )

"""What an archive shows without labels: its groups, outliers and near-duplicates."""

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.kernels import Array
from qfl_dask.scenes.columns import column
from qfl_dask.scenes.descriptors import Descriptors
from qfl_dask.scenes.duplicates import find_duplicates
from qfl_dask.scenes.explored_rows import ExploredRows
from qfl_dask.scenes.groups import find_groups
from qfl_dask.scenes.outliers import outlier_scores

_DECIMALS = 3


def _pixel_statistics(encoder: Encoder) -> slice:
    """The columns that hold brightness and contrast, which give junk away."""
    count = encoder.n_statistics
    return slice(-count, None) if count else slice(0)


def _by_size(sets: Array) -> Array:
    """The same sets, numbered from 1 by falling size, and then by their first rows."""
    indices = pd.factorize(sets)[0]
    order = np.argsort(-np.bincount(indices), kind="stable")
    return np.asarray(np.argsort(order)[indices] + 1)


def explored(store: Descriptors, encoder: Encoder, n_groups: int | None, seed: int) -> pd.DataFrame:
    """The table that `explore` describes."""
    rows = ExploredRows.read(store, encoder.is_histogram, _pixel_statistics(encoder))
    if n_groups and n_groups > len(rows):
        raise InputError(
            f"{store.source} has {len(rows):,} distinct images, too few for {n_groups:,} groups. "
            "Lower `n_groups`."
        )

    def paths(some: Array) -> Array:
        return store.paths(column(store, "file", some))

    groups, scores = find_groups(rows, n_groups, seed), outlier_scores(rows, seed)
    duplicates = find_duplicates(rows, paths if store.codebook else None, seed)

    files = column(store, "file", np.arange(len(store)))
    known = np.flatnonzero(rows.of_images >= 0)
    own = rows.of_images[known]
    sets = _by_size(duplicates.sets[own])
    has_copies = np.bincount(sets)[sets] > 1
    originals = known[np.unique(sets, return_index=True)[1]][sets - 1]
    columns = {
        "group": pd.array(_by_size(groups.indices[own]), "Int64"),
        "typicality": groups.typicality[own].astype(float).round(_DECIMALS),
        "outlier_score": (rounded := scores[own].astype(float).round(_DECIMALS)),
        "outlier": rounded > 1,
        "duplicate_set": pd.arrays.IntegerArray(sets, ~has_copies),
        "duplicate_of": np.where(originals == known, None, files[originals]),
    }
    table = pd.DataFrame(columns, known)
    table = table.reindex(pd.RangeIndex(len(store)))
    table["outlier"] = table["outlier"].eq(True)
    table.insert(0, "file", files)
    table.attrs["n_unchecked"] = duplicates.n_unchecked
    return table

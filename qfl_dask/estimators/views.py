"""Views of a table: some of its groups of columns, each scaled to a share of the variance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.band_limits import fences_of, sorted_columns
from qfl_dask.kernels.patch_basis import principal_components
from qfl_dask.kernels.strata import at_most

_MOST_ROWS, _ROWS_A_CLASS = 3000, 200
_SHARE_OF_ANOTHER_GROUP = 2

SPECTRUM = "spectrum"  # the group that describes a pixel alone

Shares: TypeAlias = dict[str, float]  # of a view's variance, for each group of features


def views_of(groups: Array, known: Mapping[str, Shares]) -> dict[str, Shares]:
    """Those of the `known` views that a table with these groups allows, without repeats.

    A group that none of them has joins the view "all", and gets one of its own.
    """
    present = list(dict.fromkeys(groups.tolist()))
    others = [name for name in present if not any(name in view for view in known.values())]
    wanted = {**known, "all": known["all"] | dict.fromkeys(others, _SHARE_OF_ANOTHER_GROUP)}
    for name in others:
        is_taken = wanted.get(name, {}).keys() & present
        wanted[f"{name} alone" if is_taken else name] = {name: 1.0}
    views: dict[str, Shares] = {}
    for name, shares in wanted.items():
        own = {group: share for group, share in shares.items() if group in present}
        if own and own.keys() not in [view.keys() for view in views.values()]:
            views[name] = own
    return views


def view_columns(scales: Array) -> Array:
    """The columns in a view. A view in which nothing varies has the first, with a factor of 0."""
    return np.flatnonzero(scales) if scales.any() else np.zeros(1, int)


def _centred(table: Array, fences: Array, centre: Array) -> Array:
    """float32 rows about `centre`, with their strays brought within the fences."""
    rows = table.clip(*fences.astype(table.dtype))
    rows -= centre.astype(table.dtype)
    return np.asarray(rows, np.float32)


def _mean_squares(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", rows, rows, dtype=float) / len(rows))


@dataclass(frozen=True)
class Population:
    """Rows like those that will be classified. They set each column's centre and scale.

    A few polygons cannot: a wide feature hardly varies within one, and so would seem very precise.
    """

    rows: Array  # (rows, columns) float32, centred, with strays brought within the fences
    centre: Array
    fences: Array
    deviations: Array

    @classmethod
    def of(cls, unlabelled: Array, labelled: Array, targets: Array) -> Self:
        """From a sample of the population, and the labelled rows with their classes."""
        unlabelled = at_most(_MOST_ROWS, unlabelled)
        both = np.vstack([unlabelled, at_most(_MOST_ROWS, labelled)])
        fences = fences_of(both)
        for number in range(targets.max() + 1):  # a class is no stray, however rare and extreme
            own = at_most(_ROWS_A_CLASS, np.flatnonzero(targets == number))
            low, high = sorted_columns(labelled[own]).T[[len(own) // 4, -1 - len(own) // 4]]
            fences[0] = np.minimum(fences[0], low - 3 * (high - low))
            fences[1] = np.maximum(fences[1], high + 3 * (high - low))
        centre = unlabelled.clip(*fences.astype(both.dtype)).mean(axis=0, dtype=float)
        both = _centred(both, fences, centre)
        rows = both[: len(unlabelled)]
        # A little of the labels' own spread, in case a column varies only where they are.
        variances = _mean_squares(rows) + 1e-3 * _mean_squares(both - both.mean(axis=0))
        return cls(rows, centre, fences, np.sqrt(variances) * (both != both[0]).any(axis=0))

    def centred(self, table: Array) -> Array:
        """float32 rows less the population's centre, with strays brought within its fences."""
        return _centred(table, self.fences, self.centre)

    def scales(self, groups: Array, shares: Mapping[str, float]) -> Array:
        """Each column's factor in a view, which puts two rows about 1 apart. 0 leaves it out."""
        varies, of_columns = self.deviations > 0, np.zeros(len(groups))
        for name, share in shares.items():
            own = (groups == name) & varies
            of_columns[own] = share / max(own.sum(), 1)
        total = 2 * of_columns.sum() or 1
        return np.asarray(np.sqrt(of_columns / total) / np.where(varies, self.deviations, 1))

    def rotation(self, scales: Array, labelled: Array, n_components: int) -> tuple[Array, Array]:
        """A view's columns, and its leading principal components as float32 (components, columns).

        The centred `labelled` rows count too, so that a rare class keeps its direction.
        """
        columns = view_columns(scales)
        labelled = at_most(len(self.rows), labelled)
        factors = scales[columns].astype(np.float32)
        parts = (rows.take(columns, axis=1) * factors for rows in (self.rows, labelled))
        scatter = np.sum([part.T @ part for part in parts], axis=0, dtype=float)
        axes = principal_components(scatter)[1][:, :n_components]
        return columns, axes.T.astype(np.float32) * factors

"""Views of a table: some of its groups of columns, each scaled to a share of the variance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.band_limits import fences_of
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
    wanted = {**known, **{name: {name: 1.0} for name in others if name != "all"}}
    wanted["all"] = known["all"] | dict.fromkeys(others, _SHARE_OF_ANOTHER_GROUP)
    views: dict[str, Shares] = {}
    for name, shares in wanted.items():
        own = {group: share for group, share in shares.items() if group in present}
        if own and own.keys() not in [view.keys() for view in views.values()]:
            views[name] = own
    return views


def view_columns(scales: Array) -> Array:
    """The columns in a view. A view in which nothing varies has the first, with a factor of 0."""
    return np.flatnonzero(scales) if scales.any() else np.zeros(1, int)


@dataclass(frozen=True)
class Population:
    """Rows like those that will be classified. They set each column's centre and scale.

    A few polygons cannot: a wide feature hardly varies within one, and so would seem very precise.
    """

    rows: Array  # (rows, columns), centred, with strays brought within the fences
    centre: Array
    fences: Array
    deviations: Array

    @classmethod
    def of(cls, unlabelled: Array, labelled: Array, targets: Array) -> Self:
        unlabelled = at_most(_MOST_ROWS, unlabelled)
        fences = fences_of(both := np.vstack([unlabelled, at_most(_MOST_ROWS, labelled)]))
        for number in range(targets.max() + 1):  # a class is no stray, however rare and extreme
            own = np.sort(at_most(_ROWS_A_CLASS, labelled[targets == number]), axis=0)
            low, high = own[len(own) // 4], own[-1 - len(own) // 4]
            margin = 3 * (high - low)
            fences = np.array(
                [np.minimum(fences[0], low - margin), np.maximum(fences[1], high + margin)]
            )
        rows = unlabelled.clip(*fences)
        centre = rows.mean(axis=0)
        # A little of the labels' own spread, in case a column varies only where they are.
        variances = rows.var(axis=0) + 1e-3 * both.clip(*fences).var(axis=0)
        return cls(rows - centre, centre, fences, np.sqrt(variances) * (np.ptp(both, axis=0) > 0))

    def centred(self, table: Array) -> Array:
        """Other rows, treated as these were."""
        return np.asarray(table.clip(*self.fences) - self.centre)

    def scales(self, groups: Array, shares: Mapping[str, float]) -> Array:
        """Each column's factor in a view, which puts two rows about 1 apart. 0 leaves it out."""
        varies, of_columns = self.deviations > 0, np.zeros(len(groups))
        for name, share in shares.items():
            own = (groups == name) & varies
            of_columns[own] = share / max(own.sum(), 1)
        total = 2 * of_columns.sum() or 1
        return np.asarray(np.sqrt(of_columns / total) / np.where(varies, self.deviations, 1))

    def rotation(self, scales: Array, labelled: Array, n_components: int) -> tuple[Array, Array]:
        """A view's columns, and its leading principal components as (components, those columns).

        The centred `labelled` rows count too, so that a rare class keeps its direction.
        """
        columns = view_columns(scales)
        labelled = at_most(len(self.rows), labelled)
        sample = np.vstack([self.rows[:, columns], labelled[:, columns]]) * scales[columns]
        axes = principal_components(sample.T @ sample)[1][:, :n_components]
        return columns, axes.T * scales[columns]

"""How unlike its training rows a row is. This serves any table of features, and any classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from qfl_dask.estimators.landmark_data import landmark_data, read_landmarks
from qfl_dask.estimators.regions import RegionRows
from qfl_dask.estimators.views import Population
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array, landmarks
from qfl_dask.kernels.clustering import cluster_centres
from qfl_dask.kernels.landmarks import SOFTENING, LandmarkModel
from qfl_dask.kernels.neighbours import distances_across_regions, squared_distances_to
from qfl_dask.kernels.panels import centred_panels
from qfl_dask.kernels.strata import at_most

_N_COMPONENTS, _MOST_LANDMARKS, _MOST_COMPARED = 12, 192, 1000

# The limit is the largest of three distances. Two random rows of the population are 1 apart.
_LEAST_LIMIT = 0.77
_TIMES_HELD_OUT = 1.5  # the median from a labelled row to the nearest in another region
_TIMES_POPULATION = 2.3  # the median from an unlabelled row to the nearest landmark


def _held_out_distances(points: Array, regions: Array) -> Array:
    """For some rows, how far the nearest row of another region is."""
    some = (at_most(_MOST_COMPARED, x) for x in (points, regions))
    nearest = distances_across_regions(*some).min(axis=1)
    return np.asarray(np.sqrt(nearest[np.isfinite(nearest)] + SOFTENING))


@dataclass(frozen=True, eq=False)
class Novelty:
    """A row's distance from the nearest of some landmarks among the training rows, over a limit.

    So a row whose novelty is over 1 is plainly unlike all of them.
    """

    centre: Array  # (columns,) float64
    model: LandmarkModel
    limit: float

    @classmethod
    @one_blas_thread
    def fit(
        cls,
        table: Array,
        labels: RegionRows,
        unlabelled: Array,
        groups: Array,
        shares: Mapping[str, float],
        most_landmarks: int = _MOST_LANDMARKS,
    ) -> Self:
        """Learn from a table of the rows that `labels` uses, and from a sample of the population.

        `shares` says how much each of the columns' `groups` counts.
        """
        population = Population.of(unlabelled, table, labels.targets)
        table = population.centred(table)
        scales = population.scales(groups, shares)
        columns, rotation = population.rotation(scales, table, _N_COMPONENTS)
        points, others = (x.take(columns, axis=1) @ rotation.T for x in (table, population.rows))
        count = min(labels.n_landmarks, most_landmarks)
        marks = cluster_centres(points, labels.weights, count, np.random.default_rng(0))
        nearest = np.sqrt(squared_distances_to(others, marks).min(axis=1) + SOFTENING)
        held_out = _held_out_distances(points, labels.regions)
        limit = max(
            _LEAST_LIMIT,
            _TIMES_HELD_OUT * float(np.median(held_out)) if len(held_out) else 0,
            _TIMES_POPULATION * float(np.median(nearest)),
        )
        model = LandmarkModel.of(columns, rotation, marks, np.empty((0, len(marks))), np.empty(0))
        return cls(population.centre, model, limit)

    @cached_property
    def _compiled(self) -> landmarks.Compiled:
        return landmarks.Compiled.of(self.model)

    def measure(self, parts: Sequence[Array]) -> Array:
        """float32 (rows,), from the columns in parts of (columns, rows)."""
        table = centred_panels(parts, self.centre)
        return landmarks.apply(self._compiled, table, parts[0].shape[1])[1] / np.float32(self.limit)

    def to_data(self, prefix: str) -> ModelData:
        own = ModelData({prefix: {"limit": self.limit}}, {f"{prefix}_centre": self.centre})
        return own | landmark_data(self.model, prefix)

    @classmethod
    def from_data(cls, data: ModelData, prefix: str, n_columns: int) -> Self:
        model, limit = read_landmarks(data, prefix, n_columns, 0), data.fields[prefix]["limit"]
        if not len(model.landmarks) or not 0 < limit < np.inf:
            raise ValueError(f"its {prefix} has no landmarks or no limit")
        return cls(data.array(f"{prefix}_centre", np.float64, n_columns), model, float(limit))

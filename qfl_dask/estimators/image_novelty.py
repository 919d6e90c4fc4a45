"""How unlike the labelled images an image is, from its row of the compact embedding."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qfl_dask.estimators.novelty import Novelty
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array
from qfl_dask.kernels.cosines import unit_rows
from qfl_dask.kernels.landmarks import LandmarkModel, softened_distances

MOST_LANDMARKS = 480

_PREFIXES = "novelty_of_statistics", "novelty_of_embedding"
_PRIOR_ROWS, _RIDGE = 10, 0.01  # the statistics' covariance is shrunk toward no correlation
_TIMES_MEDIAN, _LEAST_DEVIATIONS = 2.05, 4.5
_N_COMPONENTS = 64  # later ones favour the very images that the embedding was learned from
_CONTENT_MARGIN, _LEAST_CONTENT, _UNTESTED_CONTENT = 0.04, 0.8, 1.45


def _viewed(rows: Array, n_statistics: int) -> Array:
    """The leading components at unit length, and then the statistics."""
    content = rows[:, :-n_statistics][:, :_N_COMPONENTS]
    return np.hstack([unit_rows(content), rows[:, -n_statistics:]])


def _high(distances: Array) -> float:
    """What few of the distances pass: five of them, or one in two hundred."""
    return float(np.quantile(distances, np.clip(1 - 5 / len(distances), 0.5, 0.995)))


def _around(marks: Array, columns: Array, rotation: Array, width: int, limit: float) -> Novelty:
    model = LandmarkModel.of(columns, rotation, marks, np.empty((0, len(marks))), np.empty(0))
    return Novelty(np.zeros(width), model, limit)


def _of_statistics(labelled: Array, population: Array, columns: Array, unit: float) -> Novelty:
    """Junk has a contrast or a colour, or a mixture of them, that no labelled image comes near."""
    scores = (population[:, columns] / unit).clip(-3, 3)
    scores -= scores.mean(axis=0)
    prior = _PRIOR_ROWS * np.eye(len(columns))
    variances, axes = np.linalg.eigh((scores.T @ scores + prior) / (len(scores) + _PRIOR_ROWS))
    rotation = (axes / np.sqrt(variances + _RIDGE)).T / unit
    points = labelled[:, columns] @ rotation.T
    distances = softened_distances(points, points[:MOST_LANDMARKS])
    np.fill_diagonal(distances, np.inf)
    held_out = distances.min(axis=1)
    limit = max(_TIMES_MEDIAN * float(np.median(held_out)), _high(held_out), _LEAST_DEVIATIONS)
    return _around(points[:MOST_LANDMARKS], columns, rotation, labelled.shape[1], limit)


def _of_content(labelled: Array, targets: Array, columns: Array) -> Novelty:
    """An unseen class is farther from every class's mean than labelled images are from theirs."""
    points, counts = labelled[:, columns], np.bincount(targets)
    sums = np.eye(len(counts))[targets].T @ points
    distances = softened_distances(points, unit_rows(sums))
    others = unit_rows(sums[targets] - points)  # each image's own class, without it
    distances[np.arange(len(points)), targets] = np.linalg.norm(points - others, axis=1)
    held_out = distances.min(axis=1)[counts[targets] > 1]
    limit = _UNTESTED_CONTENT
    if len(held_out) >= 20:
        highest = np.quantile(held_out, 0.995 if len(held_out) > 400 else 0.98)
        limit = max(float(highest) + _CONTENT_MARGIN, _LEAST_CONTENT)
    marks = unit_rows(sums[counts > 0])
    return _around(marks, columns, np.eye(len(columns)), labelled.shape[1], limit)


@dataclass(frozen=True, eq=False)
class ImageNovelty:
    """The larger of two `Novelty` measures: by an image's statistics, and by its content."""

    n_statistics: int  # the last columns of a row
    views: tuple[Novelty, ...]

    @classmethod
    def fit(
        cls, labelled: Array, targets: Array, unlabelled: Array, n_statistics: int, unit: float
    ) -> Self:
        """Learn from labelled rows, of which the first become landmarks, and unlabelled ones.

        The statistics have a deviation of about `unit`.
        """
        labelled, unlabelled = (_viewed(x, n_statistics) for x in (labelled, unlabelled))
        content, statistics = np.split(np.arange(labelled.shape[1]), [-n_statistics])
        population = np.vstack([labelled, unlabelled])
        of_statistics = _of_statistics(labelled, population, statistics, unit)
        return cls(n_statistics, (of_statistics, _of_content(labelled, targets, content)))

    def measure(self, rows: Array) -> Array:
        """float32 (rows,). Over 1, an image is plainly unlike all the labelled ones."""
        columns = [_viewed(rows, self.n_statistics).T]
        return np.asarray(np.max([view.measure(columns) for view in self.views], axis=0))

    def to_data(self) -> ModelData:
        first, second = map(Novelty.to_data, self.views, _PREFIXES)
        return first | second

    @classmethod
    def from_data(cls, data: ModelData, n_features: int, n_statistics: int) -> Self:
        width = _viewed(np.ones((1, n_features)), n_statistics).shape[1]
        return cls(n_statistics, tuple(Novelty.from_data(data, x, width) for x in _PREFIXES))

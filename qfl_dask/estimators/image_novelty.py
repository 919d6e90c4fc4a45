"""How unlike the labelled images an image is, from its row of the compact embedding."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qfl_dask.estimators.novelty import Novelty
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array
from qfl_dask.kernels.cosines import unit_rows
from qfl_dask.kernels.landmarks import LandmarkModel, softened_distances
from qfl_dask.kernels.strata import balanced_sample

MOST_LANDMARKS = 480

_PREFIXES = "novelty_of_statistics", "novelty_of_embedding"
_PRIOR_ROWS, _RIDGE = 10, 0.01  # the statistics' covariance is shrunk toward no correlation
_TIMES_MEDIAN, _LEAST_DEVIATIONS = 2.05, 4.5
_USUAL = 0.85  # the novelty up to which an unlabelled image is learned from
_N_COMPONENTS = 64  # later ones favour the very images that the embedding was learned from
_CONTENT_MARGIN, _LEAST_CONTENT, _UNTESTED_CONTENT = 0.04, 0.8, 1.45


def _viewed(rows: Array, n_statistics: int) -> Array:
    """The leading components at unit length, and then the statistics."""
    content = rows[:, :-n_statistics][:, :_N_COMPONENTS]
    return np.hstack([unit_rows(content), rows[:, -n_statistics:]])


def _high(distances: Array) -> float:
    """The distance that five exceed, or one in 200 if that is more. At least their median."""
    return float(np.quantile(distances, np.clip(1 - 5 / len(distances), 0.5, 0.995)))


def _around(marks: Array, columns: Array, rotation: Array, width: int, limit: float) -> Novelty:
    model = LandmarkModel.of(columns, rotation, marks, np.empty((0, len(marks))), np.empty(0))
    return Novelty(np.zeros(width), model, limit)


def _whitening(offsets: Array) -> Array:
    """The matrix that gives these centred rows of statistics unit covariance."""
    prior = _PRIOR_ROWS * np.eye(offsets.shape[1])
    variances, axes = np.linalg.eigh((offsets.T @ offsets + prior) / (len(offsets) + _PRIOR_ROWS))
    return np.asarray(axes / np.sqrt(variances + _RIDGE))


def _of_statistics(
    labelled: Array, targets: Array, population: Array, n_statistics: int, unit: float
) -> Novelty:
    """Novelty by an image's statistics. `population` begins with the labelled rows.

    Junk has a contrast or colour that no labelled image comes near, or that belies its content. So
    the statistics count twice: as they are, and less what a regression on the content expects.
    """
    content, scores = np.hsplit(population, [-n_statistics])
    content, scores = (x - x.mean(axis=0) for x in (content, (scores / unit).clip(-3, 3)))
    solver = np.linalg.solve(content.T @ content + np.eye(content.shape[1]), content.T)
    slopes, leverages = solver @ scores, np.vecdot(content, solver.T)[:, None]
    residuals = scores - content @ slopes
    left_out = residuals / (1 - leverages)
    plain, unexpected = _whitening(scores), _whitening(left_out)
    of_content = np.hstack([np.zeros_like(slopes), -slopes @ unexpected])
    rotation = np.vstack([of_content, np.hstack([plain, unexpected]) / unit]) / np.sqrt(2)
    points = labelled @ rotation
    as_if_new = points.copy()
    as_if_new[:, n_statistics:] += (left_out - residuals)[: len(points)] @ unexpected / np.sqrt(2)
    marks = balanced_sample(targets, MOST_LANDMARKS, np.random.default_rng(0))
    distances = softened_distances(as_if_new, points[marks])
    distances[marks, np.arange(len(marks))] = np.inf
    held_out, limit = distances.min(axis=1), _LEAST_DEVIATIONS
    if len(marks) > 1:  # a lone image has no other to be compared with
        limit = max(_TIMES_MEDIAN * float(np.median(held_out)), _high(held_out), limit)
    width = labelled.shape[1]
    return _around(points[marks], np.arange(width), rotation.T, width, limit)


def _of_content(labelled: Array, targets: Array, columns: Array) -> Novelty:
    """Novelty by the distance to the nearest class's mean, over that of held-out images."""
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
        """Learn from labelled rows and unlabelled ones.

        The statistics have a deviation of about `unit`.
        """
        labelled, unlabelled = (_viewed(x, n_statistics) for x in (labelled, unlabelled))
        content = np.arange(labelled.shape[1] - n_statistics)
        of_statistics = _of_statistics(labelled, targets, labelled, n_statistics, unit)
        if len(unlabelled):  # less any junk among them, which would widen what counts as usual
            usual = unlabelled[of_statistics.measure([unlabelled.T]) <= _USUAL]
            population = np.vstack([labelled, usual])
            of_statistics = _of_statistics(labelled, targets, population, n_statistics, unit)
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

"""The members of the kernel ensembles. Each also scores the regions that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qfl_dask.estimators.regions import NEVER_HELD_OUT, RegionRows
from qfl_dask.estimators.views import Population, view_columns
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.clustering import cluster_centres
from qfl_dask.kernels.cross_validated_ridge import Fold, best_ridge_fit
from qfl_dask.kernels.landmarks import LandmarkModel, softened_distances

_SCENE_SHARE, _DIAGONAL_SHARE = 0.1, 0.02  # of the scene's covariance, added to that within classes
_LEAST_PENALTY = 1e-3  # or landmarks that nearly coincide would get huge weights, to fit rounding


@dataclass(frozen=True)
class TrainingRows:
    """What every member learns from."""

    table: Array  # (rows, features) float32, centred on the population
    labels: RegionRows
    population: Population
    truth: Array  # (rows, scores), centred


class Member(NamedTuple):
    model: LandmarkModel
    held_out_scores: Array  # (rows, scores), each from a fit without the row's fold


def _linear_model(columns: Array, directions: Array, intercepts: Array) -> LandmarkModel:
    """The model whose scores are `directions @ x[columns] + intercepts`."""
    count = len(directions)
    return LandmarkModel.of(columns, directions, np.empty((0, count)), np.eye(count), intercepts)


class _DistanceBasis:
    """Terms for a kernel that is minus the distance: it has no width to tune.

    The first term is the intercept's. Each other is the distance to a landmark, less that to the
    nearest landmark before it. So the landmarks' weights sum to zero, which bounds a score far
    from the labels, and the terms differ enough from each other for float32.
    """

    def __init__(self, landmarks: Array) -> None:
        self.landmarks = landmarks
        between = softened_distances(*[landmarks.astype(float)] * 2)
        self.parents = np.where(np.tri(len(between), k=-1, dtype=bool), between, np.inf).argmin(1)
        between -= between[self.parents]
        self.penalty = (between.take(self.parents, axis=1) - between).astype(np.float32)
        self.penalty.flat[:: len(between) + 1] += _LEAST_PENALTY

    def terms(self, points: Array) -> Array:
        terms = softened_distances(self.landmarks, points)
        terms -= terms[self.parents]
        terms[0] = 1
        return terms

    def weights(self, coefficients: Array) -> Array:
        """(scores, landmarks) from (scores, terms)."""
        weights = coefficients.astype(float)
        weights[:, 0] = 0
        np.subtract.at(weights.T, self.parents[1:], coefficients.T[1:])
        return weights


class _LinearBasis:
    """The terms of a linear model: the intercept's, and the coordinates."""

    def __init__(self, n_coordinates: int) -> None:
        self.landmarks = np.empty((0, n_coordinates))
        self.penalty = np.diag([_LEAST_PENALTY] + [1] * n_coordinates).astype(np.float32)

    def terms(self, points: Array) -> Array:
        return np.insert(points.T, 0, 1, axis=0)

    def weights(self, coefficients: Array) -> Array:
        return coefficients[:, 1:]


@one_blas_thread
def ridge_member(
    rows: TrainingRows,
    scales: Array,
    n_components: int,
    n_landmarks: int,
    ridges: Sequence[float],
    seed: list[int],
) -> Member:
    """Kernel ridge regression in a view's principal components, with the ridge that tests best.

    Without landmarks it is linear.
    """
    labels = rows.labels
    columns, rotation = rows.population.rotation(scales, rows.table, n_components)
    points = rows.table.take(columns, axis=1) @ rotation.T
    basis: _DistanceBasis | _LinearBasis = _LinearBasis(len(rotation))
    if n_landmarks:
        random = np.random.default_rng(seed)
        basis = _DistanceBasis(cluster_centres(points, labels.weights, n_landmarks, random))
    parts = filter(len, [*labels.held_out, np.flatnonzero(labels.folds == NEVER_HELD_OUT)])
    folds = [Fold.of(x, basis.terms(points[x]), labels.weights, rows.truth) for x in parts]
    n_tested = len(labels.held_out)
    fit = best_ridge_fit(folds, n_tested, basis.penalty, ridges, labels.weights, rows.truth)
    weights, intercepts = basis.weights(fit.coefficients), fit.coefficients[:, 0]
    if not n_landmarks:
        return Member(_linear_model(columns, weights @ rotation, intercepts), fit.held_out_scores)
    model = LandmarkModel.of(columns, rotation, basis.landmarks, weights, intercepts)
    return Member(model, fit.held_out_scores)


@one_blas_thread
def discriminant_member(rows: TrainingRows, scales: Array) -> Member:
    """Fisher's linear discriminant, whose scores are logits.

    A few polygons show little of how a class varies, so some of the scene's covariance is added.
    """
    columns, labels = view_columns(scales), rows.labels
    table, scene = (x[:, columns] * scales[columns] for x in (rows.table, rows.population.rows))
    total = scene.T @ scene / len(scene)
    floor = _SCENE_SHARE * total + np.diag(_DIAGONAL_SHARE * total.diagonal() + 1e-9)
    membership = labels.targets == np.arange(labels.n_classes)[:, None]

    def fit(weights: Array) -> tuple[Array, Array]:
        sizes, weighted = np.bincount(labels.targets, weights), table * weights[:, None]
        means = membership @ weighted / sizes[:, None]
        within = (weighted.T @ table - means.T * sizes @ means) / sizes.sum()
        directions = np.linalg.solve(within + floor, means.T).T
        return directions, -0.5 * np.sum(directions * means, axis=1)

    held_out_scores = np.zeros(rows.truth.shape)
    for number, fold in enumerate(labels.held_out):
        directions, intercepts = fit(labels.weights * (labels.folds != number))
        held_out_scores[fold] = table[fold] @ directions.T + intercepts
    directions, intercepts = fit(labels.weights)
    return Member(_linear_model(columns, directions * scales[columns], intercepts), held_out_scores)

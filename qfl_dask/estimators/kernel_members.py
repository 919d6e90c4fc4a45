"""The members of a `KernelRotationEnsemble`. Each also scores the regions that it has not seen."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from qfl_dask.estimators.regions import RegionRows
from qfl_dask.estimators.views import Population, view_columns
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.clustering import kmeans
from qfl_dask.kernels.landmarks import LandmarkModel, softened_distances

_SCENE_SHARE, _DIAGONAL_SHARE = 0.1, 0.02  # of the scene's covariance, added to that within classes


@dataclass(frozen=True)
class TrainingRows:
    """What every member learns from."""

    table: Array  # (rows, features), centred on the population
    labels: RegionRows
    population: Population

    @property
    def truth(self) -> Array:
        """(rows, classes): 1 for a row's own class and else 0, less the mean."""
        n_classes = self.labels.n_classes
        return np.asarray(np.eye(n_classes)[self.labels.targets] - 1 / n_classes)


class Member(NamedTuple):
    model: LandmarkModel
    held_out_scores: Array  # (rows, classes), each from a fit without the row's fold


@one_blas_thread
def kernel_member(
    rows: TrainingRows,
    scales: Array,
    n_components: int,
    n_landmarks: int,
    ridge: float,
    seed: list[int],
) -> Member:
    """Kernel ridge regression onto the classes, in the principal components of some features.

    The kernel is minus the distance. It has no width to tune, and is bounded far from the labels.
    A score is a weighted sum of the distances to the landmarks, with weights that sum to zero.
    """
    columns, rotation = rows.population.rotation(scales, rows.table, n_components)
    points = rows.table[:, columns] @ rotation.T
    landmarks, _ = kmeans(points, rows.labels.weights, n_landmarks, np.random.default_rng(seed))
    # Column j weighs landmark j by 1 and the first by −1. The first column is the intercept.
    distances = softened_distances(points, landmarks)
    design = distances - distances[:, :1]
    design[:, 0] = 1
    between = softened_distances(landmarks, landmarks)
    penalty = between[:1] + between[:, :1] - between - between[0, 0] + 1e-6 * np.eye(len(between))

    weighted, truth = design.T * rows.labels.weights, rows.truth
    normal, moments = weighted @ design + ridge * penalty, weighted @ truth
    held_out_scores = np.zeros(truth.shape)
    for fold in rows.labels.held_out:
        own = weighted[:, fold]
        solution = _solve(normal - own @ design[fold], moments - own @ truth[fold])
        held_out_scores[fold] = design[fold] @ solution
    solution = _solve(normal, moments)
    intercepts, others = solution[0], solution[1:]
    coefficients = np.vstack([-others.sum(axis=0), others]).T
    return Member(
        LandmarkModel.of(columns, rotation, landmarks, coefficients, intercepts), held_out_scores
    )


def _solve(matrix: Array, right: Array) -> Array:
    factors = linalg.cho_factor(matrix, check_finite=False)
    return np.asarray(linalg.cho_solve(factors, right, check_finite=False))


@one_blas_thread
def discriminant_member(rows: TrainingRows, scales: Array) -> Member:
    """Fisher's linear discriminant, whose scores are logits.

    A few polygons show little of how a class varies, so some of the scene's covariance is added.
    """
    columns = view_columns(scales)
    table, scene = (x[:, columns] * scales[columns] for x in (rows.table, rows.population.rows))
    total = scene.T @ scene / len(scene)
    floor = _SCENE_SHARE * total + np.diag(_DIAGONAL_SHARE * total.diagonal() + 1e-9)
    membership = np.eye(rows.labels.n_classes)[rows.labels.targets].T * rows.labels.weights

    def fit(used: Array) -> tuple[Array, Array]:
        means = membership[:, used] @ table[used] / membership[:, used].sum(axis=1, keepdims=True)
        residuals, weights = (
            table[used] - means[rows.labels.targets[used]],
            rows.labels.weights[used],
        )
        directions = _solve(residuals.T * weights @ residuals / weights.sum() + floor, means.T).T
        return directions, -0.5 * np.sum(directions * means, axis=1)

    held_out_scores = np.zeros(membership.T.shape)
    for number, fold in enumerate(rows.labels.held_out):
        directions, intercepts = fit(rows.labels.folds != number)
        held_out_scores[fold] = table[fold] @ directions.T + intercepts
    directions, intercepts = fit(np.ones(len(table), bool))
    tables = np.empty((0, len(directions))), np.eye(len(directions)), intercepts
    return Member(LandmarkModel.of(columns, directions * scales[columns], *tables), held_out_scores)

"""The members of the kernel ensembles. Each also scores the regions that it has not seen."""

from collections.abc import Sequence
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
    held_out_scores: Array  # (rows, scores), each from a fit without the row's fold


class Basis(NamedTuple):
    """What a member's scores are a weighted sum of. The first column is the intercept's."""

    design: Array  # (rows, terms)
    penalty: Array  # (terms, terms)
    landmarks: Array  # none, if the terms are the points' own coordinates

    @classmethod
    def of_distances(cls, points: Array, weights: Array, count: int, seed: list[int]) -> "Basis":
        """Distances to so many landmarks, with weights that sum to zero.

        The kernel is minus the distance. It has no width to tune, and is bounded far from the
        labels.
        """
        landmarks, _ = kmeans(points, weights, count, np.random.default_rng(seed))
        # Column j weighs landmark j by 1 and the first by −1.
        distances = softened_distances(points, landmarks)
        design = distances - distances[:, :1]
        design[:, 0] = 1
        between = softened_distances(landmarks, landmarks)
        penalty = between[:1] + between[:, :1] - between - between[0, 0]
        return cls(design, penalty + 1e-6 * np.eye(len(between)), landmarks)

    @classmethod
    def of_coordinates(cls, points: Array) -> "Basis":
        """The basis of a linear model."""
        design = np.column_stack([np.ones(len(points)), points])
        return cls(design, np.diag([1e-6, *np.ones(points.shape[1])]), points[:0])

    def fits(
        self,
        columns: Array,
        rotation: Array,
        labels: RegionRows,
        truth: Array,
        ridges: Sequence[float],
    ) -> list[Member]:
        """A ridge regression onto (rows, scores) for each ridge. The points are in `rotation`."""
        design, weighted = self.design, self.design.T * labels.weights
        gram, moments = weighted @ design, weighted @ truth
        normals = [gram + ridge * self.penalty for ridge in ridges]
        held_out_scores = np.zeros((len(ridges), *truth.shape))
        for fold in labels.held_out:
            own = weighted[:, fold]
            own_gram, rest = own @ design[fold], moments - own @ truth[fold]
            for normal, scores in zip(normals, held_out_scores, strict=True):
                scores[fold] = design[fold] @ _solve(normal - own_gram, rest)
        members = []
        for normal, scores in zip(normals, held_out_scores, strict=True):
            solution = _solve(normal, moments)
            intercepts, terms = solution[0], solution[1:]
            if len(self.landmarks):
                terms = np.vstack([-terms.sum(axis=0), terms])
            model = LandmarkModel.of(columns, rotation, self.landmarks, terms.T, intercepts)
            members.append(Member(model, scores))
        return members


@one_blas_thread
def kernel_member(
    rows: TrainingRows,
    scales: Array,
    n_components: int,
    n_landmarks: int,
    ridge: float,
    seed: list[int],
) -> Member:
    """Kernel ridge regression onto the classes, in the principal components of some features."""
    columns, rotation = rows.population.rotation(scales, rows.table, n_components)
    points = rows.table[:, columns] @ rotation.T
    basis = Basis.of_distances(points, rows.labels.weights, n_landmarks, seed)
    return basis.fits(columns, rotation, rows.labels, rows.truth, [ridge])[0]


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

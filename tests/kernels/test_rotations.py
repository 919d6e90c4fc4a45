"""Each rotation against its definition, written out with dense matrices and loops."""

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from qfl_dask.kernels.kind_weights import weigh_kinds
from qfl_dask.kernels.rotations import Rotation

METHODS = ["pca", "lpp", "npe", "lltsa", "mlpa"]
N, K, D = 70, 8, 3
KINDS = np.array([0, 0, 0, 0, 1, 1, 1])
X = np.random.default_rng(0).normal(size=(N, 7)) * [1, 2, 3, 1, 4, 1, 2]
X -= X.mean(axis=0)


def neighbours(points):
    return np.argsort(cdist(points, points), axis=1)[:, 1 : K + 1]


def radius(points):
    return np.sort(cdist(points, points, "sqeuclidean"))[:, 1 : K + 1].mean()


def heat_graph(points, t):
    squared, near = cdist(points, points, "sqeuclidean"), np.zeros((N, N), bool)
    np.put_along_axis(near, neighbours(points), True, axis=1)
    weights = np.exp(-squared / t) * (near | near.T)
    return np.diag(weights.sum(axis=1)), weights


def lpp_matrices():
    degrees, weights = heat_graph(X, radius(X))
    return degrees - weights, degrees


def npe_matrices():
    residual = np.eye(N)
    for i, near in enumerate(neighbours(X)):
        gram = (X[near] - X[i]) @ (X[near] - X[i]).T
        weights = np.linalg.solve(gram + 1e-3 * np.trace(gram) * np.eye(K), np.ones(K))
        residual[i, near] -= weights / weights.sum()
    return residual.T @ residual, np.eye(N)


def lltsa_matrices():
    alignment, centring = np.zeros((N, N)), np.eye(K + 1) - 1 / (K + 1)
    for i, near in enumerate(neighbours(X)):
        rows = [i, *near]
        tangents = np.linalg.svd(centring @ X[rows])[0][:, :D]
        local = centring @ (np.eye(K + 1) - tangents @ tangents.T)
        alignment[np.ix_(rows, rows)] += local @ local.T
    return alignment, np.eye(N)


def assert_same_lines(found, expected):
    cosines = np.sum(found * expected, axis=0) / linalg.norm(found, axis=0)
    np.testing.assert_allclose(np.abs(cosines), linalg.norm(expected, axis=0), rtol=1e-6)


def with_ridge(matrix, ridge):
    return matrix + ridge * matrix.diagonal().mean() * np.eye(len(matrix))


def test_pca_is_scikit_learns():
    assert_same_lines(Rotation("pca", D).directions(X + 9, KINDS), PCA(D).fit(X).components_.T)


@pytest.mark.parametrize("ridge", [1e-9, 1])
@pytest.mark.parametrize(
    ("method", "matrices"),
    [("lpp", lpp_matrices), ("npe", npe_matrices), ("lltsa", lltsa_matrices)],
)
def test_graph_methods_solve_their_eigenproblems(method, matrices, ridge):
    cost, constraint = matrices()
    expected = linalg.eigh(with_ridge(X.T @ cost @ X, ridge), X.T @ constraint @ X)[1][:, :D]
    assert_same_lines(Rotation(method, D, K, ridge).directions(X + 9, KINDS), expected)


def test_mlpa_reaches_a_fixed_point_and_regresses_it_on_the_features():
    mlpa, views = Rotation("mlpa", D, K, ridge=1), [X[:, :4], X[:, 4:]]
    z, weights = mlpa.embed(views, D)
    laplacians = [np.subtract(*heat_graph(view, sum(map(radius, views)))) for view in views]
    implied = np.array([np.trace(z.T @ each @ z) for each in laplacians]) ** (-1 / 4)
    np.testing.assert_allclose(weights, implied / implied.sum())
    lowest = linalg.eigh(np.tensordot(weights**5, laplacians, 1))[1][:, 1 : D + 1]
    assert linalg.subspace_angles(z, lowest).max() < 0.05
    np.testing.assert_allclose(z.T @ z, np.eye(D), atol=1e-10)
    assert_same_lines(mlpa.directions(X, KINDS), np.linalg.solve(with_ridge(X.T @ X, 1), X.T @ z))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("samples", "rank"),
    [
        (np.random.default_rng(1).normal(size=(12, 200)), 10),
        (np.random.default_rng(2).normal(size=(2, 6)), 1),
        (np.repeat(np.random.default_rng(3).normal(size=(4, 6)), 30, axis=0), 3),
        (np.column_stack([X[:, :2], np.ones((N, 2))]), 2),
        (np.full((9, 4), 0.1), 0),
    ],
    ids=["wide", "two samples", "duplicates", "constant kind", "constant"],
)
def test_degenerate_samples_give_as_many_directions_as_they_span(method, samples, rank):
    kinds = np.arange(samples.shape[1]) * 2 // samples.shape[1]
    directions = Rotation(method, 10).directions(samples, kinds)
    assert directions.shape == (samples.shape[1], rank)
    assert np.isfinite(directions).all()


def test_the_kind_that_tells_classes_apart_gets_the_weight():
    random, targets = np.random.default_rng(0), np.arange(90) % 3
    telling = np.eye(3)[targets] + random.normal(0, 0.3, (90, 3))
    noise = random.normal(0, 0.2, (90, 25))
    weights = weigh_kinds([noise, telling, noise[::-1]], targets)
    assert weights[1] == 1
    assert max(weights[0], weights[2]) <= 0.1

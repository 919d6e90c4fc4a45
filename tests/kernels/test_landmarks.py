import numpy as np
import pytest
from scipy.spatial.distance import cdist

from qfl_dask.kernels import landmarks
from qfl_dask.kernels.band_limits import fences_of, within
from qfl_dask.kernels.clustering import kmeans
from qfl_dask.kernels.landmarks import SOFTENING, Compiled, LandmarkModel
from qfl_dask.kernels.panels import centred_panels


@pytest.mark.parametrize(
    ("n_rows", "n_components", "n_landmarks", "n_scores"),
    [(1, 1, 1, 1), (200, 7, 13, 8), (65, 5, 0, 2)],
)
def test_scores_follow_their_formula(n_rows, n_components, n_landmarks, n_scores):
    normal = np.random.default_rng(0).normal
    shapes = (
        (n_components, 3),
        (n_landmarks, n_components),
        (n_scores, n_landmarks or n_components),
        n_scores,
    )
    model = LandmarkModel.of(np.array([4, 0, 2]), *(normal(size=x) for x in shapes))
    model.validate(5, n_scores)
    rows, centre = 1e9 + normal(size=(n_rows, 5)), np.full(5, 1e9)
    terms = (rows - centre)[:, model.columns] @ model.rotation.T
    if n_landmarks:
        terms = np.sqrt(cdist(terms, model.landmarks, "sqeuclidean") + SOFTENING)
    table = centred_panels([rows.T[:2], rows.T[2:]], centre)
    scores, nearest = landmarks.apply(Compiled.of(model), table, n_rows)
    np.testing.assert_allclose(scores.T, terms @ model.coefficients.T + model.intercepts, atol=1e-4)
    np.testing.assert_allclose(nearest, terms.min(axis=1) if n_landmarks else np.inf, atol=1e-4)


def test_a_lone_heavy_point_gets_a_centre_and_equal_points_share_one():
    random = np.random.default_rng(0)
    points = np.vstack([random.normal(size=(5000, 2)), [[9, 9]]])
    centres, squares = kmeans(points, np.append(np.full(5000, 1e-3), 1), 10, random)
    assert (len(centres), squares[-1]) == (10, pytest.approx(0, abs=1e-9))
    assert len(kmeans(np.eye(2).repeat(9, axis=0), np.ones(18), 10, random)[0]) == 2


def test_a_fill_value_is_a_stray_however_common_and_a_flag_is_not():
    values = np.random.default_rng(0).normal(size=1000)
    rows = np.column_stack([np.where(np.arange(1000) < 400, -9999, values), np.arange(1000) == 500])
    np.testing.assert_array_equal(within(rows, fences_of(rows)), np.arange(1000) >= 400)

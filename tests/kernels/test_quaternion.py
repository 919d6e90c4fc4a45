import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qfl_dask.kernels import quaternion
from qfl_dask.kernels.moments import Moments
from qfl_dask.kernels.patch_basis import quaternion_pca, real_pca, z_scored

seeds = st.integers(0, 10_000)


def hamilton(p, q):
    """From the scalar and vector parts: (a, u)(b, v) = (ab − u·v, av + bu + u×v)."""
    a, u, b, v = p[..., :1], p[..., 1:], q[..., :1], q[..., 1:]
    scalar = a * b - np.sum(u * v, axis=-1, keepdims=True)
    return np.concatenate([scalar, a * v + b * u + np.cross(u, v)], axis=-1)


def conjugate(q):
    return q * [1, -1, -1, -1]


def entries(matrix):
    """(rows, columns, 4) from the real form."""
    return matrix[:, ::4].reshape(-1, 4, matrix.shape[1] // 4).swapaxes(1, 2)


def product(left, right):
    return hamilton(left[:, :, None], right[None]).sum(axis=1)


def adjoint(matrix):
    return conjugate(matrix).swapaxes(0, 1)


def colour_patches(seed, n_pixels):
    """Real (patches, values), the same as pure quaternions, and their quaternion covariance."""
    random = np.random.default_rng(seed)
    real = random.normal(size=(80, 3 * n_pixels)) @ random.normal(size=(3 * n_pixels,) * 2)
    pure = np.pad(real.reshape(80, n_pixels, 3), [(0, 0), (0, 0), (1, 0)]).swapaxes(0, 1)
    return real, pure, product(pure, adjoint(pure)) / 80


@given(seeds, st.integers(1, 6))
def test_covariance_is_the_mean_of_hamilton_products(seed, n_pixels):
    real, _, expected = colour_patches(seed, n_pixels)
    embedded = real @ quaternion.embedding(n_pixels, 3).T
    found = quaternion.covariance(embedded.T @ embedded / len(real))
    np.testing.assert_allclose(entries(found), expected, atol=1e-10)


@given(seeds, st.integers(1, 6))
def test_basis_is_unitary_and_diagonalises_the_covariance(seed, n_pixels):
    real, _, covariance = colour_patches(seed, n_pixels)
    basis = quaternion_pca(real.T @ real / len(real), 3)
    u = entries(basis.eigenvectors)
    identity = np.eye(n_pixels)[..., None] * [1, 0, 0, 0]
    np.testing.assert_allclose(product(adjoint(u), u), identity, atol=1e-10)
    np.testing.assert_allclose(product(covariance, u), u * basis.eigenvalues[:, None], atol=1e-9)
    assert np.all(np.diff(basis.eigenvalues) <= 0)


@given(seeds, st.integers(2, 6))
def test_reduction_and_whitening_are_the_papers_equations(seed, n_pixels):
    real, pure, _ = colour_patches(seed, n_pixels)
    basis = quaternion_pca(real.T @ real / len(real), 3)
    u = entries(basis.eigenvectors)
    coefficients = product(adjoint(u), pure)
    whitened = product(u / np.sqrt(basis.eigenvalues + 0.1)[:, None], coefficients)
    for matrix, expected in (
        (basis.reduction(2), coefficients[:2]),
        (basis.whitening(0.1), whitened),
    ):
        np.testing.assert_allclose(
            real @ matrix.T, expected.swapaxes(0, 1).reshape(80, -1), atol=1e-9
        )


def test_phase_does_not_depend_on_rounding():
    real, _, _ = colour_patches(0, 9)
    first, second = (quaternion_pca(x.T @ x, 3).eigenvectors for x in (real, real[::-1] * 3))
    np.testing.assert_allclose(first, second, atol=1e-8)


@pytest.mark.parametrize("moment", [np.zeros((12, 12)), np.eye(12), np.ones((12, 12))])
def test_tied_eigenvalues_still_give_a_quaternion_basis(moment):
    u = entries(quaternion_pca(moment, 3).eigenvectors)
    np.testing.assert_allclose(
        product(adjoint(u), u), np.eye(4)[..., None] * [1, 0, 0, 0], atol=1e-10
    )


def test_real_whitening_gives_unit_covariance():
    real, _, _ = colour_patches(1, 3)
    whitened = real @ real_pca(real.T @ real / len(real)).whitening(1e-12).T
    np.testing.assert_allclose(whitened.T @ whitened / len(real), np.eye(9), atol=1e-6)


@pytest.mark.parametrize("parts", [1, 4])
def test_z_score_gives_each_group_zero_mean_and_unit_variance(parts):
    real, _, _ = colour_patches(2, 3)
    matrix = quaternion_pca(real.T @ real, 3).reduction(2)
    scored = z_scored(matrix, Moments.of(real + 5), parts)(real + 5)
    np.testing.assert_allclose(scored.mean(axis=0), 0, atol=1e-10)
    np.testing.assert_allclose(scored.var(axis=0).reshape(-1, parts).sum(axis=1), 1)


def test_z_score_does_not_inflate_a_direction_without_variance():
    real, _, _ = colour_patches(3, 2)
    real -= real.mean(axis=1, keepdims=True)
    scored = z_scored(real_pca(real.T @ real).reduction(6), Moments.of(real), 1)(real)
    assert not scored[:, -1].any()

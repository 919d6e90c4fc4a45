import numpy as np
import pytest

from qfl_dask.kernels import cosines, diffusion

random = np.random.default_rng(0)


def test_every_float16_becomes_the_float32_that_numpy_gives():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(256, 256).T
    np.testing.assert_array_equal(cosines.as_floats(halves), halves.astype(np.float32))


@pytest.mark.parametrize("n_queries", [1, 9])
def test_codes_keep_cosines_about_the_centre(n_queries):
    rows, centre = random.normal(3, 50, (40, 70)), np.full(70, 3.0)
    rows[5], rows[6, 2] = centre, np.inf
    codes, lengths = np.empty(rows.shape, np.int16), np.empty(40, np.float32)
    cosines.write_codes(rows, centre, codes, lengths)
    assert lengths[5] == 0
    assert np.isnan(lengths[6])
    np.testing.assert_allclose(lengths[7:], np.linalg.norm(rows[7:] - 3, axis=1), 1e-6)
    units = (rows[7:] - 3) / lengths[7:, None]
    found = cosines.dots(units[:n_queries], codes[7:])
    np.testing.assert_allclose(found, units[:n_queries] @ units.T, atol=5e-5)


@pytest.mark.parametrize("shape", [(300, 40), (8, 1500), (300, 1500)])
def test_principal_axes_are_the_leading_singular_vectors(shape):
    rows = (random.normal(size=shape) * 0.7 ** np.arange(shape[1]).clip(max=40)).astype(np.float32)
    _, values, vectors = np.linalg.svd(rows, full_matrices=False)
    found = cosines.principal_axes(rows, 5)
    np.testing.assert_allclose(found.variances, values[:5] ** 2 / len(rows), 1e-3)
    np.testing.assert_allclose(np.abs(found.vectors @ vectors[:5].T), np.eye(5), atol=1e-2)


def test_nearest_rows_are_those_of_a_full_sort():
    units = cosines.unit_rows(random.normal(size=(90, 6)))
    found = cosines.nearest_rows(units[:20], units, 7)
    np.testing.assert_array_equal(found.rows, np.argsort(-units[:20] @ units.T)[:, :7])


def test_diffusion_solves_its_linear_system():
    units = cosines.unit_rows(random.normal(size=(120, 6)))
    neighbours = cosines.nearest_rows(units, units, 6).rows
    one_way = np.zeros((120, 120))
    np.put_along_axis(one_way, neighbours[:, 1:], 1 / np.arange(1, 6), axis=1)
    links = np.minimum(one_way, one_way.T) + 0.1 * np.maximum(one_way, one_way.T)
    graph = links / np.sqrt(np.outer(links.sum(axis=1), links.sum(axis=1)))
    expected = cosines.unit_rows(np.linalg.solve(np.eye(120) - 0.9 * graph, units))
    np.testing.assert_allclose(diffusion._diffused(units, neighbours, 0.9), expected, atol=0.02)

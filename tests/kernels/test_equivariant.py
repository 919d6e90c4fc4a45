from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, special

import qfl_dask as qfl
from qfl_dask.kernels.equivariant import encoder as encoding
from qfl_dask.kernels.equivariant import symmetry
from qfl_dask.kernels.equivariant.harmonics import PARTS, Harmonics, add_windows, mix, padded_planes
from qfl_dask.kernels.equivariant.learning import Sizes
from qfl_dask.kernels.equivariant.pooling import logarithms
from qfl_dask.kernels.equivariant.words import Lattice

random = np.random.default_rng(0)
IMAGE = ndimage.gaussian_filter(random.normal(100, 40, (81, 97, 3)), (1, 2, 0))
CORNER = np.zeros(1)


def learn(lattice, n_levels=1):
    features = qfl.QuaternionMoments(n_textures=3, n_colours=4, n_levels=n_levels, n_features=None)
    with mock.patch.object(Sizes, "for_side", return_value=Sizes(lattice, [1, 3])):
        return features.fit(IMAGE[None]).codebook_.encoder


def describe(encoder, image):
    sums = encoder.sums(encoder.planes(image), CORNER, CORNER, image.shape[:2])
    descriptor = encoder.descriptors(*(x[0] for x in sums))[0]
    return descriptor / (np.linalg.norm(descriptor) or 1)


@pytest.fixture(scope="module", params=[Lattice(1, 1), Lattice(2, 2)])
def encoder(request):
    return learn(request.param)


def test_the_maps_are_the_plain_formula(encoder):
    (stride, cell), words = encoder.lattice, encoder.words
    planes = (IMAGE - encoder.band_centre) @ encoder.band_axes.T
    patches = sliding_window_view(planes, (5, 5), (0, 1))[::stride, ::stride][..., *symmetry.DISC.T]
    means = patches.mean(axis=3)
    texture = (patches - means[..., None]).swapaxes(2, 3).reshape(*means.shape[:2], -1)
    texture /= np.sqrt(np.sum(texture**2, axis=2, keepdims=True) / 21 + 0.04)
    colours = 16 * special.softmax(means @ words.colours.T + words.colour_biases, axis=2)
    responses = np.dstack([np.maximum(texture @ words.filters.T - 0.25, 0), colours])
    cells = sliding_window_view(responses, (cell, cell), (0, 1))[::cell, ::cell].mean(axis=(3, 4))
    blurred = np.sum(
        sliding_window_view(cells, (3, 3), (0, 1)) * np.outer([1, 2, 1], [1, 2, 1]), (3, 4)
    )
    planes = encoding.components(IMAGE, encoder.band_centre, encoder.band_axes, encoder.values)
    found = words.maps(planes, encoder.lattice, 2, len(blurred) - 2)
    np.testing.assert_allclose(np.moveaxis(found, 0, 2) ** 2, blurred[2:] / 16, atol=1e-3)


def test_the_blocks_are_the_moment_averaged_over_all_sixteen_moves():
    of_maps = symmetry.word_group(1, 2)
    first = Harmonics.of(of_maps).matrix
    group, points = symmetry.ring_group([2], first @ of_maps @ first.T), symmetry.ring_points([2])
    harmonics, planes = Harmonics.of(group), padded_planes(18, 9, 41)
    planes[:] = random.normal(size=planes.shape)
    rings = np.vstack([planes[:, y : y + 5, x : x + 37] for y, x in points]).reshape(162, -1)
    expected = harmonics.matrix @ symmetry.averaged(rings @ rings.T, group) @ harmonics.matrix.T
    sums, whole = np.zeros((1, 1, harmonics.n_sums)), np.array([[0, 99]])
    add_windows(harmonics, mix(harmonics, planes, points, 0, 5), whole, whole, 1, sums)
    found = np.zeros_like(expected)
    for rows, block, n in zip(harmonics.rows(), harmonics.blocks(sums[0, 0]), PARTS, strict=True):
        found[rows, rows] = np.kron(block / n, np.eye(n))
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_the_logarithms_are_a_function_of_the_eigenvalues():
    widths = [5, 0, 17, 1, 33, 2, 16]
    blocks = [(x @ x.mT).astype("f4") for x in (random.normal(size=(2, n, 9)) for n in widths)]
    spectra = [np.linalg.eigh(x / n) for x, n in zip(blocks, PARTS, strict=True)]
    mean = np.hstack([values for values, _ in spectra]).mean(axis=1, keepdims=True)
    expected = []
    for (values, vectors), parts in zip(spectra, PARTS, strict=True):
        mapped = -sum(knee / (values / mean + knee) for knee in (0.15, 1.2, 10))
        y, x = np.triu_indices(values.shape[1])
        matrices = vectors * mapped[:, None] @ vectors.mT
        expected.append(matrices[:, y, x] * np.sqrt(parts * (1 + (y != x))))
    np.testing.assert_allclose(logarithms(blocks), np.hstack(expected), atol=1e-3)


def test_flips_and_quarter_turns_change_nothing(encoder):
    image = IMAGE[:79, :95]  # which the lattice fits alike from every corner
    expected = describe(encoder, image)
    for moved in image[::-1], np.rot90(image), image.swapaxes(0, 1):
        np.testing.assert_allclose(describe(encoder, moved), expected, atol=2e-4)
    assert np.abs(describe(encoder, image[..., ::-1]) - expected).max() > 0.004


def test_strips_change_nothing(encoder, monkeypatch):
    expected = describe(encoder, IMAGE)
    monkeypatch.setattr(encoding, "_POSITIONS_AT_A_TIME", 1)
    monkeypatch.setattr(encoding, "_FEWEST_ROWS", 3)
    np.testing.assert_allclose(describe(encoder, IMAGE), expected, atol=1e-3)


def test_nodata_feeds_nothing():
    encoder, cut = learn(Lattice(1, 2), 3), IMAGE[:, :64]
    as_nan, as_fill = (
        np.pad(cut, [(0, 0), (0, 33), (0, 0)], constant_values=x) for x in (np.nan, -3e38)
    )
    np.testing.assert_array_equal(describe(encoder, as_nan), describe(encoder, as_fill))
    np.testing.assert_allclose(describe(encoder, as_nan), describe(encoder, cut), atol=0.01)
    assert not describe(encoder, as_nan[:, 60:]).any()


@pytest.mark.parametrize(
    ("places", "value"), [(np.s_[::32], np.nan), (np.s_[::14, ::14], np.nan), (np.s_[40, 40], 1e20)]
)
def test_stripes_specks_and_a_hot_pixel_cost_little(encoder, places, value):
    spoilt = IMAGE.copy()
    spoilt[places] = value
    assert describe(encoder, spoilt) @ describe(encoder, IMAGE) > 0.98

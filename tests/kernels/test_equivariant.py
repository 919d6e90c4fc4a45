from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, special

import qfl_dask as qfl
from qfl_dask.kernels.equivariant import layers, symmetry
from qfl_dask.kernels.equivariant.harmonics import PARTS, Harmonics
from qfl_dask.kernels.equivariant.layers import Windows
from qfl_dask.kernels.equivariant.learning import Sizes
from qfl_dask.kernels.equivariant.pooling import logarithms
from qfl_dask.kernels.equivariant.words import Lattice

random = np.random.default_rng(0)
IMAGE = ndimage.gaussian_filter(random.normal(100, 40, (81, 97, 3)), (1, 2, 0))


def learn(lattice, n_levels=1):
    features = qfl.QuaternionMoments(n_textures=3, n_colours=4, n_levels=n_levels, n_features=None)
    with mock.patch.object(Sizes, "for_side", return_value=Sizes(lattice, [1, 3])):
        return features.fit(IMAGE[None]).codebook_.encoder


def describe(encoder, image):
    planes = encoder.planes(image)
    sums = encoder.sums([planes], Windows.whole(planes))
    descriptor = encoder.descriptors(*(x[0, 0] for x in sums))[0]
    return descriptor / (np.linalg.norm(descriptor) or 1)


@pytest.fixture(scope="module", params=[Lattice(1, 1), Lattice(2, 2)])
def encoder(request):
    return learn(request.param)


def plain_harmonics(layers, planes):
    """(y, x, harmonics) of the maps and of the rings, from (y, x, channel)."""
    (stride, cell), words = layers.lattice, layers.words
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
    maps = np.sqrt(blurred / 16) @ layers.map_harmonics.matrix.T
    channels, side = maps @ layers.map_axes.T - layers.map_centre, 2 * layers.radii[-1] + 1
    points = sliding_window_view(channels, (side, side), (0, 1))
    points = points[..., *symmetry.ring_points(layers.radii).T].swapaxes(2, 3)
    return maps, points.reshape(*points.shape[:2], -1) @ layers.ring_harmonics.matrix.T


def plain_blocks(harmonics, values):
    """From (positions, harmonics)."""
    parts = (values[:, rows].T for rows in harmonics.rows())
    rows = (x.reshape(-1, n * len(values)) for x, n in zip(parts, PARTS, strict=True))
    return [x @ x.T for x in rows]


@pytest.mark.parametrize("asymmetry", [0, 0.05])  # the filters of format 2 have some
def test_the_sums_of_overlapping_windows_are_the_plain_formula(encoder, asymmetry):
    words, pitch = encoder.layers.words, encoder.layers.lattice.pitch
    filters = words.filters + asymmetry * random.normal(size=words.filters.shape)
    changed = replace(encoder.layers, words=words._replace(filters=filters))
    windows = Windows(np.array([0, 8, 20]), np.array([4, 12, 52]), 50, 44)
    found = changed.sums([encoder.planes(IMAGE)], windows, [1])
    planes = (IMAGE - encoder.planes.centre) @ encoder.planes.axes.T
    bases, plain = (changed.map_harmonics, changed.ring_harmonics), plain_harmonics(changed, planes)
    for sums, harmonics, values, ring_side in zip(found, bases, plain, (0, 6), strict=True):
        height, width = (changed.lattice.count(x, ring_side) for x in (50, 44))
        for down, across in np.ndindex(3, 3):
            inside = values[windows.tops[down] // pitch :, windows.lefts[across] // pitch :]
            inside = inside[:height, :width].reshape(height * width, -1)
            blocks = [x.ravel() for x in plain_blocks(harmonics, inside)]
            expected = np.hstack([*blocks, inside[:, : harmonics.widths[0]].sum(0), len(inside)])
            np.testing.assert_allclose(sums[0, down, across], expected, atol=1e-4 * expected.max())


def test_the_blocks_are_the_moment_averaged_over_all_sixteen_moves():
    of_maps = symmetry.word_generators(1, 2)
    first = Harmonics.of(of_maps).matrix
    turn, flip = generators = symmetry.ring_generators([2], first @ of_maps @ first.T)
    turns = np.array([np.linalg.matrix_power(turn, n) for n in range(8)])
    harmonics, rings = Harmonics.of(generators), random.normal(size=(185, 162))
    moment = symmetry.averaged(rings.T @ rings, np.vstack([turns, turns @ flip]))
    blocks, found = plain_blocks(harmonics, rings @ harmonics.matrix.T), np.zeros_like(moment)
    for rows, block, n in zip(harmonics.rows(), blocks, PARTS, strict=True):
        found[rows, rows] = np.kron(block / n, np.eye(n))
    np.testing.assert_allclose(found, harmonics.matrix @ moment @ harmonics.matrix.T, atol=2e-3)


def test_a_flip_of_any_pose_of_a_patch_is_exactly_another_pose():
    group = symmetry.patch_group(1)
    flipped = symmetry.move_index(symmetry.MOVES[8] @ symmetry.MOVES)
    np.testing.assert_allclose(group[8] @ group, group[flipped], atol=1e-12)
    np.testing.assert_allclose(
        group @ group.mT, np.broadcast_to(np.eye(21), group.shape), atol=1e-12
    )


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
    monkeypatch.setattr(layers, "_POSITIONS_AT_A_TIME", 1)
    monkeypatch.setattr(layers, "_FEWEST_ROWS", 3)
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

import numpy as np

from qfl_dask.kernels.pixel_words import PATCH, learn_filters, memberships, patch_matches

RANDOM = np.random.default_rng(0)
LEVELS = RANDOM.integers(32_000, 33_500, (3, 9, 21)).astype(np.uint16)


def patches_of(levels):
    """(pixels, channels, patch), with 0 outside."""
    y, x = np.moveaxis(np.argwhere(np.ones(levels.shape[1:]))[:, None] + PATCH + 3, 2, 0)
    return np.pad(levels, [(0, 0), (3, 3), (3, 3)])[:, y, x].swapaxes(0, 1)


def test_matches_follow_their_formula_and_nodata_stands_in_for_nothing():
    levels = LEVELS.copy()
    levels[:, 4, 10] = 0
    filters, floor = learn_filters(patches := patches_of(levels), 7)
    filled = np.where(patches, patches, levels.reshape(3, -1).T[..., None]).astype(float)
    centred = (filled - filled.mean(axis=2, keepdims=True)).reshape(len(filled), -1)
    expected = np.abs(centred @ filters.T) / np.sqrt(np.mean(centred**2, axis=1) + floor)[:, None]
    found = patch_matches(levels, filters, floor)[..., :21].reshape(7, -1).T
    has_data = levels[0].ravel() > 0
    np.testing.assert_allclose(found[has_data], expected[has_data], atol=1e-3)


def test_words_tell_the_direction_of_stripes():
    y, x = np.indices((40, 80))
    stripes = 32_767 + 500 * np.sin(np.where(x < 40, x, y) * 1.3) + RANDOM.normal(0, 50, x.shape)
    levels = stripes[None].astype(np.uint16)
    matches = patch_matches(levels, *learn_filters(patches_of(levels), 4))
    ratios = matches[:, 5:35, 5:35].mean(axis=(1, 2)) / matches[:, 5:35, 45:75].mean(axis=(1, 2))
    assert ratios.min() < 1 / 2 < 2 < ratios.max()


def test_memberships_follow_their_formula():
    words = RANDOM.normal(0, 400, (5, 3))
    squares = np.square(LEVELS - 32_767.0 - words[..., None, None]).sum(axis=1)
    expected = (squares + 900) ** -3 / np.sum((squares + 900) ** -3, axis=0)
    np.testing.assert_allclose(memberships(LEVELS, words, 900), expected, atol=1e-4)

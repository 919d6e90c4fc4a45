from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qfl_dask.kernels import encoder
from qfl_dask.kernels.encoder import best_words, normalise_patches, word_strips, word_totals
from qfl_dask.kernels.search import NO_WORD
from qfl_dask.kernels.shortlist import FilterBank, SearchHint, make_hint
from tests.support import plain_patches, texture


@pytest.fixture(params=["shortlist", "convolution"])
def either_search(request, monkeypatch):
    monkeypatch.setattr(FilterBank, "is_worth_a_shortlist", request.param == "shortlist")


def random_bank(random, n_words, n_values, rank):
    """Any hint must give the right words, so this one is arbitrary."""
    filters = random.normal(size=(n_words, n_values)) * random.lognormal(size=(n_words, 1))
    root = random.normal(size=(n_values, n_values)) * random.lognormal(size=n_values)
    return FilterBank(filters, -0.5 * np.sum(filters**2, axis=1), SearchHint(root @ root.T, rank))


def words_of(pixels, size, stride, floor, bank):
    return np.concatenate([words for _, words in word_strips(pixels, size, stride, floor, bank)])


def assert_best_or_near_tie(words, patches, bank):
    scores = patches @ bank.filters.T + bank.biases
    found = np.take_along_axis(scores, words[..., None], axis=-1)[..., 0]
    np.testing.assert_allclose(found, scores.max(axis=-1), rtol=1e-5, atol=1e-4)


@settings(max_examples=80)
@given(
    seed=st.integers(0, 10_000),
    size=st.integers(2, 9),
    stride=st.integers(1, 4),
    bands=st.sampled_from([1, 3, 4, 7]),
    n_words=st.integers(2, 400),
    rank=st.integers(1, 100),
    by_shortlist=st.booleans(),
    dtype=st.sampled_from(["u1", "u2", "i2", ">u2", "f4", "f8"]),
)
def test_kernel_gives_the_word_of_the_plain_formula(
    seed, size, stride, bands, n_words, rank, by_shortlist, dtype
):
    random = np.random.default_rng(seed)
    shape = (*random.integers(size, size + 20, 2), bands)
    pixels = random.normal(size=shape).cumsum(axis=0).cumsum(axis=1)
    pixels = ((pixels - pixels.min()) / np.ptp(pixels) * 255).astype(dtype)
    bank = random_bank(random, n_words, size * size * bands, rank)
    with patch.object(FilterBank, "is_worth_a_shortlist", by_shortlist):
        words = words_of(pixels, size, stride, 10, bank)
    assert_best_or_near_tie(words, plain_patches(pixels, size, stride, 10), bank)


@pytest.mark.parametrize("n_values", [2, 31, 400])
def test_patches_along_their_words_do_not_overflow_the_integer_sums(n_values):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (60, n_values))
    filters = np.unique(np.vstack([signs, np.eye(n_values) * n_values**0.5]), axis=0)
    bank = FilterBank(filters, np.zeros(len(filters)), SearchHint(np.eye(n_values), n_values))
    np.testing.assert_array_equal(best_words(filters, bank)[0], np.arange(len(filters)))


def test_crowded_words_that_8_bits_cannot_tell_apart_are_resolved():
    random = np.random.default_rng(0)
    filters = np.repeat(random.normal(size=(10, 75)), 50, axis=0) + random.normal(
        0, 2e-3, (500, 75)
    )
    patches = random.normal(size=(3000, 75)).astype(np.float32)
    bank = FilterBank(filters, np.zeros(500), make_hint(filters, np.zeros(500), patches))
    words, scores = best_words(patches, bank)
    assert np.mean(words == (patches @ filters.T).argmax(axis=1)) > 0.998
    np.testing.assert_allclose(scores, (patches @ filters.T).max(axis=1), atol=1e-4)


@pytest.mark.usefixtures("either_search")
def test_equal_words_resolve_to_the_first():
    random = np.random.default_rng(1)
    once = random_bank(random, 50, 27, 11)
    thrice = FilterBank(np.tile(once.filters, (3, 1)), np.tile(once.biases, 3), once.hint)
    patches = random.normal(size=(500, 27)).astype(np.float32)
    np.testing.assert_array_equal(best_words(patches, thrice)[0], best_words(patches, once)[0])
    pixels = texture("rows", random)
    np.testing.assert_array_equal(*(words_of(pixels, 3, 1, 10, x) for x in (thrice, once)))


@pytest.mark.parametrize("scale", [2.0**-70, 2.0**-8, 256.0, 2.0**70])
@pytest.mark.usefixtures("either_search")
def test_words_do_not_depend_on_the_unit(scale):
    random = np.random.default_rng(2)
    pixels, bank = texture("rows", random), random_bank(random, 100, 75, 31)
    scaled = words_of(pixels * np.float32(scale), 5, 1, 10 * scale**2, bank)
    np.testing.assert_array_equal(scaled, words_of(pixels, 5, 1, 10, bank))


@pytest.mark.parametrize("marker", [np.nan, np.inf, np.finfo(np.float32).min])
@pytest.mark.usefixtures("either_search")
def test_only_patches_that_hold_nodata_have_no_word(marker):
    random = np.random.default_rng(3)
    pixels, bank = texture("checks", random).astype(np.float32), random_bank(random, 70, 75, 19)
    expected = words_of(pixels, 5, 1, 10, bank)
    expected[6:11, 8:13] = NO_WORD
    pixels[10, 12, 1] = marker
    np.testing.assert_array_equal(words_of(pixels, 5, 1, 10, bank), expected)


@pytest.mark.usefixtures("either_search")
@pytest.mark.parametrize("stride", [1, 2])
def test_strips_leave_no_seam(monkeypatch, stride):
    random = np.random.default_rng(4)
    pixels, bank = texture("rows", random, 61, 20), random_bank(random, 30, 27, 7)
    whole = words_of(pixels, 3, stride, 10, bank)
    monkeypatch.setattr(encoder, "_STRIP_VALUES", 100)
    assert len(list(word_strips(pixels, 3, stride, 10, bank))) > 5
    np.testing.assert_array_equal(words_of(pixels, 3, stride, 10, bank), whole)


def test_normalised_patches_match_the_plain_formula():
    raw = np.random.default_rng(5).integers(0, 4000, (50, 5, 5, 3), np.uint16)
    expected = [plain_patches(one, 5, 1, 900)[0, 0] for one in raw]
    np.testing.assert_allclose(normalise_patches(raw.reshape(50, -1), 900), expected, atol=1e-5)


def test_word_totals_sum_and_count():
    patches = np.array([[1, 2], [3, 4], [5, 6]], np.float32)
    totals = word_totals(patches, np.array([2, 0, 2], np.int32), 3)
    np.testing.assert_array_equal(totals, [[3, 4, 1], [0, 0, 0], [6, 8, 2]])

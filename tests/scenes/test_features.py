from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans, MiniBatchKMeans

import qfl_dask as qfl
from qfl_dask.features.quaternion import word_learning
from qfl_dask.features.quaternion.sampling import sample_patches
from qfl_dask.features.quaternion.word_learning import learn_words
from qfl_dask.io.images.collection import DIMS
from qfl_dask.io.images.opening import as_collection
from qfl_dask.kernels.patch_basis import Projection
from tests.support import SMALL, plain_patches, refuse_to_compute, write_tiff

chunkings = st.fixed_dictionaries(
    {"image": st.integers(1, 3), "y": st.integers(2, 24), "x": st.integers(3, 25)},
    optional={"band": st.just(2)},
)


def plain_descriptor(pixels, codebook):
    settings = codebook.settings
    patches = plain_patches(pixels, settings.patch_size, settings.stride, codebook.floor)
    projected = patches @ codebook.projection.matrix.T - codebook.projection.offset
    distances = np.sum((projected[:, :, None] - codebook.words) ** 2, axis=3)
    counts = np.zeros((*codebook.cells, settings.n_words))
    for y, x in np.argwhere(np.isfinite(distances).all(axis=2)):
        cell = y * counts.shape[0] // patches.shape[0], x * counts.shape[1] // patches.shape[1]
        counts[cell][distances[y, x].argmin()] += 1
    return (counts / counts.sum()).ravel().astype(np.float32)


def unpadded(image):
    return image.values[: int(image.height), : int(image.width)]


def fit(images, **changes):
    return qfl.QuaternionFeatures(**SMALL | changes).fit(images)


@pytest.fixture(scope="module")
def strided(images):
    return fit(images, patch_size=6, stride=3, grid=(2, 3))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"grid": 2},
        {"patch_size": 3, "stride": 2, "grid": (3, 2)},
        {"patch_size": 8, "stride": 11},
        {"n_components": 1},
        {"n_components": 5, "z_score": "real"},
        {"basis": "rgb", "z_score": "none"},
        {"basis": "rgb", "n_components": 75},
    ],
)
def test_descriptors_are_the_plain_formula_on_unpadded_images(images, changes):
    features = fit(images, **changes)
    expected = [plain_descriptor(unpadded(image), features.codebook_) for image in images[:6]]
    np.testing.assert_array_equal(features.transform(images[:6]), expected)


@pytest.mark.parametrize("bands", [[0], [0, 1, 2, 1], [0, 1, 2, 2, 1, 0]])
def test_any_number_of_bands_encodes(images, bands):
    chosen = images.isel(band=bands)
    features = fit(chosen)
    expected = plain_descriptor(unpadded(chosen[1]), features.codebook_)
    np.testing.assert_array_equal(features.transform(chosen[1]), [expected])


def test_a_few_large_images_are_cut_into_strips_without_seams(folder, strided, monkeypatch):
    files = sorted(folder.glob("*/*"))[:3]
    whole = strided.transform(files)
    expected = whole.values
    monkeypatch.setattr("qfl_dask.features.quaternion.encoding._STRIP_ROWS", 3)
    cut = strided.transform(files)
    assert len(cut.data.dask) >= len(whole.data.dask) + 3 * 7
    np.testing.assert_array_equal(cut, expected)


@settings(max_examples=15)
@given(chunkings, st.booleans())
def test_descriptors_are_the_same_for_any_chunking(images, features, strided, chunks, use_stride):
    model = strided if use_stride else features
    found = model.transform(images[:3].chunk(chunks))
    np.testing.assert_array_equal(found, model.transform(images[:3]))


@settings(max_examples=6)
@given(chunkings)
def test_the_codebook_is_the_same_for_any_chunking(images, chunks):
    cut, whole = (fit(x, n_patches=500).codebook_ for x in (images[:4].chunk(chunks), images[:4]))
    assert cut.fingerprint == whole.fingerprint


def test_features_are_named_cell_by_cell(images, features, strided):
    assert features.transform(images).feature.values[[0, -1]].tolist() == ["word0", "word23"]
    names = strided.get_feature_names_out()
    assert (len(set(names)), names[24 + 5]) == (6 * 24, "cell0_1_word5")


def test_files_give_what_their_array_gives(folder, images, features):
    assert fit(folder).codebook_.fingerprint == features.codebook_.fingerprint
    xr.testing.assert_identical(features.transform(folder), features.transform(images))


def test_another_seed_gives_another_codebook(images, features):
    assert not np.allclose(fit(images, random_state=1).codebook_.words, features.codebook_.words)


def test_padding_stays_out_after_a_crop_and_a_flip(images, features):
    changed = images[:3].isel(y=slice(4, None), x=slice(None, None, -1)).chunk(x=7)
    expected = [plain_descriptor(unpadded(x)[4:, ::-1], features.codebook_) for x in images[:3]]
    np.testing.assert_array_equal(features.transform(changed), expected)


def test_transform_is_lazy_and_holds_the_model_once(folder, features):
    with dask.config.set(scheduler=refuse_to_compute):
        descriptors = features.transform(qfl.open_images(folder))
    assert descriptors.dims == ("image", "feature")
    assert sum(key[0].startswith("codebook") for key in descriptors.data.dask) == 1


@pytest.mark.parametrize(("dtype", "scale"), [("u2", 256), ("u2", 16), ("f4", 1 / 256)])
def test_other_dtypes_and_scales_learn_what_uint8_learns(images, features, dtype, scale):
    scaled = (images.astype(float) * scale).astype(dtype)
    np.testing.assert_array_equal(fit(scaled).transform(scaled), features.transform(images))


@pytest.mark.parametrize(("dtype", "scale"), [("u2", 16), ("f4", 1 / 255)])
def test_images_on_another_scale_are_refused(images, features, dtype, scale):
    scaled = (images.astype(float) * scale).astype(dtype)
    for model, others in (features, scaled), (fit(scaled), images):
        with pytest.raises(qfl.InputError, match=r"checks0.tif holds .* the model was trained on"):
            model.transform(others[:1]).compute()


def test_a_dark_tile_is_data_but_a_dark_collection_is_another_scale(images):
    deep = images.astype("u2") * 256
    features = fit(deep)
    one_dark = deep.copy()
    one_dark[0] //= 256
    assert np.isfinite(features.transform(one_dark)).all()
    with pytest.raises(qfl.InputError, match=r"holds uint16 up to 2.., but the model"):
        features.transform(deep // 256).compute()


@pytest.mark.parametrize("fill", [-9999, np.finfo("f4").min])
def test_an_undeclared_fill_value_does_not_set_the_scale(images, features, fill):
    found = fit(images.astype("f4").where(images.row > 3, fill)).codebook_.floor
    assert found == pytest.approx(features.codebook_.floor, rel=0.2)


def test_map_coordinates_do_not_move_the_padding(images, features):
    placed = images.assign_coords(x=np.arange(25) * 10.0 + 5e5, y=np.arange(24) * -10.0)
    np.testing.assert_array_equal(features.transform(placed), features.transform(images))


def test_named_bands_are_matched_by_name(images):
    named = images.assign_coords(band=["red", "green", "blue"])
    features = fit(named)
    np.testing.assert_array_equal(features.transform(named[..., ::-1]), features.transform(named))
    with pytest.raises(qfl.InputError, match=r"\(nir, red, green\), but .* \(red, green, blue\)"):
        features.transform(images.assign_coords(band=["nir", "red", "green"]))


def test_the_same_values_in_another_dtype_are_accepted(images, features):
    np.testing.assert_array_equal(features.transform(images * 1.0), features.transform(images))


def test_nodata_feeds_no_patch_whatever_marks_it(images):
    as_nan = images.where((images.row < 9) | (images.row > 11)).astype("f4")
    marked = as_nan.fillna(-9999).assign_attrs(_FillValue=-9999)
    features = fit(as_nan)
    assert fit(marked).codebook_.fingerprint == features.codebook_.fingerprint
    expected = plain_descriptor(unpadded(as_nan[0]), features.codebook_)
    np.testing.assert_array_equal(features.transform(marked)[0], expected)
    with pytest.raises(qfl.InputError, match=r"checks0.tif has no patch that is free of nodata"):
        features.transform(as_nan[:1] * np.nan).compute()


@pytest.mark.parametrize("level", [0, 77])
def test_flat_images_give_finite_descriptors(features, level):
    flat = np.full((4, 20, 20, 3), level, np.uint8)
    for model in features, fit(flat):
        np.testing.assert_array_equal(model.transform(flat).max("feature"), 1)


def test_an_image_smaller_than_a_patch_is_named(own_folder, features):
    write_tiff(own_folder / "rows" / "tiny.tif", np.ones((4, 30, 3), np.uint8))
    for source in own_folder, qfl.open_images(own_folder):
        for job in fit, lambda x: features.transform(x).compute():
            with pytest.raises(
                qfl.InputError, match=r"tiny.tif is 4×30 pixels, and these .* 5×5.*patch_size"
            ):
                job(source)


def test_images_with_other_bands_are_named(images, features):
    with pytest.raises(qfl.InputError, match=r"checks0.tif has 2 band.* learned on 3"):
        features.transform(images[:1, ..., :2]).compute()


def test_fewer_patches_than_words_is_an_error(folder):
    with pytest.raises(
        qfl.InputError, match=r"rows0.tif gave 360 patches, fewer than the 400 words"
    ):
        fit(folder / "rows" / "rows0.tif", n_words=400)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_words": 1}, "n_words must be from 2"),
        ({"stride": 1.5}, "stride must be a whole number"),
        ({"epsilon": 0}, "epsilon must be a number above zero"),
        ({"basis": "ica"}, "basis must be one of qpca, rgb"),
        ({"grid": (1, 2, 3)}, "grid must be one number or"),
        ({"n_components": 26}, "n_components must be from 1 to 25"),
        ({"n_patches": 10**8}, "Lower `n_patches`"),
    ],
)
def test_a_bad_parameter_is_named(images, changes, message):
    with pytest.raises(qfl.InputError, match=message):
        fit(images, **changes)


def count_reads(n_images, chunks):
    reads = Counter()

    def read(block, block_id):
        reads[block_id] += 1
        return np.random.default_rng(block_id).integers(0, 255, block.shape, np.uint8)

    empty = da.empty((n_images, 8, 8, 3), chunks=chunks, dtype=np.uint8)
    archive = xr.DataArray(empty.map_blocks(read, meta=empty._meta), dims=DIMS)
    sample = sample_patches(
        as_collection(archive), qfl.QuaternionFeatures(n_patches=5000).checked_params()
    )
    return reads, empty.npartitions, len(sample.patches)


def test_sampling_reads_each_chunk_once():
    reads, n_chunks, n_patches = count_reads(500, (100, 4, 4, 3))
    assert list(reads.values()) == [1] * n_chunks
    assert n_patches == 5000


def test_sampling_reads_little_of_a_huge_archive():
    reads, n_chunks, n_patches = count_reads(500_000, (50, 8, 8, 3))
    assert set(reads.values()) == {1}
    assert len(reads) < n_chunks / 20
    assert n_patches == 5000


CLOUD = np.random.default_rng(0).normal(size=(3000, 6))


def cluster_points(points, **changes):
    points = (points - points.mean(axis=1, keepdims=True)).astype(np.float32)
    same = Projection(np.eye(points.shape[1]), np.zeros(points.shape[1]))
    words, _ = learn_words(
        da.from_array(points, chunks=(700, -1)),
        same,
        qfl.QuaternionFeatures(**changes).checked_params(),
    )
    return points, words


def minibatch_words(batches, count):
    minibatch = MiniBatchKMeans(count, init="random", n_init=1, batch_size=1000, random_state=0)
    for batch in batches:
        minibatch.partial_fit(batch)
    return minibatch.cluster_centers_


def test_with_no_passes_the_words_are_those_of_minibatch_k_means():
    points, words = cluster_points(CLOUD, n_words=20, batch_size=1000, n_passes=0)
    np.testing.assert_allclose(words, minibatch_words(np.split(points, 3), 20), atol=1e-5)


@pytest.mark.parametrize("has_many_words", [False, True])
def test_passes_overshoot_lloyds_steps_all_but_the_last(monkeypatch, has_many_words):
    monkeypatch.setattr(word_learning, "_FEW_WORDS", 19 if has_many_words else 20)
    points, words = cluster_points(CLOUD, n_words=20, batch_size=1000, n_passes=4)
    expected = minibatch_words([points[:1280]], 20) if has_many_words else points[:20]
    for overshoot in 1.9, 1.9, 1.9, 1:
        lloyd = KMeans(20, init=expected, max_iter=1).fit(points.astype(float))
        expected = expected + overshoot * (lloyd.cluster_centers_ - expected)
    np.testing.assert_allclose(words, expected, atol=1e-5)


@pytest.mark.parametrize("n_passes", [0, 3])
def test_no_word_is_dead_even_where_most_patches_are_the_same(n_passes):
    random = np.random.default_rng(0)
    cloud = random.normal(size=(3000, 6)) * (random.random((3000, 1)) < 0.03)
    points, words = cluster_points(cloud, n_words=40, n_passes=n_passes)
    assert len(set(np.sum((points[:, None] - words) ** 2, axis=2).argmin(axis=1))) == 40

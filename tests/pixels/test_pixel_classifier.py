from collections import Counter
from dataclasses import dataclass
from functools import cache

import cloudpickle
import dask
import dask.array as da
import distributed
import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from scipy import ndimage

import qfl_dask as qfl
from qfl_dask.estimators import members as ensemble
from qfl_dask.io.model_store import ModelData, write_model
from qfl_dask.jobs import tiling
from tests.support import fields, refuse_to_compute, small_recipe, write_tiff

CUBE, TRUTH, LABELS = fields()
NOISY_LABELS = np.random.default_rng(0).integers(1, 5, LABELS.shape) * (LABELS > 0)
PROFILES = ["reconstruction", "plain", "default"]


@dataclass(frozen=True)
class LocalMean(qfl.FeatureKind):
    halo: int = 2

    def planes(self, block):
        side = 2 * self.halo + 1
        return ndimage.correlate(block[:2], np.ones((1, side, side)), mode="constant")


@pytest.fixture(scope="module", params=PROFILES)
def touchy(request):
    """Trained on noise, so that its deep trees show any change in any feature."""
    with dask.config.set(scheduler="sync"):
        return small_recipe(request.param).fit(CUBE, NOISY_LABELS)


@pytest.mark.parametrize("rotation", ["pca", "lpp", "npe", "lltsa", "mlpa", "discriminant"])
@pytest.mark.parametrize("bands", [1, 3, 12])
def test_fields_are_mapped_lazily_with_the_users_class_numbers(rotation, bands):
    model = small_recipe(rotation=rotation, n_estimators=3).fit(CUBE[..., :bands], LABELS)
    with dask.config.set(scheduler=refuse_to_compute):
        mapped = model.predict(fields(seed=5)[0][..., :bands])
    assert (mapped.dims, mapped.dtype) == (("y", "x"), np.uint16)
    assert np.mean(mapped.values == TRUTH) > 0.9


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 12), st.integers(4, 28), st.integers(4, 31), st.integers(9, 20))
@example(5, 4, 9, 5)
def test_the_map_is_the_same_for_any_chunks_and_tiles(touchy, monkeypatch, bands, y, x, tile):
    cube = CUBE[: 3 * tile - 2, : 3 * tile + 1]
    monkeypatch.setattr(tiling, "TILE_SIZE", 64)
    expected = touchy.predict_proba(cube).compute()
    monkeypatch.setattr(tiling, "TILE_SIZE", tile)
    found = touchy.predict_proba(da.from_array(cube, chunks=(y, x, bands)))
    xr.testing.assert_identical(found.compute(), expected)


@pytest.mark.parametrize("profile", PROFILES)
def test_training_on_threads_is_the_same_for_any_chunks(profile):
    expected = small_recipe(profile).fit(CUBE, NOISY_LABELS)
    with dask.config.set(scheduler="threads"):
        found = small_recipe(profile).fit(da.from_array(CUBE, chunks=(11, 30, 5)), NOISY_LABELS)
    assert found.fingerprint == expected.fingerprint


@pytest.mark.parametrize("profile", PROFILES)
def test_training_is_the_same_for_any_chunks_and_scheduler(profile, cluster):
    expected = small_recipe(profile).fit(CUBE, NOISY_LABELS)
    with distributed.Client(cluster):
        cube = da.from_array(CUBE, chunks=(11, 30, 5)).persist()
        found = small_recipe(profile).fit(cube, da.from_array(NOISY_LABELS, chunks=20))
        mapped = found.predict(cube).values
    assert found.fingerprint == expected.fingerprint
    np.testing.assert_array_equal(mapped, expected.predict(CUBE))


@pytest.mark.parametrize("profile", PROFILES[:2])
def test_the_folded_predictor_agrees_with_scikit_learns_trees(profile, monkeypatch):
    trees, tables, grow = [], [], ensemble.grow_tree
    monkeypatch.setattr(
        ensemble, "grow_tree", lambda *x: tables.append(x[0]) or trees.append(grow(*x)) or trees[-1]
    )
    model = small_recipe(profile, n_estimators=1, rotation="mlpa").fit(CUBE, NOISY_LABELS)
    features = model.transform(CUBE).values.reshape(-1, TRUTH.size).T.astype(float)
    labelled = NOISY_LABELS.ravel() > 0
    centred = features - features[labelled].mean(axis=0)
    rotation = np.linalg.lstsq(centred[labelled], tables[0])[0]
    expected = model.classes_[trees[0].predict(centred @ rotation)]
    np.testing.assert_array_equal(
        model.predict_proba(CUBE).idxmax("class").values.ravel(), expected
    )


def test_probabilities_are_shares_whose_largest_is_the_map(touchy):
    shares = touchy.predict_proba(CUBE).compute()
    np.testing.assert_allclose(shares.sum("class"), 1, rtol=1e-6)
    np.testing.assert_array_equal(
        shares.idxmax("class"), touchy.classify(CUBE, max_novelty=np.inf)["map"]
    )


def test_the_graph_holds_the_model_once(touchy):
    graph = dict(touchy.predict(CUBE).data.dask)
    holders = [node for node in graph.values() if b"TileMapper" in cloudpickle.dumps(node)]
    assert len(holders) == 1


@pytest.fixture
def a_tile_a_chunk(monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SIZE", 16)


def counted(array, reads):
    def read(block, block_id):
        reads[block_id[:2]] += 1
        return block

    return da.from_array(array, chunks=(16, 16, -1)).map_blocks(read, meta=array[:0, :0, :0])


def test_training_reads_a_small_cube_once(a_tile_a_chunk):
    qfl.PixelClassifier().fit(counted(CUBE, reads := Counter()), LABELS)
    assert list(reads.values()) == [1] * 12


def test_training_reads_only_blocks_with_labels_and_the_halo_it_needs(a_tile_a_chunk, monkeypatch):
    monkeypatch.setattr("qfl_dask.jobs.inputs._SMALL_BYTES", 0)
    labels, reads = np.zeros_like(LABELS), Counter()
    labels[:16, :16] = TRUTH[:16, :16]
    qfl.PixelClassifier([qfl.Spectrum()]).fit(counted(CUBE, reads), labels)
    assert Counter(reads.values()) == {1: 11, 2: 1}  # all once, for the sample of the scene

    reads.clear()
    small_recipe("plain").fit(counted(CUBE, reads), labels)
    beyond_statistics = {block for block, count in reads.items() if count > 2}
    assert beyond_statistics == {(0, 0), (0, 1), (1, 0), (1, 1)}


@pytest.mark.parametrize(
    ("profile", "dtype", "n_reads"),
    [("default", "f8", 1), ("plain", "i2", 1), ("plain", "f8", 2), ("reconstruction", "i2", 2)],
)
def test_a_cube_is_read_again_if_it_would_have_to_wait_in_memory(
    a_tile_a_chunk, profile, dtype, n_reads
):
    cube, reads = CUBE.astype(dtype), Counter()
    small_recipe(profile).fit(cube, LABELS).predict(counted(cube, reads)).compute()
    assert list(reads.values()) == [n_reads] * 12


@pytest.mark.parametrize("profile", PROFILES)
def test_nodata_feeds_nothing_and_comes_out_as_nodata(profile):
    hole = np.zeros(TRUTH.shape, bool)
    hole[:20, :18] = hole[30, 30] = True
    as_nan = np.where(hole[..., None] & (np.arange(12) == 4), np.nan, CUBE).astype(np.float32)
    marked = np.where(hole[..., None], np.int16(-9999), CUBE)
    as_marker = xr.DataArray(marked, dims=("y", "x", "band"), attrs={"_FillValue": -9999})
    maps = [small_recipe(profile).fit(x, NOISY_LABELS).predict(x) for x in (as_nan, as_marker)]
    np.testing.assert_array_equal(*maps)
    np.testing.assert_array_equal(maps[0] == maps[0].attrs["nodata"], hole)


def test_tiles_of_nodata_are_skipped_and_change_no_other_tile(monkeypatch):
    padded = np.pad(CUBE.astype("f4"), [(40, 0), (70, 0), (0, 0)], constant_values=np.nan)
    labels = np.pad(LABELS, [(40, 0), (70, 0)])
    labels[:3, :3] = LABELS.max()  # in a tile with no data
    model = qfl.PixelClassifier().fit(padded, labels)
    has_data, of_levels = [], qfl.EdgeAwareScales.of_levels

    def watched(kind, levels, core):
        has_data.append(levels[0][core].any())
        return of_levels(kind, levels, core)

    monkeypatch.setattr(qfl.EdgeAwareScales, "of_levels", watched)
    tiled = model.predict_proba(padded).values
    assert set(has_data) == {True}
    monkeypatch.setattr(tiling, "TILE_SIZE", 256)
    np.testing.assert_allclose(tiled, model.predict_proba(padded), atol=1e-5)


def test_nodata_around_a_small_field_does_not_change_what_is_learned(monkeypatch):
    monkeypatch.setattr("qfl_dask.jobs.tiling.TILE_SIZE", 256)
    margins, kinds = [(0, 400), (0, 400)], [qfl.EdgeAwareScales(3)]
    padded = np.pad(CUBE.astype("f4"), [*margins, (0, 0)], constant_values=np.nan)
    alone = qfl.PixelClassifier(kinds).fit(CUBE, LABELS).kinds_[0]
    inside = qfl.PixelClassifier(kinds).fit(padded, np.pad(LABELS, margins)).kinds_[0]
    np.testing.assert_allclose(inside.gains, alone.gains, rtol=1e-4)


def test_dead_and_constant_bands_do_no_harm(tmp_path):
    extra = np.broadcast_to([np.nan, 5.0], (*TRUTH.shape, 2))
    cube = np.dstack([extra, CUBE])
    small_recipe().fit(cube, LABELS).save(tmp_path / "model")
    assert np.mean(qfl.load(tmp_path / "model").predict(cube).values == TRUTH) > 0.98


def test_the_default_takes_its_scale_from_the_labels():
    random = np.random.default_rng(0)
    houses = random.choice([3, 7, 300], TRUTH.shape)  # a pixel each
    weights = {}
    for name, truth, noise in ("fields", TRUTH, 2), ("town", houses, 0.2):
        cube = np.searchsorted([3, 7, 300], truth)[..., None] == np.arange(8) % 3
        cube = cube + random.normal(0, noise / 2, cube.shape)
        model = qfl.PixelClassifier().fit(cube, truth * (LABELS > 0))
        members = model.ensemble_.weights_
        weights[name] = members["spectrum"] + members["discriminant"]
        assert np.mean(model.predict(cube).values == truth) > 0.9
    assert weights["town"] > 0.6 > 0.3 > weights["fields"]


def test_two_tiny_polygons_do_not_claim_the_ground_around_them(real_data, monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SIZE", 256)
    cube = qfl.open_raster(real_data / "historical-map/map_compress.tif")
    labels = qfl.open_labels(real_data / "historical-map/train.gpkg", like=cube, field="Type")
    mapped = qfl.PixelClassifier().fit(cube, labels).predict(cube).compute()
    shares = {name: (mapped == x).mean() for x, name in mapped.attrs["class_names"].items()}
    assert 0.001 < shares["Buildings"] < 0.03
    assert 0.005 < shares["Water"] < 0.03


def test_band_files_in_another_order_are_matched_by_name_or_refused(tmp_path):
    def files(*names):
        return [write_tiff(tmp_path / f"{x}.tif", CUBE[..., [i]]) for i, x in enumerate(names)]

    numbered, plain = files("B10", "B30", "B100"), files("slope", "dem", "ndvi")
    model = small_recipe("default").fit(qfl.open_raster(numbered), LABELS)
    np.testing.assert_array_equal(*(model.predict(x) for x in (numbered, sorted(numbered))))
    small_recipe("default").fit(qfl.open_raster(plain), LABELS).save(tmp_path / "model")
    with pytest.raises(qfl.InputError, match="Give them as slope, dem, ndvi"):
        qfl.load(tmp_path / "model").predict(sorted(plain))


def test_class_zero_is_a_class_if_the_user_says_so():
    labels = qfl.open_labels(np.where(LABELS > 0, TRUTH.astype(int) - 3, -1), unlabelled=-1)
    mapped = small_recipe().fit(CUBE, labels).predict(CUBE)
    assert mapped.attrs["nodata"] == 65535
    assert np.mean(mapped.values == TRUTH - 3) > 0.98


@pytest.mark.parametrize(
    ("cube", "labels", "message"),
    [
        (CUBE, LABELS[1:], "has 44×50 pixels, but The cube has 45×50 in 12 bands"),
        (CUBE, LABELS * 0, "has 0 labelled pixels"),
        (CUBE, LABELS * (LABELS == 7), "single class, 7"),
        (CUBE, LABELS / 7, "must hold whole class numbers"),
        (CUBE * 0 + 1, LABELS, "is the same at every pixel"),
        (np.where(TRUTH[..., None] == 7, np.nan, CUBE), LABELS, "nodata at every pixel of class 7"),
        (CUBE * np.nan, LABELS, "nodata at every pixel of class 3, 7, 300"),
    ],
)
def test_unusable_training_data_is_explained(cube, labels, message):
    with pytest.raises(qfl.InputError, match=message):
        small_recipe().fit(cube, labels)


def test_bands_are_matched_by_wavelength_and_others_are_refused():
    cube = qfl.open_raster(CUBE).assign_coords(wavelength=("band", np.linspace(2100, 2122, 12)))
    model = small_recipe().fit(cube, LABELS)
    np.testing.assert_array_equal(model.predict(cube.astype("f4")), model.predict(cube))
    np.testing.assert_array_equal(model.predict(cube[::-1]), model.predict(cube))
    for other, message in [
        (cube[1:], r"has 11 band\(s\) \(2102, .*trained on 12 \(2100, .* It lacks 2100 nm"),
        (cube.assign_coords(good=cube.wavelength != 2104), r"flags band\(s\) 3 as bad"),
        (cube.where(cube.wavelength != 2104), "The model needs band 3 of The cube"),
        (cube / 10_000, "about 0.0001 times that scene.s: check `scale`"),
    ]:
        with pytest.raises(qfl.InputError, match=message):
            model.predict(other).compute()


def test_a_users_own_kind_trains_maps_without_seams_and_is_saved(tmp_path, monkeypatch):
    kinds = [LocalMean(3), qfl.Spectrum(), qfl.MorphologicalProfile(1, [2])]
    model = qfl.PixelClassifier(kinds, qfl.RotationEnsemble("pca")).fit(CUBE, NOISY_LABELS)
    mapped = model.save(tmp_path / "model").predict(CUBE).values
    np.testing.assert_array_equal(mapped[LABELS > 0], NOISY_LABELS[LABELS > 0])
    monkeypatch.setattr(tiling, "TILE_SIZE", 64)
    np.testing.assert_array_equal(qfl.load(tmp_path / "model").predict(CUBE), mapped)
    monkeypatch.delitem(qfl.FeatureKind.known, "LocalMean")
    with pytest.raises(qfl.InputError, match=r"feature kind LocalMean. Import its class"):
        qfl.load(tmp_path / "model")


@cache
def stored(profile):
    return small_recipe(profile).fit(CUBE, NOISY_LABELS).to_data()


@pytest.mark.parametrize(
    "name", ["term_starts", "term_planes", "roots", "components", "children", "member0_columns"]
)
@pytest.mark.parametrize("value", [-2, 10**6])
def test_an_index_out_of_range_is_caught_on_load(tmp_path, name, value):
    data = stored("default" if name.startswith("member") else "plain")
    for place in 0, -1:
        damaged = data.arrays[name].copy()
        damaged[place] = value
        write_model(tmp_path / str(place), "pixel model", data | ModelData({}, {name: damaged}))
        with pytest.raises(qfl.InputError, match=r"is damaged: its .* are out of range"):
            qfl.load(tmp_path / str(place))


def test_a_tree_with_a_cycle_is_caught_on_load(tmp_path):
    data = stored("plain")
    looping = ModelData({}, {"children": np.zeros_like(data.arrays["children"])})
    write_model(tmp_path / "model", "pixel model", data | looping)
    with pytest.raises(qfl.InputError, match="its children are out of range"):
        qfl.load(tmp_path / "model")

"""What a model does with ground, values and scenes that it was not trained on."""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import qfl_dask as qfl
from qfl_dask.jobs import tiling
from tests.support import GRID, fields, small_recipe, write_tiff

CUBE, TRUTH, LABELS = fields(bands=6)
CUBE = CUBE.astype("f4")
CLOUD = np.s_[10:25, 20:40]


@pytest.fixture(scope="module", params=["default", "plain"])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    small_recipe(request.param).fit(CUBE, LABELS).save(path)
    return qfl.load(path)


def with_cloud(cube, value=7000):
    cube = cube.copy()
    cube[CLOUD] = value
    return cube


@pytest.mark.parametrize("value", [7000, 0, -9999])
def test_cloud_and_fill_are_unclassified_and_the_rest_is_mapped(model, value):
    result = model.classify(with_cloud(CUBE, value)).compute()
    is_cloud = with_cloud(np.zeros(TRUTH.shape, bool), True)
    is_declined = result["map"].values == result["map"].attrs["unclassified"]
    assert is_declined[is_cloud].all()
    np.testing.assert_array_equal(result["novelty"] > 1, is_declined)
    np.testing.assert_array_equal(result["confidence"] == 0, is_declined)
    assert np.mean((result["map"].values == TRUTH)[~is_cloud]) > 0.97
    everywhere = model.classify(with_cloud(CUBE, value), max_novelty=np.inf)["map"]
    assert set(np.unique(everywhere)) == {3, 7, 300}


def test_a_class_that_nobody_labelled_is_unclassified_in_the_training_scene_itself():
    cube = with_cloud(CUBE, CUBE[CLOUD] / 8)
    model = qfl.PixelClassifier().fit(cube, with_cloud(LABELS, 0))
    assert np.all(model.predict(cube)[CLOUD] == 65535)
    assert model.unlike_share_ == pytest.approx(300 / TRUTH.size, abs=0.01)


@pytest.mark.parametrize(
    ("cube", "message"),
    [
        (CUBE / 10, r"about 0\.1 times.*`scale`"),
        (CUBE + 1000, r"about 1000 above.*`offset`"),
        (CUBE + np.eye(6, dtype="f4")[3] * 30_000, r"in band\(s\) 4 \([^)]*\)\. Check those"),
        (np.random.default_rng(0).normal(7000, 30, CUBE.shape), "may be cloud"),
    ],
)
def test_a_scene_unlike_the_training_one_is_refused_with_its_likely_cause(model, cube, message):
    with pytest.raises(qfl.InputError, match=message):
        model.predict(cube).compute()


def test_a_large_band_of_elevations_does_not_hide_a_wrong_scale():
    heights = np.random.default_rng(0).uniform(500, 900, (*TRUTH.shape, 1))
    model = qfl.PixelClassifier().fit(np.dstack([CUBE / 1e4, heights]), LABELS)
    with pytest.raises(qfl.InputError, match=r"about 0\.1 times"):
        model.predict(np.dstack([CUBE / 1e5, heights])).compute()


def test_a_crop_of_one_class_is_not_refused(model):
    assert np.all(model.predict(CUBE[:15, :13]) == 3)


def test_another_date_maps_once_its_radiometry_is_matched_and_its_cloud_stays_out(model):
    later = with_cloud(CUBE * np.linspace(0.5, 0.7, 6) + np.linspace(2500, 1000, 6), 12_000)
    mapped = model.classify(later, match_radiometry=True)["map"].values
    assert np.mean(mapped == with_cloud(TRUTH, 65535)) > 0.95
    assert np.mean(model.classify(later, max_novelty=np.inf)["map"].values == TRUTH) < 0.7


def test_the_scale_and_offset_of_training_are_applied_again_unless_others_are_given(tmp_path):
    file = write_tiff(tmp_path / "cube.tif", CUBE)
    scaled = qfl.open_raster(file, scale=1e-4, offset=-0.1)
    qfl.PixelClassifier().fit(scaled, LABELS).save(tmp_path / "model")
    model = qfl.load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(file), TRUTH)
    np.testing.assert_array_equal(
        model.predict(qfl.open_raster(scaled.values, band_axis="first", scale=1)), TRUTH
    )
    qfl.ingest(file, tmp_path / "scaled.zarr", scale=1e-4, offset=-0.1)
    np.testing.assert_array_equal(model.predict(tmp_path / "scaled.zarr"), TRUTH)
    with pytest.raises(qfl.InputError, match=r"may or may not be scaled.*`scale=0.0001`"):
        model.predict(CUBE)
    with pytest.raises(qfl.InputError, match="is unlike the scene"):
        model.predict(qfl.open_raster(file, scale=1)).compute()


@pytest.mark.parametrize("profile", ["default", "plain", "reconstruction"])
def test_a_crop_by_bounds_equals_that_part_of_the_whole(profile, tmp_path):
    noisy = np.random.default_rng(0).integers(1, 5, LABELS.shape) * (LABELS > 0)
    file = write_tiff(tmp_path / "cube.tif", CUBE, **GRID)
    mask = write_tiff(tmp_path / "mask.tif", with_cloud(np.zeros((45, 50, 1), "u1"), 1), **GRID)
    reading = {"mask": mask, "mask_values": [1]}
    (left, top), (right, bottom) = (GRID["transform"] @ x for x in ((5, 26), (41, 39)))
    whole = qfl.open_raster(file, **reading)
    part = qfl.open_raster(file, bounds=(left, bottom, right, top), **reading)
    model, inner = small_recipe(profile).fit(whole, noisy), {"y": slice(26, 39), "x": slice(5, 41)}
    expected, found = model.classify(whole).isel(inner), model.classify(part)
    for name in "map", "probability", "novelty", "x", "y":
        np.testing.assert_array_equal(found[name], expected[name])
    np.testing.assert_array_equal(model.transform(part), model.transform(whole).isel(inner))
    assert np.isnan(model.predict_proba(part * np.nan)).all()  # a changed crop is taken as it is


@pytest.mark.parametrize("profile", ["default", "plain"])
def test_stray_values_change_little_but_their_own_pixels(profile):
    random = np.random.default_rng(0)
    cube = CUBE + random.normal(0, 400, CUBE.shape)
    is_stray = (random.random(CUBE.shape) < 0.001) & (LABELS == 0)[..., None]
    spoiled = np.where(is_stray, random.choice([-99_999, 1e9], CUBE.shape), cube)
    clean, found = (small_recipe(profile).fit(x, LABELS).predict(x).values for x in (cube, spoiled))
    assert np.mean(found == TRUTH) > np.mean(clean == TRUTH) - 0.02


@pytest.mark.parametrize("is_telling", [False, True])
def test_a_smooth_band_is_used_only_if_it_parts_the_classes(is_telling):
    random = np.random.default_rng(0)
    surface = ndimage.gaussian_filter(random.normal(size=TRUTH.shape), 8)
    classes = (surface > np.median(surface)) + 1 if is_telling else TRUTH
    model = qfl.PixelClassifier().fit(np.dstack([CUBE, surface]), classes * (LABELS > 0))
    assert model.smooth_bands_ == ([] if is_telling else [6])
    assert np.mean(model.predict(np.dstack([CUBE, surface])) == classes) > 0.9


def test_radar_intensity_is_read_as_its_logarithm():
    means = np.array([0.002, 0.01, 3])[
        np.searchsorted([3, 7, 300], np.where(np.arange(50) < 40, TRUTH.clip(max=7), 300))
    ]
    speckled = means[..., None] * np.random.default_rng(0).gamma(4, 1 / 4, (*TRUTH.shape, 2))
    features = qfl.BroadBands().fit(speckled).transform(speckled).values[0]
    water, soil = features[means == 0.002], features[means == 0.01]
    assert soil.mean() - water.mean() > 0.4


def test_the_command_prints_the_share_and_writes_the_novelty(qfl_command):
    write_tiff(Path("cube.tif"), CUBE, **GRID)
    write_tiff(Path("labels.tif"), LABELS[..., None], **GRID)
    cloudy = with_cloud(CUBE)
    cloudy[-9:] = np.nan
    write_tiff(Path("cloudy.tif"), cloudy, **GRID)
    write_tiff(Path("dark.tif"), CUBE / 10, **GRID)
    assert (
        "0.0% of the scene is unlike"
        in qfl_command("pixels train cube.tif --labels labels.tif -o m").out
    )
    for name in "map.tif", "map.zarr":
        printed = qfl_command("predict m cloudy.tif --novelty -o", name).out
        share = np.mean(qfl.open_raster(name).values[0, :-9] == 65535)
        assert f"{share:.1%} of the pixels with data are unclassified" in printed
    assert 300 / 1800 <= share < 400 / 1800  # the cloud, and a rim
    assert (qfl.open_raster("map.novelty.tif")[0][CLOUD] > 1).all()
    with pytest.raises(SystemExit, match=r"check --scale.*--match-radiometry"):
        qfl_command("predict m dark.tif -o dark-map.tif")
    qfl_command("predict m dark.tif -o dark-map.tif --match-radiometry")
    assert np.mean(qfl.open_raster("dark-map.tif")[0] == TRUTH) > 0.99
    qfl_command("predict m dark.tif -o forced.tif --max-novelty inf")
    assert "Baseline: position only" in (
        printed := qfl_command("pixels evaluate cube.tif --labels labels.tif").out
    )
    assert "Random forest" in printed
    assert "unlike all the labels" in printed


@pytest.mark.parametrize("fill", [0, -9999])
def test_a_scene_that_is_mostly_undeclared_fill_trains_and_maps_as_if_it_had_none(fill):
    cube = np.pad(CUBE, [(0, 0), (0, 150), (0, 0)], constant_values=fill)
    cube = qfl.open_raster(cube, nodata=np.nan)  # or else the border would be found
    padded = qfl.PixelClassifier().fit(cube, np.pad(LABELS, [(0, 0), (0, 150)]))
    for model in padded, qfl.PixelClassifier().fit(CUBE, LABELS):
        mapped = model.predict(cube).values
        assert np.all(mapped[:, 50:] == 65535)
        assert np.mean(mapped[:, :50] == TRUTH) > 0.95


def test_a_very_rare_and_extreme_class_is_found(monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SIZE", 256)
    cube, truth, _ = fields(400, 400, 4)
    labels = np.zeros_like(truth)
    labels[:30, :39] = (
        truth[:30, :39] * (np.arange(30) % 15 < 8)[:, None] * (np.arange(39) % 13 < 8)
    )
    for corner in 100, 200, 300:
        cube[corner : corner + 8, 50:58] += 18_000
        labels[corner : corner + 8, 50:58] = 9 * (corner < 300)
    mapped = qfl.PixelClassifier().fit(cube, labels).predict(cube).values
    np.testing.assert_array_equal(mapped == 9, cube[..., 0] > 10_000)


def test_matching_the_training_scene_to_itself_changes_nothing():
    coarse = (CUBE // 150).astype("u1")
    model = qfl.PixelClassifier().fit(coarse, LABELS)
    matched = model.classify(coarse, match_radiometry=True)["probability"]
    np.testing.assert_allclose(matched, model.predict_proba(coarse), atol=1e-4)

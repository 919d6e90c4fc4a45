import numpy as np
import pytest
import rasterio
import xarray as xr
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression

import qfl_dask as qfl
from qfl_dask import InputError
from qfl_dask.cli.main import app
from qfl_dask.pixels import label_sample, measured

RANDOM = np.random.default_rng(0)
FIELDS = np.exp(6 * ndimage.gaussian_filter(RANDOM.normal(size=(3, 48, 48)), (0, 1.5, 1.5)))
FRACTIONS = FIELDS / FIELDS.sum(axis=0)
BANDS = np.tensordot(RANDOM.uniform(0.1, 1, (6, 3)), FRACTIONS, 1)
CUBE = xr.DataArray(BANDS + RANDOM.normal(0, 0.005, BANDS.shape), dims=("band", "y", "x"))
CUBE = CUBE.assign_coords(y=-10.0 * np.arange(48), x=10.0 * np.arange(48)).rio.write_crs(32633)
BIOMASS = 300 * FRACTIONS[0] ** 2
IS_KNOWN = RANDOM.random((48, 48)) < 0.06
NAMES = ["tree", "grass", "roof"]


def known(amounts):
    return np.where(IS_KNOWN, amounts, np.nan)


@pytest.fixture(scope="module")
def biomass():
    return qfl.PixelRegressor().fit(CUBE, known(BIOMASS))


@pytest.fixture(scope="module")
def fractions():
    labels = xr.DataArray(known(FRACTIONS), {"quantity": NAMES}, ("quantity", "y", "x"))
    return qfl.PixelRegressor().fit(CUBE, labels)


def test_an_amount_is_mapped_with_an_interval_that_holds(biomass):
    result = biomass.estimate(CUBE).compute()
    assert result["map"].dims == ("y", "x")
    assert result["map"].dtype == np.float32
    assert np.sqrt(np.square(result["map"] - BIOMASS).mean()) < 0.1 * BIOMASS.std()
    assert result["lower"].min() == 0
    is_held = (result["lower"] <= BIOMASS) & (result["upper"] >= BIOMASS)
    assert 0.83 < is_held.values[~IS_KNOWN].mean() < 0.97


def test_fractions_are_named_and_sum_to_one(fractions):
    mapped = fractions.estimate(CUBE, max_novelty=np.inf)["map"].compute()
    assert mapped["quantity"].values.tolist() == NAMES
    assert mapped.min() >= 0
    np.testing.assert_allclose(mapped.sum("quantity"), 1, atol=1e-6)
    assert np.sqrt(np.square(mapped - FRACTIONS).mean()) < 0.03


def test_chunks_and_saving_change_nothing(fractions, tmp_path):
    fractions.save(tmp_path / "model.qfl")
    loaded = qfl.load(tmp_path / "model.qfl")
    assert isinstance(loaded, qfl.PixelRegressor)
    assert qfl.info(tmp_path / "model.qfl")["quantities"] == NAMES
    xr.testing.assert_identical(loaded.estimate(CUBE.chunk(y=7, x=30)), fractions.estimate(CUBE))


def test_unlike_ground_gets_no_amount_or_else_the_labels_whole_range(biomass):
    cloudy = CUBE.copy()
    cloudy[:, :8, :8], cloudy[:, -1, -1] = 50, np.nan
    result = biomass.estimate(cloudy)
    assert np.isnan(result["map"][:8, :8]).all()
    assert np.isnan(result["novelty"][-1, -1])
    anyway = biomass.estimate(cloudy, max_novelty=np.inf).isel(y=4, x=4).compute()
    expected = [summary(BIOMASS[IS_KNOWN]) for summary in (np.mean, np.min, np.max)]
    assert [anyway[x] for x in ("map", "lower", "upper")] == pytest.approx(expected, rel=1e-4)


def test_any_regressor_maps_within_the_bounds_and_has_no_interval():
    model = qfl.PixelRegressor([qfl.Spectrum()], LinearRegression()).fit(CUBE, known(BIOMASS))
    result, table = model.estimate(CUBE), CUBE.values.reshape(6, -1).T
    expected = LinearRegression().fit(table[IS_KNOWN.ravel()], BIOMASS[IS_KNOWN]).predict(table)
    is_mapped = result["novelty"].values.ravel() <= 1
    assert list(result) == ["map", "novelty"]
    mapped = result["map"].values.ravel()
    np.testing.assert_allclose(mapped[is_mapped], expected.clip(0)[is_mapped], atol=0.1)
    with pytest.raises(InputError, match="regressor"):
        qfl.PixelRegressor(ensemble=RandomForestClassifier()).fit(CUBE, BIOMASS)


@pytest.mark.parametrize(
    ("amounts", "cause"),
    [
        (known(7.5), "7.5 at every label"),
        (np.where(IS_KNOWN, BIOMASS, -9999), "unlabelled=-9999"),
        (np.where(BIOMASS.max() == BIOMASS, 1, np.nan), "1 place"),
        (np.full((48, 48), np.nan), "0 labelled pixels"),
    ],
)
def test_labels_that_cannot_be_learned_are_refused(amounts, cause):
    with pytest.raises(InputError, match=cause):
        qfl.PixelRegressor().fit(CUBE, amounts)


def test_a_sample_of_many_scenes_of_one_ground_still_has_many_places(monkeypatch):
    monkeypatch.setattr(label_sample, "SAMPLE_SIZE", 500)
    monkeypatch.setattr(measured, "_SAMPLE_SIZE", 300)
    pixels = measured.read_measured_set(
        qfl.PixelRegressor().examples([CUBE] * 3, BIOMASS), 0
    ).pixels
    assert len(set(pixels.units)) == 7 * 7


def test_a_map_is_written_with_its_interval_and_novelty(fractions, tmp_path):
    expected = fractions.estimate(CUBE).compute()
    done = qfl.predict(fractions, CUBE, tmp_path / "map.tif")
    assert list(done.unclassified.values()) == [(expected["novelty"] > 1).mean()]
    qfl.predict(fractions, CUBE, tmp_path / "map.zarr")
    stored = xr.open_zarr(tmp_path / "map.zarr", consolidated=False)
    for name, layer in expected.items():
        with rasterio.open(tmp_path / ("map.tif" if name == "map" else f"map.{name}.tif")) as file:
            np.testing.assert_array_equal(file.read().squeeze(), layer)
            assert name == "novelty" or list(file.descriptions) == NAMES
        np.testing.assert_array_equal(stored[name], layer)


@pytest.mark.parametrize(
    "option", [{"confidence": True}, {"min_pixels": 4}, {"min_confidence": 0.5}]
)
def test_options_for_classes_are_refused(biomass, tmp_path, option):
    with pytest.raises(InputError, match=f"`{next(iter(option))}` is for classes"):
        qfl.predict(biomass, CUBE, tmp_path / "map.tif", **option)


@pytest.mark.parametrize("name", ["map.tif", "map.zarr"])
def test_a_map_of_amounts_has_no_class_areas(biomass, tmp_path, name):
    qfl.write_map(biomass.predict(CUBE), tmp_path / name)
    with pytest.raises(InputError, match="is a map of amounts"):
        qfl.areas(tmp_path / name)


def test_evaluation_is_spatial_and_has_baselines():
    report = qfl.evaluate_pixels(CUBE, known(BIOMASS), quantity=True, block_size=12, buffer=1)
    rmse, by_position = (x["rmse"]["mean"] for x in (report, report["baselines"]["position only"]))
    assert (report["split"], report["n_tested"]) == ("spatial", IS_KNOWN.sum())
    assert report["r2"]["mean"] == pytest.approx(1 - rmse**2 / BIOMASS[IS_KNOWN].var())
    assert abs(report["bias"]["mean"]) < rmse < 0.2 * by_position
    assert list(report.plates) == ["Estimates against labels", "Map"]


def test_the_command_trains_once_and_exports_the_amounts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    CUBE.rio.to_raster("cube.tif")
    rows = (f"{y},{x},{BIOMASS[y, x]}" for y, x in np.argwhere(IS_KNOWN))
    (tmp_path / "plots.csv").write_text("\n".join(["row,col,agb", *rows]))
    app("pixels train cube.tif --labels plots.csv --quantity -o model.qfl")
    assert f"1 amount, from {IS_KNOWN.sum()} pixels" in capsys.readouterr().out
    model = qfl.PixelRegressor()
    assert not model.fit_to("cube.tif", "model.qfl", "plots.csv")
    np.testing.assert_allclose(model.feature_table(CUBE, "plots.csv")["agb"], BIOMASS[IS_KNOWN])

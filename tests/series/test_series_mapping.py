from collections import Counter

import dask.array as da
import distributed
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import qfl_dask as qfl
from qfl_dask.features import temporal
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.kernels import seasons
from tests.series.support import PEAKS, TRUTH, crops, monthly, some_labels, write_manifest
from tests.support import ground_box

SERIES = crops()


@pytest.fixture(scope="module")
def model():
    return qfl.PixelClassifier().fit(SERIES, some_labels())


@pytest.fixture(scope="module")
def result(model):
    return model.classify(SERIES).compute()


def accuracy(model, series):
    return np.mean(model.predict(series).values == TRUTH)


def test_the_kernel_gives_the_reweighted_least_squares_estimate():
    random = np.random.default_rng(0)
    loadings = random.normal(0, 1, (5, seasons.N_AXES, seasons.N_COMPONENTS)).astype("f4")
    levels = random.integers(-400, 400, (5, seasons.N_PLANES, 21)).astype("i2")
    levels[:, seasons.WEIGHT] = random.choice([0, 1000, 4096], (5, 21))
    levels[0, seasons.WEIGHT] = 4096
    found = seasons.components(list(levels), loadings, np.eye(12, dtype="f4"), seasons.N_AXES)
    for pixel, own in enumerate(levels.transpose(2, 0, 1)):
        x, weights = own[:, : seasons.N_AXES] / seasons.LEVELS, own[:, seasons.WEIGHT] / 4096
        for _ in range(2):
            precision = np.eye(12) + np.einsum("k,kai,kaj->ij", weights, loadings, loadings)
            z = np.linalg.solve(precision, np.einsum("k,kai,ka->i", weights, loadings, x))
            squares = np.mean((x - loadings @ z) ** 2, axis=1)
            usual = 1 / np.average(1 / squares.clip(1), weights=weights)
            weights = weights / (1 + (squares / usual / 3) ** 2)
        np.testing.assert_allclose(found[:, pixel], z, atol=2e-3)


@pytest.mark.parametrize("n_pixels", [5, 21])
def test_a_step_is_the_mean_of_its_clear_dates_with_less_weight_for_far_ones(n_pixels):
    random = np.random.default_rng(0)
    dates = random.uniform(1, 50, (3, 2, n_pixels)).astype("f4")
    dates[0, 1, 0], dates[1, 0, 1], dates[2, 0, 2], dates[:, 0, 3] = np.nan, -9, -3e38, -9
    axes, centre = random.normal(0, 0.1, (seasons.N_AXES, 2)).astype("f4"), np.float32([5, 25])
    step = seasons.StepModel(np.array([True, False]), centre, axes, 2.0)
    terms = np.array([[0.5, 1], [0.25, 0], [0.75, 1]])
    found = seasons.step_levels(dates, -9, step, terms)

    is_clear = (dates > 0).all(axis=1)
    values = np.where(dates > 0, dates, 1)
    points = axes @ (np.stack([values[:, 0] ** 0.5, values[:, 1]], axis=1) - centre[:, None])
    weights = is_clear * terms[:, :1] / (1 + (np.sum(points**2, axis=1) / 8) ** 2)
    means = np.sum(weights[:, None] * points, axis=0) / weights.sum(axis=0).clip(1e-9)
    np.testing.assert_allclose(found[: seasons.N_AXES], means * seasons.LEVELS, atol=0.51)
    totals = terms.T @ is_clear
    np.testing.assert_array_equal(found[seasons.WEIGHT], totals[0].clip(max=1) * 4096)
    np.testing.assert_array_equal(found[seasons.COUNT], totals[1])


def test_every_pixel_with_three_clear_dates_is_mapped_and_counted(model):
    series = crops(cloud=0.7, seed=1)
    mapped, counts = model.classify(series).compute(), series[:, 0].count("time").values
    np.testing.assert_array_equal(mapped["clear_dates"], counts)
    np.testing.assert_array_equal(mapped["map"] != mapped["map"].attrs["nodata"], counts >= 3)
    assert np.mean((mapped["map"].values == TRUTH)[counts >= 3]) > 0.9
    confidence = mapped["confidence"].values
    assert confidence[counts == 3].mean() < confidence[counts >= 6].mean() - 0.05


def test_four_cloudy_dates_map_all_that_was_ever_seen():
    series = crops(monthly()[2:10:2])
    mapped = qfl.PixelClassifier().fit(series, some_labels()).predict(series)
    np.testing.assert_array_equal(mapped != 0, series[:, 0].count("time") > 0)


@pytest.mark.parametrize(
    "dates", [monthly(2023, 26), pd.date_range("2019-01-03", "2019-12-30", freq="5D")]
)
def test_a_model_maps_another_year_with_other_dates(model, dates):
    assert accuracy(model, crops(dates, cloud=0.3, seed=2)) > 0.97


def test_missed_cloud_does_little_harm(model):
    is_missed = np.random.default_rng(3).random((12, 1, *TRUTH.shape)) < 0.1
    assert accuracy(model, SERIES.where(~is_missed, 8000)) > 0.97


def test_repeated_and_wholly_cloudy_dates_change_nothing(model, result):
    blank = SERIES[:1].assign_coords(time=pd.to_datetime(["2021-06-01"])) * np.nan
    series = xr.concat([SERIES[5:7], blank, SERIES], "time")
    xr.testing.assert_equal(model.classify(series).compute(), result)
    assert accuracy(qfl.PixelClassifier().fit(series, some_labels()), SERIES) > 0.97


def test_chunks_change_nothing(model, result, monkeypatch):
    xr.testing.assert_equal(model.classify(SERIES.chunk(time=5, band=1, x=7)).compute(), result)
    monkeypatch.setattr(temporal, "_MOST_BLOCK_BYTES", 0)
    xr.testing.assert_equal(model.classify(SERIES.chunk(y=5)).compute(), result)


def test_each_chunk_is_read_once_for_the_check_and_all_layers(model, tmp_path):
    reads = Counter()

    def read(block, block_id):
        reads[block_id] += 1
        return block

    data = da.from_array(SERIES.values, (1, -1, -1, -1)).map_blocks(read, meta=SERIES.values[:0])
    reads.clear()
    qfl.predict(model, SERIES.copy(data=data), tmp_path / "map.zarr", confidence=True)
    assert list(reads.values()) == [1] * 12


def test_a_cluster_gives_the_same_map(model, result, cluster):
    with distributed.Client(cluster.scheduler_address):
        xr.testing.assert_equal(model.classify(SERIES).compute(), result)


def test_bounds_give_the_same_pixels(model, result):
    part = model.classify(qfl.open_raster(SERIES, bounds=ground_box(3, 4, 15, 22).bounds))
    xr.testing.assert_allclose(part.compute(), result.isel(y=slice(3, 15), x=slice(4, 22)))


def test_input_that_the_model_cannot_map_is_refused(model):
    with pytest.raises(qfl.InputError, match="does not cover the model's season"):
        model.predict(SERIES[:6])
    with pytest.raises(qfl.InputError, match="up to 212 days between two"):
        model.predict(SERIES[[0, 1, 8, 9, 10, 11]])
    with pytest.raises(qfl.InputError, match="raster of one date"):
        model.predict(SERIES[0])
    with pytest.raises(qfl.InputError, match="It lacks swir"):
        model.predict(SERIES[:, :2])
    with pytest.raises(qfl.InputError, match="unlike the series"):
        model.predict(SERIES / 10_000).compute()
    with pytest.raises(qfl.InputError, match="trained on a raster of one"):
        qfl.PixelClassifier().fit(SERIES[5], some_labels()).predict(SERIES)


def test_labels_train_on_the_season_that_they_hold_for():
    rotated = TRUTH % 3 + 1
    series = xr.concat([crops(monthly(2020)), crops(monthly(2021), seed=1, truth=rotated)], "time")
    rows, columns = np.nonzero(some_labels().values)
    tables = [
        pd.DataFrame({"row": rows, "col": columns, "class": truth[rows, columns]}).assign(
            **{"from": f"{year}-01-01", "to": f"{year + 1}-01-01"}
        )
        for year, truth in {2020: TRUTH, 2021: rotated, 2015: rotated}.items()
    ]
    model = qfl.PixelClassifier().fit(series, pd.concat(tables))
    assert model.class_counts_.sum() == 2 * len(rows)
    assert list(model.left_out_.values()) == [len(rows)]
    report = qfl.evaluate_pixels(series, pd.concat(tables), split="scenes")
    assert report["overall_accuracy"]["mean"] > 0.95
    assert report["baselines"]["position only"]["overall_accuracy"]["mean"] == 0
    later = qfl.open_raster(series, period=("2021-01-01", "2021-12-31"))
    assert np.mean(model.predict(later).values == rotated) > 0.97
    with pytest.raises(qfl.InputError, match="covers 2 of the model's seasons"):
        model.predict(series)


def test_the_commands_train_evaluate_map_and_suggest_from_a_manifest(tmp_path, result, qfl_command):
    manifest, labels = str(write_manifest(tmp_path, SERIES)), str(tmp_path / "labels.tif")
    Grid.of(SERIES).attach(some_labels().astype("u1")).rio.to_raster(labels)
    model, masking = str(tmp_path / "model.zarr"), ["--mask-values", "1"]
    for words in (
        ["pixels", "train", manifest, "--labels", labels, "-o", model],
        ["pixels", "evaluate", manifest, "--labels", labels, "--report", f"{tmp_path}/a.html"],
        ["predict", model, manifest, "-o", f"{tmp_path}/map.tif"],
        ["suggest", model, manifest, "--count", "3", "-o", f"{tmp_path}/next.csv"],
    ):
        qfl_command(*words, *masking)
    np.testing.assert_array_equal(qfl.open_raster(tmp_path / "map.tif")[0], result["map"])
    counts = qfl.open_raster(tmp_path / "map.clear_dates.tif")[0]
    np.testing.assert_array_equal(counts, result["clear_dates"])
    assert len(pd.read_csv(tmp_path / "next.csv")) == 3
    assert qfl.info(model)["season"] == ["2021-01-10", "2021-12-10"]


def test_a_model_of_one_date_maps_each_scene_of_a_dated_manifest(tmp_path):
    model = qfl.PixelClassifier().fit(SERIES[5], some_labels())
    rasters = qfl.open_rasters(write_manifest(tmp_path, SERIES[5:7]), mask_values=[1])
    done = qfl.predict(model, rasters, tmp_path / "maps", max_novelty=np.inf)
    assert sorted(path.name for path in done.written) == ["0.tif", "1.tif"]


def test_amounts_are_mapped_with_wider_intervals_where_dates_are_few():
    peaks = xr.DataArray(PEAKS[TRUTH].astype(float), dims=("y", "x"))
    model = qfl.PixelRegressor().fit(SERIES, peaks.where(some_labels() > 0))
    mapped = model.estimate(crops(cloud=0.5, seed=4)).compute()
    assert np.nanmedian(abs(mapped["map"] - peaks)) < 15
    widths, counts = (mapped["upper"] - mapped["lower"]).values, mapped["clear_dates"].values
    assert np.median(widths[counts == 3]) > 1.1 * np.median(widths[counts > 7])

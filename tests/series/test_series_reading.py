import json

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import qfl_dask as qfl
from qfl_dask.io.dates import as_dates
from tests.series.support import BANDS, crops, monthly, write_manifest, write_scene
from tests.support import ground_box, refuse_to_compute

SERIES = crops(monthly()[:4])


def assert_is(opened, expected=SERIES):
    assert opened.dims == ("time", "band", "y", "x")
    np.testing.assert_array_equal(opened.time, expected.time)
    np.testing.assert_array_equal(opened, expected)
    assert opened.rio.transform().almost_equals(expected.rio.transform())
    assert opened.rio.crs == expected.rio.crs


@pytest.mark.parametrize(
    "text",
    [
        "2021-05-23", "20210523", "2021/5/23", "2021_05_23", "23.05.2021", "23/05/2021",
        "5/23/2021",
        "23 May 2021", "May 23, 2021", "2021-143", "A2021143", "2021-05-23T10:56:21.024Z", 20210523,
    ],
)  # fmt: skip
def test_a_date_may_be_spelled_in_many_ways(text):
    assert as_dates([text], "a.csv")[0] == np.datetime64("2021-05-23")


def test_day_and_month_are_told_apart_by_the_whole_column_or_refused():
    assert as_dates(["03/04/2021", "25/04/2021"], "a.csv")[0] == np.datetime64("2021-04-03")
    assert as_dates(["03/04/2021", "04/25/2021"], "a.csv")[0] == np.datetime64("2021-03-04")
    with pytest.raises(qfl.InputError, match="the day or the month may come first"):
        as_dates(["03/04/2021", "05/04/2021"], "a.csv")
    for text in "spring", "2021-02-30", "7", "today":
        with pytest.raises(qfl.InputError, match=f"'{text}' for a date"):
            as_dates([text], "a.csv")


@pytest.mark.parametrize("as_variables", [False, True])
@pytest.mark.parametrize("name", ["a.nc", "a.zarr", None])
def test_arrays_and_their_files_open_in_order_of_date(tmp_path, name, as_variables):
    source = SERIES[[2, 0, 3, 1]].transpose("y", "x", "time", "band").chunk(time=3, x=7)
    source = source.to_dataset("band") if as_variables else source.rename("values")
    if name:
        (source.to_netcdf if name == "a.nc" else source.to_zarr)(tmp_path / name)
    with dask.config.set(scheduler=refuse_to_compute):
        opened = qfl.open_raster(tmp_path / name if name else source)
    assert_is(opened, SERIES.sortby("band") if name == "a.zarr" and as_variables else SERIES)


def test_one_band_over_time_is_a_series_but_dates_stacked_as_bands_are_not():
    assert qfl.open_raster(SERIES[:, 0]).shape == (4, 1, 24, 30)
    assert qfl.open_raster(
        xr.concat(list(SERIES), "band", coords="different", compat="equals")
    ).shape == (12, 24, 30)


def test_a_manifest_gives_each_date_its_mask(tmp_path):
    path = write_manifest(tmp_path, SERIES, lambda date: f"{date:%d %b %Y}")
    assert_is(qfl.open_raster(path, mask_values=[1]))
    found = qfl.info(path, mask_values=[1])
    assert found["dates"] == ["2021-01-10", "2021-02-10", "2021-03-10", "2021-04-10"]
    clear = SERIES[:, 0].notnull().mean(["y", "x"])
    np.testing.assert_allclose(list(found["clear"].values()), clear, atol=1e-4)


def test_a_mask_may_be_a_variable_a_band_or_a_series_of_its_own():
    cloud = SERIES.sel(band="red", drop=True).isnull().astype("u1")
    bright = SERIES.fillna(9000)
    dataset = bright.to_dataset("band").assign(scl=cloud)
    assert_is(qfl.open_raster(dataset, variable="red,nir,swir", mask="scl", mask_values=[1]))
    stack = xr.concat([bright, cloud.assign_coords(band="scl")], "band")
    assert_is(qfl.open_raster(stack, mask="scl", mask_values=[1]))
    assert_is(qfl.open_raster(bright, mask=cloud[::-1], mask_values=[1]))
    with pytest.raises(qfl.InputError, match=r"lacks the date\(s\) 2021-01-10"):
        qfl.open_raster(bright, mask=cloud[1:], mask_values=[1])


def test_scenes_on_other_grids_and_parts_of_the_area_meet_on_one_grid(tmp_path):
    coarse = SERIES[1].fillna(7).coarsen(y=2, x=2).max()
    parts = [SERIES[0, :, :, :20], SERIES[0, ::-1, :, 15:], coarse, SERIES[2, :, 5:9, 3:]]
    names = [write_scene(tmp_path / f"{number}.tif", x) for number, x in enumerate(parts)]
    dates = SERIES.time.values[[0, 0, 1, 2]]
    pd.DataFrame({"file": names, "date": dates}).to_csv(tmp_path / "a.csv", index=False)
    expected = SERIES[:3].copy()
    expected[1], expected[2] = coarse.values.repeat(2, 1).repeat(2, 2), np.nan
    expected[2, :, 5:9, 3:] = parts[3]
    assert_is(qfl.open_raster(tmp_path / "a.csv"), expected)


def test_dates_make_a_series_of_files_that_are_dates_or_variables(tmp_path):
    (tmp_path / "timeline").write_text("\n".join(f"{x:%Y-%m-%d}" for x in SERIES.indexes["time"]))
    for band in BANDS:
        SERIES.sel(band=band, drop=True).rio.to_raster(tmp_path / f"{band}.tif")
    by_variable = [tmp_path / f"{band}.tif" for band in BANDS]
    assert_is(opened := qfl.open_rasters(by_variable, dates=tmp_path / "timeline").only())
    assert opened.band_name.values.tolist() == BANDS
    by_date = [tmp_path / write_scene(tmp_path / f"{i}.tif", x) for i, x in enumerate(SERIES)]
    assert_is(qfl.open_raster(by_date, dates=SERIES.time.values))
    with pytest.raises(qfl.InputError, match="lists 2 dates"):
        qfl.open_raster(by_date, dates=SERIES.time.values[:2])


def test_rows_of_one_date_are_bands_only_where_the_manifest_says_so(tmp_path):
    rows = [
        (date, band, write_scene(tmp_path / f"{number}{band}.tif", SERIES[number].sel(band=[band])))
        for number, date in enumerate(SERIES.indexes["time"])
        for band in BANDS
    ]
    table = pd.DataFrame(rows, columns=["date", "band", "file"]).sample(frac=1, random_state=0)
    table.to_csv(path := tmp_path / "a.csv", index=False)
    assert_is(qfl.open_raster(path), SERIES.sortby("band"))
    table.drop(index=4).to_csv(path, index=False)
    with pytest.raises(qfl.InputError, match=r"lacks the band\(s\) nir on 2021-02-10"):
        qfl.open_raster(path)
    table.drop(columns="band").to_csv(path, index=False)
    with pytest.raises(qfl.InputError, match="Name each row's band"):
        qfl.open_raster(path)


def test_a_stac_item_collection_is_a_series(tmp_path):
    pytest.importorskip("odc.stac")
    items = []
    for number, scene in enumerate(SERIES):
        assets = {
            band: {"href": write_scene(tmp_path / f"{number}{band}.tif", scene.sel(band=[band]))}
            for band in BANDS
        }
        when = {"datetime": f"2021-0{number + 1}-10T10:30:00Z"}
        item = {"type": "Feature", "stac_version": "1.0.0", "id": str(number), "geometry": None}
        items.append(item | {"properties": when, "assets": assets, "links": []})
    collection = {"type": "FeatureCollection", "features": items[::-1]}
    (tmp_path / "items.json").write_text(json.dumps(collection))
    assert_is(qfl.open_raster(tmp_path / "items.json"))


def test_period_and_bounds_take_a_part():
    part = qfl.open_raster(
        SERIES, period=["2021-02-10", "2021-03-10"], bounds=ground_box(2, 3, 9, 8).bounds
    )
    np.testing.assert_array_equal(part, SERIES[1:3, :, 2:9, 3:8])
    np.testing.assert_array_equal(qfl.open_raster(SERIES, period=["2021-02-10"] * 2), SERIES[1])
    with pytest.raises(qfl.InputError, match="no date in the `period`"):
        qfl.open_raster(SERIES, period=["2022-01-01", "2022-12-31"])


def test_a_missing_date_or_band_is_named(tmp_path):
    with pytest.raises(qfl.InputError, match=r"no date for its scene\(s\) 2"):
        qfl.open_raster(SERIES.assign_coords(time=SERIES.time.where([True, False, True, True])))
    path = write_manifest(tmp_path, SERIES)
    write_scene(tmp_path / "2.tif", SERIES[2, :2])
    with pytest.raises(qfl.InputError, match=r"2\.tif has 2 band\(s\) \(red, nir\)"):
        qfl.open_raster(path, mask_values=[1])
    path.write_text(path.read_text().replace("2021-04-10", ""))
    with pytest.raises(qfl.InputError, match=r"Line 2 of .* has no date"):
        qfl.open_raster(path, mask_values=[1])


def test_what_takes_one_date_refuses_a_series(tmp_path):
    with pytest.raises(qfl.InputError, match="is a time series of 4 dates"):
        qfl.ingest(SERIES, tmp_path / "a.zarr")
    with pytest.raises(qfl.InputError, match="is a time series of 4 dates"):
        qfl.Spectrum().transform(SERIES)

"""A model that was trained with a cloud mask, on files that are given without one."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import qfl_dask as qfl
from tests.support import GRID, fields, write_tiff

CUBE, TRUTH, LABELS = fields(bands=3)
CLOUD = np.zeros_like(CUBE[..., :1])
CLOUD[:8, :20] = 70
HIDING = {"mask_band": 4, "mask_values": list(range(50, 101))}


@pytest.fixture
def cloudy(tmp_path):
    return write_tiff(tmp_path / "cloudy.tif", np.dstack([CUBE, CLOUD]), **GRID)


def is_nodata(mapped):
    return (mapped == mapped.attrs["nodata"]).values.squeeze()


def test_a_mask_band_is_applied_again(cloudy, tmp_path, caplog):
    model = qfl.PixelClassifier().fit(qfl.open_raster(cloudy, **HIDING), LABELS)
    model.save(tmp_path / "model")
    model = qfl.load(tmp_path / "model")
    np.testing.assert_array_equal(is_nodata(model.predict(cloudy)), CLOUD[..., 0] > 0)
    for name, reading in ("bare", {}), ("chosen", {"bands": [1, 2, 3]}), ("given", HIDING):
        qfl.predict(model, qfl.open_rasters(cloudy, **reading), path := tmp_path / f"{name}.tif")
        np.testing.assert_array_equal(is_nodata(qfl.open_raster(path)), CLOUD[..., 0] > 0)
    assert "Warning" not in caplog.text


def test_a_mask_layer_is_applied_again(tmp_path):
    layers = {"cube": (("y", "x", "band"), CUBE), "cloud": (("y", "x"), CLOUD[..., 0])}
    xr.Dataset(layers).to_netcdf(file := tmp_path / "cloudy.nc")
    model = qfl.PixelClassifier().fit(qfl.open_raster(file, mask="cloud", mask_values=[70]), LABELS)
    np.testing.assert_array_equal(is_nodata(model.predict(file)), CLOUD[..., 0] > 0)


def test_a_file_without_that_band_is_mapped_with_a_warning(cloudy, tmp_path, caplog):
    model = qfl.PixelClassifier().fit(qfl.open_raster(cloudy, **HIDING), LABELS)
    clear = write_tiff(tmp_path / "clear.tif", CUBE, **GRID)
    assert not is_nodata(model.predict(clear)).any()
    assert "clear.tif has none" in caplog.text


def test_a_series_with_no_georeference_keeps_its_mask_and_gets_a_report(qfl_command):
    for month, cloud in ("05", CLOUD), ("07", 0 * CLOUD), ("09", 0 * CLOUD):
        write_tiff(Path(f"{month}.tif"), np.dstack([CUBE + int(month), cloud]))
    rows = "".join(f"2021-{month}-01,{month}.tif\n" for month in ("05", "07", "09"))
    Path("dates.csv").write_text(f"date,raster\n{rows}")
    np.save("labels.npy", LABELS)
    inputs = "dates.csv --labels labels.npy --mask-band 4 --mask-values 50-100"
    qfl_command(f"pixels train {inputs} -o model")
    assert "Warning" not in qfl_command("predict model dates.csv -o map.tif").err
    n_clear = qfl.open_raster("map.clear_dates.tif").values[0]
    np.testing.assert_array_equal(n_clear, 3 - (CLOUD[..., 0] > 0))
    qfl_command(f"pixels evaluate {inputs} --report page.html")
    assert "<img" in Path("page.html").read_text()


def test_one_other_band_file_among_those_of_training_is_pointed_out(tmp_path, caplog):
    files = [write_tiff(tmp_path / f"{x}.tif", CUBE[..., [i % 3]]) for i, x in enumerate("abcdef")]
    model = qfl.PixelClassifier().fit(qfl.open_raster(files[:3]), LABELS)
    model.predict(files[3:])
    assert not caplog.text
    model.predict([*files[:2], files[5]])
    assert "f in place of c" in caplog.text

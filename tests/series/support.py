import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.io.rasters.grids import Grid
from tests.support import GRID

BANDS = ["red", "nir", "swir"]
SHAPE = 24, 30
TRUTH = np.repeat([1, 2, 3], 10)[None].repeat(SHAPE[0], 0)
PEAKS = np.array([0, 110, 190, 270])  # the day on which each class is greenest


def monthly(year=2021, day=10):
    return pd.to_datetime([f"{year}-{month}-{day}" for month in range(1, 13)])


def crops(dates=None, cloud=0.2, seed=0, truth=TRUTH):
    """Three crops that differ only in when they are green, as (time, band, y, x)."""
    dates, random = monthly() if dates is None else dates, np.random.default_rng(seed)
    peaks = PEAKS[truth] + random.normal(0, 8, truth.shape)
    green = np.exp(-(((dates.day_of_year.values[:, None, None] - peaks) / 60) ** 2))
    values = np.stack([1500 - 1000 * green, 2000 + 2500 * green, 2500 - 800 * green], axis=1)
    values = (values + random.normal(0, 60, values.shape)).round().astype("f4")
    values = np.where(random.random((len(dates), 1, *truth.shape)) < cloud, np.nan, values)
    array = xr.DataArray(values, {"time": dates, "band": BANDS}, ("time", "band", "y", "x"))
    return Grid(GRID["crs"], GRID["transform"], *truth.shape).attach(array)


def some_labels():
    labels = np.zeros_like(TRUTH)
    labels[2::5, 2::5] = TRUTH[2::5, 2::5]
    return xr.DataArray(labels, dims=("y", "x"))


def write_scene(path, scene):
    scene = scene.drop_vars("time", errors="ignore").fillna(0).astype("u2").rio.write_nodata(0)
    scene.assign_attrs(long_name=tuple(scene.band.values.tolist())).rio.to_raster(path)
    return path.name


def write_manifest(folder, series, spell=lambda date: f"{date:%Y-%m-%d}"):
    """A file and a cloud mask for each date, listed last date first. Cloud is bright."""
    rows = []
    for number, date in enumerate(series.indexes["time"]):
        scene, mask = series[number], f"{number}_mask.tif"
        scene[0].isnull().astype("u1").drop_vars("band").rio.to_raster(folder / mask)
        rows.append((spell(date), write_scene(folder / f"{number}.tif", scene.fillna(9000)), mask))
    path = folder / "series.csv"
    pd.DataFrame(rows[::-1], columns=["date", "raster", "mask"]).to_csv(path, index=False)
    return path

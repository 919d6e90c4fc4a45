"""The usual method of R's sits, in xarray and scikit-learn: gaps filled linearly on a regular
calendar, a random forest of 100 trees, and probabilities smoothed over a few pixels.

python benchmarks/usual_series.py FOREST.pickle MANIFEST.csv MAP.tif THREADS
"""

import pickle
import sys
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import rioxarray
import xarray as xr
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier


def filled(series, days, calendar=None):
    """(time, ...) with NaN, interpolated linearly onto the calendar, and level beyond its ends.

    This is many times faster than xarray's `interpolate_na`, which calls NumPy once for each pixel.
    """
    days = np.asarray(days, np.float32)
    calendar = days if calendar is None else np.asarray(calendar, np.float32)
    is_clear, sides = ~np.isnan(series[:, :1]), []
    for sign in 1, -1:  # the last clear date up to each step, and the first from there on
        value, day = np.zeros_like(series[0]), np.full_like(series[0, :1], -sign * 1e6)
        waiting, found = list(range(len(days)))[::-sign], []
        for step in calendar[::sign]:
            while waiting and sign * days[waiting[-1]] <= sign * step:
                date = waiting.pop()
                value = np.where(is_clear[date], series[date], value)
                day = np.where(is_clear[date], days[date], day)
            found.append((value, day))
        sides.append(found[::sign])
    result = np.empty((len(calendar), *series.shape[1:]), np.float32)
    for out, step, (before, start), (after, end) in zip(result, calendar, *sides, strict=True):
        out[:] = before + (after - before) * ((step - start) / np.maximum(end - start, 1))
    return result.reshape(-1, *series.shape[2:])


def forest(table, classes):
    return RandomForestClassifier(100, random_state=0).fit(table, classes)


def probabilities(fitted, planes):
    """(class, y, x) from (feature, y, x)."""
    return fitted.predict_proba(planes.reshape(len(planes), -1).T).T.reshape(-1, *planes.shape[1:])


def smoothed_classes(shares, side):
    """The index of the likeliest class, over squares of this side."""
    return ndimage.uniform_filter(shares, (1, side, side), mode="nearest").argmax(axis=0)


def main(model, manifest, target, threads):
    fitted, table = pickle.loads(Path(model).read_bytes()), pd.read_csv(manifest)
    options = {"chunks": {"band": -1, "y": 256, "x": 256}, "masked": True, "lock": False}
    scenes = [rioxarray.open_rasterio(Path(manifest).parent / x, **options) for x in table.raster]
    series = xr.concat(scenes, "time", coords="minimal", compat="override").chunk(time=-1)
    days = (pd.to_datetime(table.date) - pd.Timestamp(table.date[0])).dt.days.to_numpy()
    shares = series.data.map_blocks(
        lambda block: probabilities(fitted, filled(block, days)).astype(np.float32),
        drop_axis=0,
        chunks=((len(fitted.classes_),), *series.chunks[2:]),
        meta=np.empty((0, 0, 0), np.float32),
    )
    with dask.config.set(num_workers=int(threads)):
        classes = fitted.classes_[smoothed_classes(shares.compute(), 5)].astype(np.uint8)
    like = scenes[0][0]
    xr.DataArray(classes, like.coords, like.dims).rio.to_raster(target, driver="COG")


if __name__ == "__main__":
    main(*sys.argv[1:])

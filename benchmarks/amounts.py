"""Amounts from 50 and from 500 labelled pixels, beside random forests on the same bands.

python benchmarks/amounts.py DATA [SCENE...]      (DATA is the folder of QFL_TEST_DATA)

Every tested pixel gets an amount, however novel. The method was chosen on seeds under 100.
"""

import sys
from pathlib import Path

import harness  # noqa: F401 (it sets up BLAS)  # isort: split
import numpy as np
import pandas as pd
import xarray as xr
from labelled_scenes import MOST_TESTED, bands_of
from scipy.io import loadmat
from sklearn.ensemble import RandomForestRegressor

import qfl_dask as qfl

SEEDS = {50: range(100, 120), 500: range(100, 104)}  # by the number of labels
FORESTS = {"forest": {}, "forest, 1/3": {"max_features": 1 / 3}}  # scikit-learn's, and Breiman's


def scenes(data):
    """Each scene's name, its imagery, and its true (quantity, y, x) with NaN where unknown."""
    files = np.array([bands_of(file) for file in sorted(data.glob("biomassters/*_S2_*.tif"))])
    months, is_cloud = files[:, :10], files[:, 10:] > 50
    biomass = bands_of(next(data.glob("biomassters/*agbm.tif")), nodata=np.nan)
    yield "july", months[10], biomass
    yield "year", np.vstack(months), biomass
    dates = {"time": pd.date_range("2020-09-01", periods=12, freq="MS")}
    series = xr.DataArray(np.where(is_cloud, np.nan, months), dates, ("time", "band", "y", "x"))
    yield "series", series, biomass
    jasper = loadmat(data / "jasper-ridge/Jasper.mat")
    yield (
        "jasper",
        jasper["Y"].reshape(-1, 100, 100).swapaxes(1, 2),
        jasper["S_GT"].transpose(2, 0, 1),
    )
    raster, shapes = (next(data.glob(f"berlin-hymap/*.{x}")) for x in ("bsq", "shp"))
    yield "berlin", bands_of(raster), qfl.open_amounts(shapes, like=raster, field="Level_2").values


def forest_table(imagery, pixels):
    """The bands at some pixels. A series has its gaps filled linearly, and its dates stacked."""
    values = np.asarray(imagery).reshape(*imagery.shape[:-2], -1)[..., pixels]
    if imagery.ndim == 4:
        dates = np.arange(len(values))

        def filled(own):
            return np.interp(dates, dates[np.isfinite(own)], own[np.isfinite(own)])

        values = np.apply_along_axis(filled, 0, values)
    return values.reshape(-1, len(pixels)).T


def trial(imagery, truth, n_labels, seed):
    """Each method's RMSE on pixels that had no label, and the share of those in our intervals."""
    amounts = truth.reshape(len(truth), -1).T
    usable = np.flatnonzero(np.isfinite(amounts).all(axis=1))
    pixels = np.random.default_rng(seed).permutation(usable)[: n_labels + MOST_TESTED]
    known, tested = np.split(pixels, [n_labels])
    labels = np.full(truth.shape, np.nan)
    labels.reshape(len(truth), -1)[:, known] = amounts[known].T
    cube = imagery if imagery.ndim == 4 else qfl.open_raster(imagery, band_axis="first")
    result = qfl.PixelRegressor().fit(cube, labels).estimate(cube, max_novelty=np.inf).compute()
    ours, lower, upper = (
        result[x].values.reshape(len(truth), -1).T[tested] for x in ("map", "lower", "upper")
    )
    estimates, right = {"qfl": ours}, amounts[tested]
    table = forest_table(imagery, pixels)
    for name, settings in FORESTS.items():
        forest = RandomForestRegressor(random_state=seed, **settings)
        forest.fit(table[:n_labels], amounts[known].squeeze())
        estimates[name] = forest.predict(table[n_labels:]).reshape(right.shape)
    found = {name: np.sqrt(np.mean((x - right) ** 2)) for name, x in estimates.items()}
    found["% in interval"] = 100 * np.mean((lower <= right) & (right <= upper))
    return found | {"% novel": 100 * np.mean(result["novelty"].values.flat[tested] > 1)}


if __name__ == "__main__":
    rows = {}
    for name, imagery, truth in scenes(Path(sys.argv[1])):
        for n_labels, seeds in SEEDS.items() if name in (sys.argv[2:] or [name]) else ():
            trials = pd.DataFrame([trial(imagery, truth, n_labels, seed) for seed in seeds])
            row = rows[name, n_labels] = trials.mean()
            row["% under the better"] = 100 * (1 - row["qfl"] / row[list(FORESTS)].min())
            row["least held"], row["most held"] = trials["% in interval"].agg(["min", "max"])
    print(pd.DataFrame(rows).T.to_string(float_format="{:.4g}".format))

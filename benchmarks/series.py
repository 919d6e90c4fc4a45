"""Maps from cloudy time series, beside the usual method of R's sits.

python benchmarks/series.py DATA [--seeds N]     accuracy on two real series
python benchmarks/series.py DATA --side 2000 [--dates 24] [--no-peer] [--growth]     speed

DATA is the folder of QFL_TEST_DATA. A score is the mean of overall accuracy and macro F1, in
percent. An unclassified pixel is a miss. For speed, each date takes 20 bytes a pixel on disk.
"""

import argparse
import pickle
import tempfile
from functools import partial
from pathlib import Path

import harness  # isort: split

import numpy as np
import pandas as pd
import rasterio
import usual_series as usual
import xarray as xr
from labelled_scenes import Scene
from new_ground import score
from scipy import ndimage

import qfl_dask as qfl

VARIABLES = "blue", "red", "nir", "mir", "ndvi", "evi"
HELD_OUT_YEARS = 2010, 2011, 2012  # the others have labels of forest alone
CLOUD = range(51, 256)  # in the band of cloud probability


def biomassters(data):
    """Twelve months of Sentinel-2, and biomass cut at its quartiles."""
    files = sorted((data / "biomassters").glob("*_S2_*.tif"))
    dates = pd.date_range("2020-09-01", periods=12, freq="MS")
    masking = {"mask": files, "mask_band": 11, "mask_values": CLOUD}
    series = qfl.open_raster(files, dates=dates, bands=range(1, 11), nodata=np.nan, **masking)
    biomass = qfl.open_raster(next((data / "biomassters").glob("*agbm.tif")), nodata=np.nan).values
    return series.compute(), 1 + np.digitize(biomass[0], np.quantile(biomass, [0.25, 0.5, 0.75]))


def with_more_cloud(series, seed):
    """The series with another 30% of its observations hidden, in patches."""
    shape, width = (len(series), 1, *series.shape[2:]), series.shape[3] / 20
    noise = np.random.default_rng(seed).normal(size=shape)
    clouds = ndimage.gaussian_filter(noise, (0, 0, width, width))
    return series.where(clouds > np.quantile(clouds, 0.3))


def days_of(series, start):
    return (series.indexes["time"] - pd.Timestamp(start)).days


def on_biomassters(data, seeds):
    """Three polygons a class, tested on all other ground."""
    series, truth = biomassters(data)
    scene, days, rows = Scene(np.zeros((1, *truth.shape)), truth, 25), days_of(series, "2020"), []
    for seed in seeds:
        labels, tested = scene.draw("polygons", seed)
        cloudier, right = with_more_cloud(series, seed), truth.flat[tested]
        model = qfl.PixelClassifier().fit(series, labels)
        forest = usual.forest(
            usual.filled(series.values, days)[:, labels > 0].T, labels[labels > 0]
        )
        row = {}
        for name, given in {"": series, ", more cloud": cloudier}.items():
            row[f"qfl{name}"] = score(right, model.predict(given).values.flat[tested])
            shares = usual.probabilities(forest, usual.filled(given.values, days))
            found = forest.classes_[usual.smoothed_classes(shares, 5)]
            row[f"peer{name}"] = score(right, found.flat[tested])
        retrained = qfl.PixelClassifier().fit(cloudier, labels).predict(cloudier).values
        rows.append(row | {"qfl, trained with more cloud": score(right, retrained.flat[tested])})
    return pd.DataFrame(rows)


def on_mato_grosso(data, seeds, per_class):
    """A few points a class from all years but one, tested on the points of that one."""
    folder, rows = data / "mato-grosso", []
    files = [folder / f"{name}.tif" for name in VARIABLES]
    series, points = (
        qfl.open_raster(files, dates=folder / "timeline"),
        pd.read_csv(folder / "samples.csv"),
    )
    series, years = qfl.open_raster(series.compute()), pd.to_datetime(points["from"]).dt.year
    ground = rasterio.warp.transform(4326, series.rio.crs, points.longitude, points.latitude)
    y, x = map(np.array, rasterio.transform.rowcol(series.rio.transform(), *ground))
    seasons = {year: series.sel(time=slice(f"{year}-09", f"{year + 1}-08")) for year in set(years)}

    def planes(season, year):
        return usual.filled(season.values, days_of(season, f"{year}-09"), range(13, 366, 16))

    seasons = {year: season.compute() for year, season in seasons.items()}
    stacks = {year: planes(season, year) for year, season in seasons.items()}
    for seed in seeds:
        for year in HELD_OUT_YEARS:
            others = points[years != year].sample(frac=1, random_state=seed)
            labels = others.groupby("label").head(per_class)
            tested = (years == year) & points.label.isin(labels.label)
            model, right = (
                qfl.PixelClassifier().fit(series, labels),
                points.label[tested].to_numpy(str),
            )
            table = [stacks[years[row]][:, y[row], x[row]] for row in labels.index]
            forest, row = usual.forest(table, labels.label), {"year": year}
            cloudier = with_more_cloud(seasons[year], seed)
            for name, given in {"": seasons[year], ", more cloud": cloudier}.items():
                found = model.predict(given).values[y[tested], x[tested]]
                names = [model.class_names_.get(number, "") for number in found]
                row[f"qfl{name}"] = 100 * np.mean(right == names)
                chosen = usual.smoothed_classes(usual.probabilities(forest, planes(given, year)), 3)
                names = forest.classes_[chosen[y[tested], x[tested]]]
                row[f"peer{name}"] = 100 * np.mean(right == names)
            rows.append(row)
    return pd.DataFrame(rows).groupby("year").mean()


def accuracy(data, seeds):
    table = on_biomassters(data, seeds)
    table["lead"] = table["qfl"] - table["peer"]
    print("biomassters", table.agg(["mean", "sem"]).round(1).T, sep="\n", flush=True)
    for per_class in 5, 20:
        table = on_mato_grosso(data, seeds, per_class)
        table.loc["mean"] = table.mean()
        print(f"mato-grosso, overall accuracy from {per_class} a class", table.round(1), sep="\n")


def write_series(folder, series, side, n_dates):
    """The months, mirrored out to this side and spread over more dates, each with its own cloud."""
    folder.mkdir()
    months = usual.filled(series.values, range(12)).reshape(series.shape).astype(np.uint16).clip(1)
    dates = pd.date_range("2020-09-01", "2021-08-24", n_dates).strftime("%Y-%m-%d")
    profile = {"count": 10, "dtype": "uint16", "nodata": 0, "tiled": True, "interleave": "band"}
    profile |= {"crs": "EPSG:32635", "transform": rasterio.Affine(10, 0, 4e5, 0, -10, 7e6)}
    for number in range(n_dates):
        scene = xr.DataArray(months[number * 12 // n_dates][None], dims=series.dims)
        scene = with_more_cloud(scene, number).fillna(0).values[0].astype(np.uint16)
        pixels = np.pad(scene, [(0, 0), (0, side), (0, side)], "symmetric")[:, :side, :side]
        with rasterio.open(folder / f"{number}.tif", "w", "GTiff", side, side, **profile) as file:
            file.write(pixels)
    table = pd.DataFrame({"date": dates, "raster": [f"{n}.tif" for n in range(n_dates)]})
    table.to_csv(folder / "series.csv", index=False)
    return folder / "series.csv"


def train(work, series, truth, n_dates):
    """Both models, from eight polygons a class on one tile of the same series."""
    small = qfl.open_raster(write_series(work / "small", series, len(truth), n_dates)).compute()
    labels = Scene(np.zeros((1, *truth.shape)), truth, 25).draw("elsewhere", 0)[0]
    qfl.PixelClassifier().fit(small, labels).save(work / "model")
    table = usual.filled(small.values, days_of(small, "2020"))[:, labels > 0].T
    (work / "forest.pickle").write_bytes(pickle.dumps(usual.forest(table, labels[labels > 0])))


def speed(data, arguments):
    harness.describe_machine()
    series, truth = biomassters(data)
    side, n_dates = arguments.side, arguments.dates
    sizes = [(side, n_dates)]
    sizes += [(side, 10 * n_dates), (round(side * 10**0.5), n_dates)] * arguments.growth
    with tempfile.TemporaryDirectory() as models:
        train(work := Path(models), series, truth, n_dates)
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                manifest = write_series(Path(folder) / "series", series, *size)
                command = "predict", work / "model", manifest, "-o", Path(folder) / "ours.tif"
                harness.qfl(*command)  # fills the kernel cache, and the disk cache for both sides
                ours, peak = harness.qfl(*command)
                print(
                    "{1} dates of {0}×{0}×10.".format(*size), f"qfl: {ours:.1f} s, {peak:.0f} MiB"
                )
                if size == sizes[0] and not arguments.no_peer:
                    files = work / "forest.pickle", manifest, Path(folder) / "peer.tif"
                    run_peer = partial(harness.run, usual.__file__, *files, harness.CORES)
                    ours, (peer, peak) = harness.qfl_around(run_peer, *command)
                    print(
                        f"peer: {peer:.1f} s, {peak:.0f} MiB, {peer / ours:.1f}x our {ours:.1f} s"
                    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--side", type=int, help="measure speed on a raster of this side")
    parser.add_argument("--dates", type=int, default=24)
    parser.add_argument(
        "--growth", action="store_true", help="also ten times the dates, and pixels"
    )
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    if arguments.side:
        speed(arguments.data, arguments)
    else:
        accuracy(arguments.data, range(arguments.seeds))


if __name__ == "__main__":
    main()

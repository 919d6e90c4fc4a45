"""What `suggest` gains over labels chosen at random, and how long one round of it takes.

python benchmarks/labelling.py scenes DATA [--seeds 0 1 2 ...]
python benchmarks/labelling.py archives IMAGES... [--seeds 0 1 2 ...]
python benchmarks/labelling.py round [--side 10000] [--strips] [--peer]

DATA is the folder of QFL_TEST_DATA, and IMAGES has a subfolder for each class. The truth answers
each question. A score is the mean of overall accuracy and macro F1, in percent, on pixels or
images that neither way chose. The rule was designed on seeds from 100.
"""

import argparse
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import harness  # isort: split

import geopandas
import numpy as np
import pandas as pd
import rasterio
import shapely
from breadth_peers import on_all_cores
from labelled_scenes import scenes
from mosaic import GRID
from new_ground import score
from rasterio import features
from sklearn.ensemble import RandomForestClassifier

import qfl_dask as qfl
from qfl_dask.io.samples import indian_pines

COUNT, ROUNDS = 20, 5
RANDOM_COUNTS = 40, 60, 100, 200
RARE_SHARE = 0.2  # of its images, that every other class keeps


def compare(truth, labels, tested, seed, fit, suggest, predict):
    """Scores after each round, and after so many random labels. All is flat, and 0 is no class."""
    free = np.random.default_rng(seed).permutation(np.flatnonzero((truth > 0) & (labels == 0)))
    trained, own = {"start": fit(labels)}, labels.copy()
    for done in range(COUNT, COUNT * ROUNDS + 1, COUNT):
        picked = suggest(list(trained.values())[-1], own)
        own[picked] = truth[picked]
        trained[f"suggested {done}"] = fit(own)
    for count in RANDOM_COUNTS:
        drawn = labels.copy()
        drawn[free[:count]] = truth[free[:count]]
        trained[f"random {count}"] = fit(drawn)
    tested = tested[(own[tested] == 0) & (drawn[tested] == 0)]
    return {name: score(truth[tested], predict(model)[tested]) for name, model in trained.items()}


def scene_trial(scene, seed):
    """From three polygons a class. Ground with no truth is kept from both ways."""
    cube, shape = qfl.open_raster(scene.cube, band_axis="first"), scene.truth.shape
    labels, tested = scene.draw("polygons", seed)

    def fit(known):
        return qfl.PixelClassifier().fit(cube, known.reshape(shape))

    def suggest(model, known):
        taken = ((known.reshape(shape) > 0) | (scene.truth == 0)).astype(int)
        table = qfl.suggest(model, cube, labels=taken, count=COUNT)
        return np.ravel_multi_index((table["row"], table["col"]), shape)

    def predict(model):
        return model.predict(cube).values.ravel()

    return compare(scene.truth.ravel(), labels.ravel(), tested, seed, fit, suggest, predict)


def archive_trial(table, has_rare_classes, seed):
    """From one label a class."""
    random = np.random.default_rng(seed)
    truth = np.unique(table["label"], return_inverse=True)[1] + 1
    if has_rare_classes:
        is_rare = random.permutation(truth.max() + 1)[truth] % 2 == 0
        is_kept = ~is_rare | (random.random(len(truth)) < RARE_SHARE)
        table, truth = table[is_kept], truth[is_kept]
    order, labels = random.permutation(len(truth)), np.zeros_like(truth)
    firsts = order[np.unique(truth[order], return_index=True)[1]]
    labels[firsts] = truth[firsts]

    def fit(known):
        return qfl.SceneClassifier().fit(table, np.ma.masked_equal(known, 0))

    def suggest(model, known):
        return qfl.suggest(model, table, labels=np.ma.masked_equal(known, 0), count=COUNT).index

    def predict(model):
        return model.predict(table).values

    return compare(truth, labels, np.arange(len(truth)), seed + 1, fit, suggest, predict)


def archive_trials(folder, seeds, most):
    files = sorted(map(str, folder.glob("*/*.*")))
    files = sorted(np.random.default_rng(0).permutation(files)[:most].tolist())
    with tempfile.TemporaryDirectory() as work:
        extractor = qfl.SceneClassifier.from_preset("default").features
        extractor.fit(files).transform_to(files, f"{work}/features.zarr")
        table = qfl.open_features(f"{work}/features.zarr").persist()
        for name, has_rare_classes in (folder.name, False), (f"{folder.name}, rare", True):
            for seed in seeds:
                yield {"name": name, "seed": seed} | archive_trial(table, has_rare_classes, seed)


def report(trials):
    table = pd.DataFrame(trials)
    table["gain"] = table[f"suggested {COUNT * ROUNDS}"] - table[f"random {COUNT * ROUNDS}"]
    means = table.drop(columns="seed").groupby("name", sort=False).mean()
    means.loc["mean"] = means.mean()
    print(means.round(1).to_string())
    print(f"Standard error of the mean gain: {table.groupby('seed')['gain'].mean().sem():.2f}")


def write_scene(side, is_tiled):
    """Ten bands of Indian Pines, mirrored out with fresh noise, and its fields in one corner."""
    cube, truth = map(np.load, indian_pines())
    planes = np.moveaxis(cube[..., 10::19], 2, 0).astype(np.int16)
    places = np.pad(np.arange(len(truth)), (0, side - len(truth)), "symmetric")
    options = GRID | {"dtype": "int16", "tiled": is_tiled, "compress": "zstd", "zstd_level": 1}
    random = np.random.default_rng(0)
    with rasterio.open("in.tif", "w", "GTiff", side, side, len(planes), **options) as file:
        for top in range(0, side, 256):
            rows = planes[:, places[top : top + 256]][:, :, places]
            rows += random.integers(-8, 9, rows.shape, np.int16)
            file.write(rows, window=((top, top + rows.shape[1]), (0, side)))
    fields = features.shapes(truth.astype("u1"), truth > 0, transform=GRID["transform"])
    shapes, classes = zip(*fields, strict=True)
    polygons = list(map(shapely.geometry.shape, shapes))
    frame = geopandas.GeoDataFrame({"class": classes}, geometry=polygons, crs=GRID["crs"])
    frame.to_file("fields.gpkg")
    y, x = random.integers(0, side, (2, COUNT * ROUNDS))
    points = pd.DataFrame({"row": y, "col": x, "class": truth[places[y], places[x]].clip(1)})
    points.to_csv("points.csv", index=False)


def least_sure_by_forest(forest):
    """The usual way to pick: a random forest's smallest margins over the scene, on all cores."""

    def least_sure(top):
        with rasterio.open("in.tif") as file:
            planes = file.read(window=((top, min(top + 64, file.height)), (0, file.width)))
        ranked = np.sort(forest.predict_proba(planes.reshape(len(planes), -1).T), axis=1)
        margins = ranked[:, -1] - ranked[:, -2]
        pixels = np.argpartition(margins, COUNT)[:COUNT]
        return np.column_stack([margins[pixels], pixels + top * planes.shape[2]])

    with rasterio.open("in.tif") as file:
        found = np.vstack(on_all_cores(least_sure, range(0, file.height, 64)))
    return found[np.argsort(found[:, 0])[:COUNT], 1]


def time_peer():
    cube, truth = map(np.load, indian_pines())
    spectra, classes = cube[truth > 0][::5, 10::19], truth[truth > 0][::5]
    forest = RandomForestClassifier(random_state=0).fit(spectra, classes)
    return harness.timed(least_sure_by_forest, forest)[1]


def time_round(side, is_tiled, has_peer):
    """A late round, whose earlier points lie all over the scene."""
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as work, chdir(work):
        write_scene(side, is_tiled)
        inputs = "in.tif", "--labels", "fields.gpkg", "--labels", "points.csv"
        training, _ = harness.qfl("pixels", "train", *inputs, "-o", "model.qfl")
        suggesting, peak = harness.qfl("suggest", "model.qfl", *inputs, "-o", "next.html")
        print(f"train {training:.1f} s; suggest and its page {suggesting:.1f} s, {peak:.0f} MiB")
        call = partial(qfl.suggest, "model.qfl", "in.tif", labels=["fields.gpkg", "points.csv"])
        call()
        print(f"suggest in Python {harness.timed(call)[1]:.2f} s")
        if has_peer:
            print(f"a random forest's smallest margins {time_peer():.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["scenes", "archives", "round"])
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(8))
    parser.add_argument("--most", type=int, default=1500, help="images of an archive")
    parser.add_argument("--side", type=int, default=10_000)
    parser.add_argument("--strips", action="store_true", help="store the scene in strips")
    parser.add_argument("--peer", action="store_true", help="also time a forest; try --side 1500")
    given = parser.parse_args()
    if given.what == "round":
        time_round(given.side, not given.strips, given.peer)
    elif given.what == "archives":
        each = (archive_trials(folder, given.seeds, given.most) for folder in given.folders)
        report(trial for trials in each for trial in trials)
    else:
        report(
            {"name": name, "seed": seed} | scene_trial(scene, seed)
            for name, scene in scenes(*given.folders)
            for seed in given.seeds
        )


if __name__ == "__main__":
    main()

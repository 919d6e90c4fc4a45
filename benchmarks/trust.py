"""Whether the default's map can be trusted: real polygons, spoiled input, cloud and unseen classes.

python benchmarks/trust.py DATA [PART...]      (DATA is the folder of QFL_TEST_DATA)
"""

import sys
from pathlib import Path

import harness  # noqa: F401 (it sets up BLAS)  # isort: split
import numpy as np
import pandas as pd
from labelled_scenes import Scene, bands_of, burned, classify, landsat_files, points, scenes
from new_ground import as_table, smoothed_forest
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import qfl_dask as qfl
from qfl_dask.io.samples import indian_pines


def accuracy(cube, labels, truth):
    tested = (truth > 0) & np.isfinite(cube).all(axis=0)
    return 100 * np.mean(classify(cube, labels)["map"].values[tested] == truth[tested])


def smooth_band(shape, seed):
    noise = np.random.default_rng(seed).normal(size=shape)
    surface = ndimage.gaussian_filter(noise, min(shape) / 12)
    return (100 + 20 * surface / surface.std())[None].astype(np.float32)


def with_values(cube, count, value, seed):
    spoiled = cube.copy()
    spoiled.flat[np.random.default_rng(seed).choice(np.flatnonzero(np.isfinite(cube)), count)] = (
        value
    )
    return spoiled


def spoiled_accuracies(cube, labels, truth, seed):
    cubes = {
        "clean": cube,
        "fifty values of −9999": with_values(cube, 50, -9999, seed),
        "a hot pixel": with_values(cube, 1, 1000 * np.nanmax(cube), seed),
        "a smooth extra band": np.vstack([cube, smooth_band(cube.shape[1:], seed)]),
    }
    return {name: accuracy(x, labels, truth) for name, x in cubes.items()}


def landsat(data):
    """Trained on the scene's own polygons, and scored on its independent points."""
    files = landsat_files(data)
    labels, truth = (
        burned(data / f"landsat-nc/landsat96_{x}.shp", files[0], "id")
        for x in ("polygons", "points")
    )
    for count in 6, 5:  # the sixth band covers less ground
        cube = bands_of(files[:count])
        has_data = np.isfinite(cube).all(axis=0)
        rows, tested = np.flatnonzero(labels * has_data), np.flatnonzero(truth * has_data)
        own, spectra = labels * has_data, as_table(cube)
        forest = RandomForestClassifier(random_state=0).fit(spectra[rows], own.flat[rows])
        by_forest = smoothed_forest(forest, spectra, own.shape, tested) == truth.flat[tested]
        models = (qfl.PixelClassifier.from_preset("default", random_state=x) for x in range(4))
        first, *others = (classify(cube, own, x)["map"].values[has_data] for x in models)
        print(f"Landsat, {count} bands: smoothed forest {by_forest.mean():.1%}")
        print(f"  another seed changes at most {max(np.mean(first != x) for x in others):.1%}")
        trials = [spoiled_accuracies(cube, own, truth, seed) for seed in range(5)]
        print(" ", pd.DataFrame(trials).mean().round(1).to_dict())


def pines(_):
    """Ten labels a class; then in ten bands, with more labels of the commonest class."""
    cube, truth = map(np.load, indian_pines())
    cube = np.moveaxis(cube, 2, 0).astype(np.float32)
    draws = [points(truth, 10, np.random.default_rng(seed)) for seed in range(30)]
    scores = [accuracy(cube, labels, truth * (labels == 0)) for labels in draws]
    print(f"Indian Pines, 30 draws: {np.mean(scores):.1f} ± {np.std(scores):.1f}")
    few_bands, is_common, uneven, spoiled = cube[5::20], truth == 11, [], []
    for seed, labels in enumerate(draws[:8]):
        hundred = points(truth * is_common, 100, np.random.default_rng(seed))
        more = {
            "even": labels,
            "100 more": labels | hundred,
            "all 2,455": labels | truth * is_common,
        }
        others = truth * (labels == 0) * ~is_common
        uneven.append({name: accuracy(few_bands, x, others) for name, x in more.items()})
        spoiled.append(spoiled_accuracies(few_bands, labels, truth * (labels == 0), seed))
    print("  the other classes:", pd.DataFrame(uneven).mean().round(1).to_dict())
    print(" ", pd.DataFrame(spoiled).mean().round(1).to_dict())


def declined(cube, labels, other, **options):
    classes = classify(cube, labels, other=other, **options)["map"]
    return classes.values == classes.attrs["unclassified"]


def cloud_shares(clear, labels, cloudy, is_cloud, is_clear):
    as_it_is, matched = (declined(clear, labels, cloudy, match_radiometry=x) for x in (False, True))
    return {
        "training date": declined(clear, labels, clear).mean(),
        "thick cloud": as_it_is[is_cloud].mean(),
        "clear ground": as_it_is[is_clear].mean(),
        "thick cloud, matched": matched[is_cloud].mean(),
        "clear ground, matched": matched[is_clear].mean(),
    }


def clouds(data):
    """The percentage that a model from a clear date leaves unclassified on a cloudy one."""
    first, second = sorted(data.glob("chiapas/*.gtif"))
    labels, cloudy = burned(data / "chiapas/training_data.shp", first, "class"), bands_of(second)
    is_cloud = (cloudy[7] == 4) & (cloudy[0] > 2000)  # Fmask's cloud includes a wide buffer
    rows = {
        "Chiapas": cloud_shares(bands_of(first)[:7], labels, cloudy[:7], is_cloud, cloudy[7] == 0)
    }
    *_, july, august = map(bands_of, sorted(data.glob("biomassters/*_S2_*.tif")))
    biomass = ndimage.median_filter(bands_of(next(data.glob("biomassters/*agbm.tif")))[0], 3)
    scene = Scene(july[:10], np.digitize(biomass, [10, 80]) + 1, 36)
    trials = [
        cloud_shares(
            july[:10], scene.draw("polygons", x)[0], august[:10], august[10] > 80, august[10] < 10
        )
        for x in range(1, 7)
    ]
    rows["BioMassters"] = pd.DataFrame(trials).mean()
    print((100 * pd.DataFrame(rows)).round(1).to_string())


def unseen(data):
    """With each class left out in turn, the AUROC with which novelty finds it."""
    rows = []
    for name, scene in scenes(data):
        for protocol in "polygons", "points":
            labels, tested = scene.draw(protocol, 0)
            for number in np.unique(labels[labels > 0]):
                mapped = classify(scene.cube, labels * (labels != number))
                is_unseen = scene.truth.flat[tested] == number
                area = roc_auc_score(is_unseen, mapped["novelty"].values.flat[tested])
                rows.append({"scene": name, "protocol": protocol, "AUROC": area})
    table = pd.DataFrame(rows).pivot_table("AUROC", "scene", "protocol", sort=False)
    print(table.round(2).to_string(), table.mean().round(3).to_dict(), sep="\n")


if __name__ == "__main__":
    for part in landsat, pines, clouds, unseen:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(Path(sys.argv[1]))

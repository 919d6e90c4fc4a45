"""The default scene preset: on the five test splits beside its baselines, or its ablations.

python benchmarks/scene_accuracy.py test IMAGES
python benchmarks/scene_accuracy.py ablations IMAGES
python benchmarks/scene_accuracy.py bands

Ablations use only the images that are in none of those test splits.
"""

import argparse
from collections import defaultdict

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import qfl_dask as qfl
from qfl_dask.evaluation.scenes import stratified_splits
from qfl_dask.evaluation.splits import draw_per_class
from qfl_dask.io.images.decoding import read_image
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.samples import indian_pines

ABLATIONS = {
    "default": {},
    "another seed": {"random_state": 1},
    "real PCA for QPCA": {"basis": "rgb"},
    "no colour words": {"n_colours": 1},
    "one scale": {"n_levels": 1},
    "no embedding": {"n_features": None},
}


def encoded(features, learning, images):
    return features.fit(learning).transform(images).values


def our_answers(table, targets, training, features=None):
    """With the fitted `features`, the model has novelty, and leaves some images unclassified."""
    model = qfl.SceneClassifier(features).fit(table[training], targets[training])
    return model.predict(table[~training]).values


def plain_answers(table, targets, training):
    forest = RandomForestClassifier(200, n_jobs=-1, random_state=0)
    yield "random forest", forest.fit(table[training], targets[training]).predict(table[~training])
    squares, fits = euclidean_distances(table, table[training], squared=True), []
    for width in 0.25, 1, 4:
        kernel = np.exp(-width * squares / squares[training].mean())
        search = GridSearchCV(SVC(kernel="precomputed"), {"C": [3, 30, 300]}, cv=3)
        search.fit(kernel[training], targets[training])
        fits.append((search.best_score_, search.predict(kernel[~training])))
    yield "RBF SVM", max(fits, key=lambda fit: fit[0])[1]


def on_test_splits(images, targets):
    pixels = (read_image(path, None).pixels for path in images.paths)
    spectra = scale(
        [np.quantile(x, np.linspace(0.05, 0.95, 10), axis=(0, 1)).ravel() for x in pixels]
    )
    scores = defaultdict(list)
    for training in stratified_splits(targets, 0.8, 5, seed=0):
        learning = images.take(np.flatnonzero(training))
        table = encoded(features := qfl.QuaternionMoments(), learning, images)
        answers = {"default": our_answers(table, targets, training)}
        answers["unclassified as misses"] = our_answers(table, targets, training, features)
        answers |= {f"{x} on deciles": y for x, y in plain_answers(spectra, targets, training)}
        for name, answer in answers.items():
            scores[name].append(100 * np.mean(answer == targets[~training]))
    for name, values in scores.items():
        print(f"{name}: {np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}")


def validate(name, table, targets):
    splits = stratified_splits(targets, 0.8, 10, seed=1)
    right = [our_answers(table, targets, x) == targets[~x] for x in splits]
    print(f"{name}: {100 * np.mean(right):.1f}", flush=True)


def ablations(images, targets):
    rows = np.flatnonzero(np.all(list(stratified_splits(targets, 0.8, 5, seed=0)), axis=0))
    images, targets = images.take(rows), targets[rows]
    for name, changes in ABLATIONS.items():
        validate(name, encoded(qfl.QuaternionMoments(**changes), images, images), targets)
    colour = images.to_array()
    grey = colour.astype("f4").mean("band", keepdims=True)
    validate("grey", encoded(qfl.QuaternionMoments(), grey, grey), targets)


def many_bands():
    """Tiles of Indian Pines. They overlap, so this can only rank the choices."""
    cube, truth = map(np.load, indian_pines())
    places = np.argwhere(truth[7:-7, 7:-7])
    targets = np.unique(truth[7:-7, 7:-7][tuple(places.T)], return_inverse=True)[1]
    drawn = draw_per_class(targets, 20, np.random.default_rng(0))
    tiles = np.stack([cube[y : y + 15, x : x + 15] for y, x in places[drawn]])
    for bands, name in (
        (np.s_[:], "200 bands"),
        (np.s_[5::15], "13 bands"),
        ([7, 16, 26, 49], "4 bands"),
    ):
        for basis in "qpca", "rgb":
            features = qfl.QuaternionMoments(basis=basis)
            validate(
                f"{name}, {basis}", encoded(features, *[tiles[..., bands]] * 2), targets[drawn]
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["test", "ablations", "bands"])
    parser.add_argument("images", nargs="?")
    arguments = parser.parse_args()
    if arguments.what == "bands":
        return many_bands()
    images = as_collection(arguments.images)
    targets = np.unique(images.labels, return_inverse=True)[1]
    return {"test": on_test_splits, "ablations": ablations}[arguments.what](images, targets)


if __name__ == "__main__":
    main()

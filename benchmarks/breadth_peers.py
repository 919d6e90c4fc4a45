"""What a user would run in place of qfl, on all cores. `breadth.py` times these."""

from concurrent.futures import ThreadPoolExecutor

import harness  # isort: split

import geopandas
import joblib
import numpy as np
import rasterio
import usual_encoder
import zarr
from numpy.lib.stride_tricks import sliding_window_view
from rasterio.features import rasterize
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
from sklearn.neighbors import LocalOutlierFactor
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits


def on_all_cores(function, items):
    with threadpool_limits(1), ThreadPoolExecutor(harness.CORES) as pool:
        return list(pool.map(function, items))


def read_images(source):
    if source.suffix == ".zarr":
        return zarr.open_array(source / "images")[:]
    return on_all_cores(usual_encoder.read, map(str, sorted(source.glob("*/*"))))


def encode(source, codebook, method, block):
    """An image larger than a core's share is cut into strips, so that every core works."""
    size = codebook.settings.patch_size
    model = vars(codebook.projection) | {"words": codebook.words, "floor": codebook.floor}
    describe = usual_encoder.encoder(model | {"patch_size": size}, method, block)
    if len(images := read_images(source)) == 1:
        images = [images[0][top : top + 499 + size] for top in range(0, len(images[0]), 500)]
    return on_all_cores(describe, images)


def learn(source, n_words, n_patches):
    import faiss

    images, random = read_images(source), np.random.default_rng(0)

    def sample(pixels):
        windows = sliding_window_view(pixels, (5, 5, pixels.shape[2]))
        places = random.integers(windows.shape[:2], size=(n_patches // len(images), 2))
        return windows[*places.T].reshape(len(places), -1)

    patches = np.vstack(list(map(sample, images)), dtype="f4")
    patches -= patches.mean(axis=1, keepdims=True)
    patches /= np.sqrt(patches.var(axis=1, keepdims=True) + 100)
    values, vectors = np.linalg.eigh(np.cov(patches[:10_000].T))
    points = patches @ (vectors / np.sqrt(values + 0.3)).astype("f4")
    faiss.Kmeans(points.shape[1], n_words, niter=25, max_points_per_centroid=n_patches).train(
        points
    )


def read_table(store):
    return zarr.open_array(store / "features")[:].astype(np.float32)


def read_features(store):
    return read_table(store), zarr.open_array(store / "label")[:].astype(object)


def _fit_svms(table, labels):
    costs = {"C": [0.1, 1, 10, 100]}
    with joblib.parallel_config("threading"):  # liblinear releases the GIL
        return GridSearchCV(LinearSVC(), costs, cv=5, n_jobs=harness.CORES).fit(table, labels)


def train_svms(store):
    return _fit_svms(*read_features(store))


def self_train(store):
    table, labels = read_features(store)
    classes = np.unique(labels, return_inverse=True)[1]
    known = np.full(len(classes), -1)
    for number in np.unique(classes):
        known[np.flatnonzero(classes == number)[:5]] = number
    return SelfTrainingClassifier(LogisticRegression(C=100)).fit(table, known)


def explore(store):
    table = read_table(store)
    groups = KMeans(20, random_state=0).fit_predict(table)
    return groups, LocalOutlierFactor(n_jobs=harness.CORES).fit_predict(table)


def evaluate_svms(store, repeats):
    table, labels = read_features(store)
    splits = StratifiedShuffleSplit(repeats, train_size=0.8, random_state=0).split(table, labels)
    return [_fit_svms(table[x], labels[x]).score(table[y], labels[y]) for x, y in splits]


def search(store):
    import faiss

    faiss.normalize_L2(table := read_table(store))
    return faiss.knn(table[:1], table, 10, faiss.METRIC_INNER_PRODUCT)


def ingest_images(source, target):
    zarr.create_array(target, data=np.stack(read_images(source)), overwrite=True)


def ingest_raster(source, target):
    import rioxarray

    cube = rioxarray.open_rasterio(source, chunks=(-1, 256, 256), lock=False)
    cube.to_dataset(name="cube").to_zarr(target, mode="w", consolidated=False)


def _window_reader(source):
    if source.suffix == ".zarr":
        array = zarr.open_array(source / "cube")
        return array.shape[1:], lambda rows: array[:, slice(*rows)]

    def read(rows):
        with rasterio.open(source) as file:
            return file.read(window=(rows, (0, file.width)))

    with rasterio.open(source) as file:
        return file.shape, read


def _read_labels(file, source):
    if file.endswith(".npy"):
        return np.load(file)
    polygons = geopandas.read_file(file)
    with rasterio.open(source) as raster:
        pairs = zip(polygons.geometry, polygons["class"], strict=True)
        return rasterize(pairs, raster.shape, transform=raster.transform)


def train_forest(source, label_file):
    """Labels that are floats are amounts."""
    labels, ((height, _), read) = _read_labels(label_file, source), _window_reader(source)
    if labels.dtype.kind == "f":
        forest, known = RandomForestRegressor(), np.isfinite(labels)
    else:
        forest, known = RandomForestClassifier(), labels > 0
    return forest.set_params(n_jobs=harness.CORES).fit(read((0, height))[:, known].T, labels[known])


def map_by_windows(forest, source, target):
    (height, width), read = _window_reader(source)

    step = min(256, -(-height // harness.CORES))

    def classify(top):
        planes = read((top, min(top + step, height)))
        return forest.predict(planes.reshape(len(planes), -1).T).reshape(-1, width)

    forest.n_jobs = 1
    mapped = np.vstack(on_all_cores(classify, range(0, height, step)))
    dtype = "float32" if mapped.dtype.kind == "f" else "uint8"
    with rasterio.open(target, "w", "COG", width, height, 1, dtype=dtype) as file:
        file.write(mapped, 1)


def rotation_forest(table, labels):
    from aeon.classification.sklearn import RotationForestClassifier

    forest = RotationForestClassifier(n_estimators=20, n_jobs=harness.CORES)
    return forest.fit(table[::5], labels[::5]).predict(table)


def read_arrays(store):
    return [array[...] for array in zarr.open_group(store, mode="r").array_values()]

"""The cases of `breadth.py`: a job as a command, as a call in Python, and as its peer does it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import breadth_peers as peers
import harness
from breadth_inputs import Raster, Tiles, images, raster, scene

import qfl_dask as qfl


class Case(NamedTuple):
    command: Sequence[object] | None  # outputs are named out.*, and removed before each run
    python: Callable[[], object] | None
    peer: Callable[[], object] | None
    peer_name: str
    peer_imports: str


@cache
def codebook(source, size=5, n_words=1600):
    features = qfl.QuaternionFeatures(n_words, patch_size=size, n_patches=20 * n_words, n_passes=2)
    return features.fit(source).save(saved := f"{source.stem}-{size}-{n_words}.qfl"), saved


@cache
def default_codebook():
    return qfl.QuaternionMoments().fit(images(JPEGS)).save(saved := "default.qfl"), saved


@cache
def feature_store(count):
    store = Path(f"features-{count}.zarr")
    default_codebook()[0].transform_to(images(Tiles("EuroSAT", count)), store)
    return store


@cache
def few_labels(count):
    """A table of five labels a class."""
    folders = sorted(images(Tiles("EuroSAT", count)).iterdir())
    rows = [f"{file.name},{x.name}" for x in folders for file in sorted(x.iterdir())[:5]]
    (table := Path(f"few-{count}.csv")).write_text("\n".join(["file,class", *rows]))
    return table


def encoding(kind, size, n_words):
    features, saved = codebook(source := images(kind), size, n_words)
    model = features.codebook_
    trial = peers.read_images(source)[0][:100, :100]

    def seconds(setting):
        arrays = vars(model.projection) | {"words": model.words, "floor": model.floor}
        describe = peers.usual_encoder.encoder(arrays | {"patch_size": size}, *setting)
        return min(harness.timed(peers.on_all_cores, describe, [trial] * 2)[1] for _ in range(2))

    best = min(((x, n) for x in ("faiss", "blas") for n in (256, 1024, 4096)), key=seconds)
    return Case(
        ["scenes", "encode", saved, source, "-o", "out.zarr"],
        lambda: features.transform_to(source, "out.zarr"),
        partial(peers.encode, source, model, *best),
        f"NumPy and {best[0]}",
        "numpy, tifffile, PIL.Image",
    )


def learning(kind, n_words, n_patches):
    source = images(kind)
    return Case(
        ["scenes", "learn", source, "-o", "out.qfl", "--words", n_words, "--patches", n_patches],
        lambda: qfl.QuaternionFeatures(n_words, n_patches=n_patches).fit(source),
        partial(peers.learn, source, n_words, n_patches),
        "NumPy and faiss",
        "faiss, PIL.Image",
    )


def scene_training(count):
    store = feature_store(count)
    return Case(
        ["scenes", "train", store, "-o", "out.qfl"],
        lambda: qfl.SceneClassifier().fit(store),
        partial(peers.train_svms, store),
        "scikit-learn",
        "zarr, sklearn.svm, sklearn.model_selection",
    )


def self_training(count):
    store, labels = feature_store(count), few_labels(count)
    return Case(
        ["scenes", "train", store, "--labels", labels, "-o", "out.qfl"],
        lambda: qfl.SceneClassifier().fit(store, labels),
        partial(peers.self_train, store),
        "scikit-learn's self-training",
        "zarr, sklearn.semi_supervised, sklearn.linear_model",
    )


def exploring(count):
    store = feature_store(count)
    return Case(
        ["scenes", "explore", store, "-o", "out.csv"],
        lambda: qfl.explore(store, "out.csv"),
        partial(peers.explore, store),
        "scikit-learn's k-means and outlier factor",
        "zarr, sklearn.cluster, sklearn.neighbors",
    )


def scene_report(count):
    store = feature_store(count)
    return scene_training(count)._replace(
        command=["scenes", "evaluate", store, "--repeats", 1, "--report", "out.html"],
        python=lambda: qfl.evaluate_scenes(store, repeats=1).save("out.html"),
        peer=partial(peers.evaluate_svms, store, 1),
        peer_name="scikit-learn, with no page",
    )


def searching(count):
    store = feature_store(count)
    query = str(qfl.open_features(store).file.values[0])
    return Case(
        ["scenes", "search", store, query],
        lambda: qfl.search(store, query),
        partial(peers.search, store),
        "zarr and faiss",
        "zarr, faiss",
    )


def tagging(kind):
    """The peer of the default's encoding is in `against_resnet.py`."""
    source = images(kind)
    model = qfl.SceneClassifier().fit(feature_store(JPEGS.count)).save("tags.qfl", overwrite=True)
    command = ["predict", "tags.qfl", source, "-o", "out.csv"]
    return Case(command, lambda: model.predict_to(source, "out.csv"), None, "", "")


def image_ingest(kind):
    source = images(kind)
    peer = partial(peers.ingest_images, source, "out.zarr")
    command = ["ingest", source, "-o", "out.zarr"]
    ours = partial(qfl.ingest, source, "out.zarr")
    return Case(command, ours, peer, "Pillow and zarr", "zarr, PIL.Image")


def raster_ingest(kind):
    source, _ = raster(kind)
    peer = partial(peers.ingest_raster, source, "out.zarr")
    command = ["ingest", source, "-o", "out.zarr"]
    ours = partial(qfl.ingest, source, "out.zarr")
    return Case(command, ours, peer, "rioxarray", "rioxarray, dask.array, zarr")


def _estimator(kind):
    return qfl.PixelRegressor() if kind.labels == "biomass" else qfl.PixelClassifier()


def pixel_training(kind):
    source, labels = raster(kind)
    flags = ["--quantity"] if kind.labels == "biomass" else []
    vectors = ", geopandas" if kind.labels == "polygons" else ""
    return Case(
        ["pixels", "train", source, "--labels", labels, *flags, "-o", "out.qfl"],
        lambda: _estimator(kind).fit(source, labels),
        partial(peers.train_forest, source, labels),
        "a random forest",
        "rasterio, sklearn.ensemble" + vectors,
    )


def pixel_report(kind):
    source, labels = raster(kind)
    return pixel_training(kind)._replace(
        command=["pixels", "evaluate", source, "--labels", labels, "--report", "out.html"],
        python=lambda: qfl.evaluate_pixels(source, labels, report="out.html"),
        peer=lambda: [
            peers.map_by_windows(peers.train_forest(source, labels), source, "out.tif"),
            *(peers.train_forest(source, labels) for _ in range(5)),
        ],
        peer_name="six random forests and a map",
    )


@cache
def pixel_model(kind):
    source, labels = raster(kind)
    return _estimator(kind).fit(source, labels).save(saved := f"{source.stem}.qfl"), saved


def mapping(kind):
    (source, labels), (model, saved) = raster(kind), pixel_model(kind)
    return Case(
        ["predict", saved, source, "-o", "out.tif"],
        lambda: qfl.write_map(model.predict(source), "out.tif"),
        partial(peers.map_by_windows, peers.train_forest(source, labels), source, "out.tif"),
        "a random forest, by windows",
        "rasterio, sklearn.ensemble",
    )


def rotating():
    jasper = scene("Jasper")
    table, labels = jasper.cube.reshape(len(jasper.cube), -1).T.copy(), jasper.truth.ravel()
    return Case(
        None,
        lambda: (
            qfl.RotationEnsemble("pca", n_estimators=20, n_subsets=5, n_components=10)
            .fit(table[::5], labels[::5])
            .predict(table)
        ),
        partial(peers.rotation_forest, table, labels),
        "aeon's RotationForest",
        "",
    )


def loading(kind):
    _, saved = pixel_model(kind)
    return Case(None, lambda: qfl.load(saved), partial(peers.read_arrays, saved), "floor: zarr", "")


JPEGS, MANY_JPEGS = Tiles("EuroSAT", 400), Tiles("EuroSAT", 4000)
SMALL_CUBE = Raster("Jasper", 180, "ENVI", 150)
LARGE_CUBE = Raster("HyMap", 1100, "ENVI", 1500)
LANDSAT = Raster("Landsat", 700, "COG", "polygons")
SENTINEL = Raster("Sentinel-2", 640, "COG", 8000)
BIOMASS = Raster("Sentinel-2", 800, "COG", "biomass")
CASES = {
    "encode 400 EuroSAT JPEGs, 1,600 words": partial(encoding, JPEGS, 5, 1600),
    "encode 4,000 of them": partial(encoding, MANY_JPEGS, 5, 1600),
    "encode 30 Landsat TIFFs, 700²×4, patch 3, 64 words": partial(
        encoding, Tiles("Chiapas", 30, 700, "striped TIFF"), 3, 64
    ),
    "encode 8 Sentinel-2 COGs, 512²×10, 512 words": partial(
        encoding, Tiles("Sentinel-2", 8, 512, "COG"), 5, 512
    ),
    "encode a grey LoveDA TIFF, 3,000², patch 9, 256 words": partial(
        encoding, Tiles("LoveDA in grey", 1, 3000, "striped TIFF"), 9, 256
    ),
    "encode a HyMap zarr, 60×64²×111, patch 3, 256 words": partial(
        encoding, Tiles("HyMap", 60, 64, "zarr"), 3, 256
    ),
    "learn 256 words from 100,000 EuroSAT patches": partial(learning, JPEGS, 256, 100_000),
    "learn 1,600 words from 200,000": partial(learning, JPEGS, 1600, 200_000),
    "ingest 4,000 EuroSAT JPEGs": partial(image_ingest, MANY_JPEGS),
    "train on 400 labelled descriptors": partial(scene_training, 400),
    "train on 50 labels among 4,000": partial(self_training, 4000),
    "evaluate the 400, with a report": partial(scene_report, 400),
    "search 4,000 descriptors": partial(searching, 4000),
    "explore them": partial(exploring, 4000),
    "ingest HyMap as ENVI, 1,100²×111": partial(raster_ingest, LARGE_CUBE),
    "train on 150 pixels of Jasper Ridge, 180²×198": partial(pixel_training, SMALL_CUBE),
    "train on three polygons a class of Landsat, 700²×5": partial(pixel_training, LANDSAT),
    "train on 8,000 pixels of Sentinel-2, 640²×10": partial(pixel_training, SENTINEL),
    "train on 80,000 of them": partial(pixel_training, SENTINEL._replace(labels=80_000)),
    "train on 500 amounts of biomass, 800²×10": partial(pixel_training, BIOMASS),
    "evaluate 2,000 of those pixels, with a report": partial(
        pixel_report, SENTINEL._replace(labels=2000)
    ),
    "map Jasper Ridge as ENVI, 180²×198": partial(mapping, SMALL_CUBE),
    "map HyMap as ENVI, 1,100²×111": partial(mapping, LARGE_CUBE),
    "map Landsat as a COG, 700²×5": partial(mapping, LANDSAT),
    "map Sentinel-2 as zarr, 1,500²×10": partial(mapping, Raster("Sentinel-2", 1500, "zarr", 2000)),
    "map LoveDA as a striped TIFF, 2,000²×3": partial(
        mapping, Raster("LoveDA", 2000, "striped TIFF", "polygons")
    ),
    "map biomass, 800²×10": partial(mapping, BIOMASS),
    "fit and apply RotationEnsemble, 10,000×198": rotating,
    "load a pixel model": partial(loading, LARGE_CUBE),
}
# A case, and its arguments for some input and for ten times as much.
_TENFOLD = [(Raster("Landsat", side, "striped TIFF", 2000),) for side in (1500, 4744)]
GROWTH = {
    "tag 400 JPEGs": (tagging, (JPEGS,), (MANY_JPEGS,)),
    "ingest 400 JPEGs": (image_ingest, (JPEGS,), (MANY_JPEGS,)),
    "learn from 100,000 patches": (learning, (JPEGS, 256, 100_000), (JPEGS, 256, 1_000_000)),
    "train on 400 descriptors": (scene_training, (400,), (4000,)),
    "train on 8,000 pixels": (pixel_training, (SENTINEL,), (SENTINEL._replace(labels=80_000),)),
    "ingest a TIFF, 1,500²×5": (raster_ingest, *_TENFOLD),
    "map it": (mapping, *_TENFOLD),
}

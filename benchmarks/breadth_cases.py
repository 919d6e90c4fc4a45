"""The cases of `breadth.py`. Each makes its inputs in the working folder, from real data."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import breadth_peers as peers
import harness
import numpy as np
import rasterio
from mosaic import GRID

import qfl_dask as qfl
from qfl_dask.io.samples import indian_pines

CUBE, TRUTH = map(np.load, indian_pines())
LAYOUTS = {
    "striped TIFF": ("tif", {"driver": "GTiff"}),
    "COG": ("tif", {"driver": "COG", "compress": "deflate", "level": 1, "overviews": "none"}),
    "JPEG": ("jpg", {"driver": "JPEG"}),
    "ENVI": ("img", {"driver": "ENVI"}),
    "zarr": ("tif", {"driver": "GTiff"}),
}


class Case(NamedTuple):
    command: Sequence[object] | None  # outputs are named out.*, and removed before each run
    python: Callable[[], object] | None
    peer: Callable[[], object] | None
    peer_name: str
    peer_imports: str


def scenery(side, bands, dtype, seed=0):
    """Indian Pines' spectra, resampled, mirrored out from a random corner, with fresh noise."""
    random = np.random.default_rng(seed)
    y, x = (
        np.pad(np.arange(145), (0, side), "symmetric")[n:][:side]
        for n in random.integers(145, size=2)
    )
    planes = CUBE[..., np.linspace(10, 190, bands).astype(int)].astype("f4")
    pixels = ((planes - planes.min()) * 240 / np.ptp(planes))[np.ix_(y, x)]
    pixels += 4 * random.random(pixels.shape, "f4")
    pixels *= {"uint8": 1, "uint16": 40, "float32": 1 / 255}[dtype]
    return pixels.astype(dtype), TRUTH[np.ix_(y, x)]


def write(stem, pixels, layout):
    (suffix, options), (height, width, bands) = LAYOUTS[layout], pixels.shape
    (path := Path(f"{stem}.{suffix}")).parent.mkdir(parents=True, exist_ok=True)
    shape = {"height": height, "width": width, "count": bands, "dtype": pixels.dtype}
    with rasterio.open(path, "w", **options | shape | ({} if layout == "JPEG" else GRID)) as file:
        file.write(np.moveaxis(pixels, 2, 0))
    return path


def ingested(source):
    harness.qfl("ingest", source, "-o", store := source.with_suffix(".zarr"))
    return store


@cache
def images(count, side, bands, dtype, layout):
    folder = Path(f"images-{count}-{side}-{bands}")
    for number in range(count):
        pixels, truth = scenery(side, bands, dtype, number)
        write(folder / f"class{truth[side // 2, side // 2] % 8}" / str(number), pixels, layout)
    return ingested(folder) if layout == "zarr" else folder


@cache
def raster(side, bands, dtype, layout, n_labels):
    pixels, truth = scenery(side, bands, dtype)
    labels, stem = np.zeros_like(truth), f"raster-{side}-{bands}-{layout[:3]}-{n_labels}"
    chosen = np.random.default_rng(0).choice(np.flatnonzero(truth), n_labels, replace=False)
    labels.flat[chosen] = truth.flat[chosen]
    np.save(label_file := f"{stem}.npy", labels)
    source = write(stem, pixels, layout)
    return ingested(source) if layout == "zarr" else source, label_file


@cache
def codebook(source, size=5, n_words=1600):
    features = qfl.QuaternionFeatures(n_words, patch_size=size, n_patches=20 * n_words, n_passes=2)
    return features.fit(source).save(saved := f"{source.stem}-{size}-{n_words}.qfl"), saved


@cache
def feature_store(count):
    """Past 5,000 images, it has each several times."""
    source, store = images(min(count, 5000), 64, 3, "uint8", "JPEG"), Path(f"features-{count}.zarr")
    rows = [f"{file},{file.parent.name}" for file in sorted(source.glob("*/*"))]
    Path("listed.csv").write_text("\n".join(["file,class", *np.resize(rows, count)]))
    codebook(source, 5, 256)[0].transform_to("listed.csv", store)
    return store


def encoding(kind, size, n_words):
    features, saved = codebook(source := images(*kind), size, n_words)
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
    source = images(*kind)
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
        "zarr, faiss, sklearn.kernel_approximation",
    )


def labelling(kind):
    """With the default preset, whose peer is in `against_resnet.py`."""
    source = images(*kind)
    model = qfl.SceneClassifier().fit(images(*TILES)).save("labeller.qfl", overwrite=True)
    command = ["predict", "labeller.qfl", source, "-o", "out.csv"]
    return Case(command, lambda: model.predict_to(source, "out.csv"), None, "", "")


def image_ingest(kind):
    source = images(*kind)
    peer = partial(peers.ingest_images, source, "out.zarr")
    command = ["ingest", source, "-o", "out.zarr"]
    ours = partial(qfl.ingest, source, "out.zarr")
    return Case(command, ours, peer, "Pillow and zarr", "zarr, PIL.Image")


def raster_ingest(kind):
    source, _ = raster(*kind)
    peer = partial(peers.ingest_raster, source, "out.zarr")
    command = ["ingest", source, "-o", "out.zarr"]
    ours = partial(qfl.ingest, source, "out.zarr")
    return Case(command, ours, peer, "rioxarray", "rioxarray, dask.array, zarr")


def pixel_training(kind):
    source, labels = raster(*kind)
    return Case(
        ["pixels", "train", source, "--labels", labels, "-o", "out.qfl"],
        lambda: qfl.PixelClassifier().fit(source, labels),
        partial(peers.train_forest, source, labels),
        "a random forest on spectra",
        "rasterio, sklearn.ensemble",
    )


def pixel_report(kind):
    source, labels = raster(*kind)
    return pixel_training(kind)._replace(
        command=["pixels", "evaluate", source, "--labels", labels, "--report", "out.html"],
        python=lambda: qfl.evaluate_pixels(source, labels).save("out.html"),
        peer=lambda: [
            peers.map_by_windows(peers.train_forest(source, labels), source, "out.tif"),
            *(peers.train_forest(source, labels) for _ in range(5)),
        ],
        peer_name="six random forests and a map",
    )


@cache
def pixel_model(kind):
    source, labels = raster(*kind)
    return qfl.PixelClassifier().fit(source, labels).save(saved := f"{source.stem}.qfl"), saved


def mapping(kind):
    (source, labels), (model, saved) = raster(*kind), pixel_model(kind)
    return Case(
        ["predict", saved, source, "-o", "out.tif"],
        lambda: qfl.write_map(model.predict(source), "out.tif"),
        partial(peers.map_by_windows, peers.train_forest(source, labels), source, "out.tif"),
        "rasterio windows and a random forest",
        "rasterio, sklearn.ensemble",
    )


def rotating():
    table, labels = CUBE[TRUTH > 0].astype("f4"), TRUTH[TRUTH > 0]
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


TILES, TENFOLD = ((count, 64, 3, "uint8", "JPEG") for count in (500, 5000))
FOUR_BANDS = 40, 600, 4, "uint16", "striped TIFF"
SMALL_CUBE, LARGE_CUBE = (200, 224, "uint16", "ENVI", 160), (1000, 224, "uint16", "ENVI", 2000)
CASES = {
    "encode 500 JPEGs, 64², 1,600 words": partial(encoding, TILES, 5, 1600),
    "encode 5,000 of them": partial(encoding, TENFOLD, 5, 1600),
    "encode 500 of them, patch 7, 8,192 words": partial(encoding, TILES, 7, 8192),
    "encode 40 TIFFs, 600²×4 uint16, patch 3, 64 words": partial(encoding, FOUR_BANDS, 3, 64),
    "encode 8 COGs, 600²×13 float32, 512 words": partial(
        encoding, (8, 600, 13, "float32", "COG"), 5, 512
    ),
    "encode a TIFF, 5,000²×1, patch 9, 256 words": partial(
        encoding, (1, 5000, 1, "uint8", "striped TIFF"), 9, 256
    ),
    "encode zarr, 40×64²×224, patch 3, 256 words": partial(
        encoding, (40, 64, 224, "uint16", "zarr"), 3, 256
    ),
    "learn 256 words from 100,000 patches": partial(learning, TILES, 256, 100_000),
    "learn 1,600 words from 300,000 patches": partial(learning, TILES, 1600, 300_000),
    "train on 500 descriptors": partial(scene_training, 500),
    "evaluate them, with a report": partial(scene_report, 500),
    "search 5,000 descriptors": partial(searching, 5000),
    "search 50,000": partial(searching, 50_000),
    "ingest 5,000 JPEGs": partial(image_ingest, TENFOLD),
    "ingest ENVI, 1,000²×224": partial(raster_ingest, LARGE_CUBE),
    "train on 160 pixels of 200²×224": partial(pixel_training, SMALL_CUBE),
    "train on 10,000 pixels of 600²×13": partial(
        pixel_training, (600, 13, "uint16", "COG", 10_000)
    ),
    "train on 100,000 of them": partial(pixel_training, (600, 13, "uint16", "COG", 100_000)),
    "evaluate 2,000 of them, with a report": partial(
        pixel_report, (600, 13, "uint16", "COG", 2000)
    ),
    "map ENVI, 200²×224": partial(mapping, SMALL_CUBE),
    "map ENVI, 1,000²×224": partial(mapping, LARGE_CUBE),
    "map a COG, 600²×13 uint16": partial(mapping, (600, 13, "uint16", "COG", 2000)),
    "map zarr, 1,900²×13 float32": partial(mapping, (1900, 13, "float32", "zarr", 2000)),
    "map a striped TIFF, 2,500²×4 uint8": partial(
        mapping, (2500, 4, "uint8", "striped TIFF", 2000)
    ),
    "fit and apply RotationEnsemble, 10,249×200": rotating,
    "load a pixel model": partial(loading, LARGE_CUBE),
}
# A case, and its arguments for some input and for ten times as much.
GROWTH = {
    "encode 500 JPEGs": (encoding, (TILES, 5, 1600), (TENFOLD, 5, 1600)),
    "label 500 JPEGs": (labelling, (TILES,), (TENFOLD,)),
    "ingest 500 JPEGs": (image_ingest, (TILES,), (TENFOLD,)),
    "learn from 100,000 patches": (learning, (TILES, 256, 100_000), (TILES, 256, 1_000_000)),
    "train on 500 descriptors": (scene_training, (500,), (5000,)),
    "search 5,000 descriptors": (searching, (5000,), (50_000,)),
    "train on 10,000 pixels": (
        pixel_training,
        *(((600, 13, "uint16", "COG", count),) for count in (10_000, 100_000)),
    ),
    "ingest a TIFF, 1,900²×13": (
        raster_ingest,
        *(((side, 13, "uint16", "striped TIFF", 2000),) for side in (1900, 6008)),
    ),
    "map it": (mapping, *(((side, 13, "uint16", "striped TIFF", 2000),) for side in (1900, 6008))),
}

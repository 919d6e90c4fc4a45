"""Tagging and searching archives from a few labels a class, beside frozen pretrained networks.

python benchmarks/few_labels.py accuracy AID EUROSAT UCM [--first] [--networks] [--seed N]
python benchmarks/few_labels.py trust AID EUROSAT UCM     (junk, unseen and uneven classes)
python benchmarks/few_labels.py bands EUROSAT13           (thirteen bands against their own RGB)

An archive is 20, 40 and 30 images a class: random ones, or with --first the first by name, which
are more alike. The default's settings were chosen on --sample 1, which shares no image with 0.
Another --seed draws other archives, from the images outside sample 1, and other labels.
"""

import argparse
import tempfile
from pathlib import Path

import harness  # isort: split

import numpy as np
import skimage
import sklearn.datasets
from PIL import Image

import qfl_dask as qfl

SIZES = 20, 40, 30
NETWORKS = "facebook/dinov2-small", "microsoft/resnet-50"
PHOTOGRAPHS = "astronaut", "camera", "cat", "coffee", "rocket"


def archive(folder, size, sample, first=False, seed=0):
    """Sorted files, and their classes."""
    files = []
    for members in (sorted(x.iterdir()) for x in sorted(Path(folder).iterdir()) if x.is_dir()):
        order = np.random.default_rng(0).permutation(len(members))
        if seed:
            others = np.delete(order, np.s_[size : 2 * size])
            order[:size] = np.random.default_rng(seed).choice(others, size, replace=False)
        chosen = range(size) if first else order[sample * size :][:size]
        files += [members[i] for i in sorted(chosen)]
    return list(map(str, files)), np.array([Path(x).parent.name for x in files])


def encoded(files, work, **params):
    """The archive's feature store, and the features that made it."""
    features = qfl.QuaternionMoments(**params).fit(files)
    store = Path(tempfile.mkdtemp(dir=work)) / "features.zarr"
    features.transform_to(files, store)
    return qfl.open_features(store).compute(), features


def draws(classes, per_class, seeds):
    """For each seed, labels for `per_class` random images of each class, and "" for the rest."""
    for seed in seeds:
        random, labels = np.random.default_rng([per_class, seed]), np.full_like(classes, "")
        for name in np.unique(classes):
            members = np.flatnonzero(classes == name)
            labels[random.choice(members, min(per_class, len(members) - 5), replace=False)] = name
        yield labels


def tagged(store, labels):
    return qfl.SceneClassifier().fit(store, labels).classify(store).compute()


def by_ridge(table, labels):
    """The usual way with a frozen network: ridge regression on centred rows of unit length."""
    known = labels != ""
    names, targets = np.unique(labels[known], return_inverse=True)
    products = table @ table[known].T
    duals = np.linalg.solve(
        products[known] + 0.3 * np.eye(known.sum()), np.eye(len(names))[targets]
    )
    return names[(products @ duals).argmax(axis=1)]


def accuracy(answer, classes, per_class, seeds):
    """Of each draw in percent, on the images without a label. An unclassified one is a miss."""
    return [100 * (answer(x) == classes)[x == ""].mean() for x in draws(classes, per_class, seeds)]


def mean_average_precision(ranked, classes):
    """`ranked` has all rows for each row as a query."""
    others = ranked[ranked != np.arange(len(ranked))[:, None]].reshape(len(ranked), -1)
    hits = classes[others] == classes[:, None]
    precisions = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    return np.mean((precisions * hits).sum(axis=1) / hits.sum(axis=1))


def ours(store, classes, seeds):
    scores = [
        accuracy(lambda x: tagged(store, x).prediction.values, classes, n, seeds)
        for n in (1, 5, 20)
    ]
    ranked = qfl.search(store, store, top=len(store)).row.values
    return scores, mean_average_precision(ranked, classes)


def network_rows(name, files):
    """Centred unit rows: the class token and mean patch token, or the pooled last layer."""
    import torch
    import transformers

    network, rows = transformers.AutoModel.from_pretrained(name).eval(), []
    for first in range(0, len(files), 16):
        images = [Image.open(x).convert("RGB").resize((224, 224)) for x in files[first:][:16]]
        pixels = (np.stack(images) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        with torch.inference_mode():
            last = network(torch.tensor(pixels).float().permute(0, 3, 1, 2)).last_hidden_state
        is_tokens = last.ndim == 3
        rows += [
            torch.cat([last[:, 0], last[:, 1:].mean(1)], 1) if is_tokens else last.mean((2, 3))
        ]
    table = np.vstack(rows) - np.vstack(rows).mean(axis=0)
    return table / np.linalg.norm(table, axis=1, keepdims=True)


def frozen(name, files, classes, seeds):
    """What `ours` gives, for a network alone."""
    table = network_rows(name, files)
    scores = [accuracy(lambda x: by_ridge(table, x), classes, n, seeds) for n in (1, 5, 20)]
    return scores, mean_average_precision(np.argsort(-table @ table.T), classes)


def print_rows(results):
    print(
        "labels a class: 1, 5, 20 (at most all but five), with the standard error over the draws;"
    )
    print("search; then five labels on each archive")
    for name, archives in results.items():
        scores, searches = map(np.array, zip(*archives, strict=True))  # (archive, labels, draw)
        errors = np.sqrt(scores.var(axis=2, ddof=1).sum(axis=0) / scores.shape[2]) / len(scores)
        means = [
            f"{x:.1f} ± {e:.1f}" for x, e in zip(scores.mean(axis=(0, 2)), errors, strict=True)
        ]
        each = scores[:, 1].mean(axis=1).round(1)
        print(f"{name:24}", *means, f"{searches.mean():.3f}", each, sep="  ", flush=True)


def measure_accuracy(archives, work, arguments):
    results = {"default": [ours(encoded(x, work)[0], y, arguments.seeds) for x, y in archives]}
    print_rows(results)
    if arguments.networks:
        stores = ((encoded(x, work, encoder=NETWORKS[0])[0], y) for x, y in archives)
        results["with the encoder"] = [ours(*x, arguments.seeds) for x in stores]
        results |= {x: [frozen(x, *y, arguments.seeds) for y in archives] for x in NETWORKS}
        print_rows(results)


def junk(side, random):
    """Flat tiles, noise and parts of photographs, each as (image, y, x, band) bytes."""
    shape = side, side, 3
    flat = [np.full(shape, x) for x in (0, 128, 255, *random.integers(256, size=(17, 3)))]
    noise = [random.integers(256, size=shape) for _ in range(4)]
    for deviation, bands in np.ndindex(8, 2):
        values = random.normal(
            random.integers(60, 180), 5 + 8 * deviation, (side, side, 1 + 2 * bands)
        )
        noise.append(np.broadcast_to(values, shape))
    photographs = [getattr(skimage.data, name)() for name in PHOTOGRAPHS]
    parts = []
    for pixels in 4 * [*photographs, *sklearn.datasets.load_sample_images().images]:
        width = min(pixels.shape[:2]) * random.uniform(0.5, 1)
        y, x = random.uniform(size=2) * np.subtract(pixels.shape[:2], width)
        box = x, y, x + width, y + width
        parts.append(Image.fromarray(pixels).convert("RGB").resize((side, side), box=box))
    return [np.clip(np.stack(x), 0, 255).astype(np.uint8) for x in (flat, noise, parts)]


def gain_from_unlabelled(store, classes, labels):
    """The accuracy with the unlabelled rows, and without, on images of the labelled classes."""
    tested, known = (labels == "") & np.isin(classes, labels), labels != ""
    alone = qfl.SceneClassifier().fit(store[known], labels[known]).predict(store)
    return [(x.values == classes)[tested].mean() for x in (tagged(store, labels).prediction, alone)]


def measure_trust(archives, work, arguments):
    for folder, size, (files, classes) in zip(arguments.folders, SIZES, archives, strict=True):
        store, features = encoded(files, work)
        names, random = np.unique(classes), np.random.default_rng(arguments.sample + 10)
        kinds = junk(Image.open(files[0]).height, random)
        tests = [features.transform(x).compute() for x in kinds]
        tests += [store, features.transform(archive(folder, size, 2)[0][::3]).compute()]
        rows = {}
        for labels in draws(classes, 5, arguments.seeds):
            model = qfl.SceneClassifier().fit(store, labels)
            found = [(model.predict(x) == "unclassified").mean().values for x in tests]
            rows.setdefault("unclassified: flat, noise, photographs, archive, new", []).append(
                found
            )
            result = model.classify(store)[{"image": labels == ""}].compute()
            is_right = result.prediction.values == classes[labels == ""]
            rows.setdefault("confidence, accuracy", []).append(
                [result.confidence.mean(), is_right.mean()]
            )
            known = random.choice(names, len(names) // 3 + 1, replace=False)
            some = np.where(np.isin(labels, known), labels, "")
            rows.setdefault("most images of no class: with, without", []).append(
                gain_from_unlabelled(store, classes, some)
            )
            unseen = tagged(store, some).prediction[~np.isin(classes, known)] == "unclassified"
            rows.setdefault("unseen classes unclassified", []).append([unseen.mean()])
            for least in 0.3, 0.03:
                shares = dict(
                    zip(random.permutation(names), np.geomspace(1, least, len(names)), strict=True)
                )
                kept = (labels != "") | (random.random(len(labels)) < [shares[x] for x in classes])
                gains = gain_from_unlabelled(store[kept], classes[kept], labels[kept])
                rows.setdefault(f"classes {1 / least:.0f} to 1: with, without", []).append(gains)
        for name, values in rows.items():
            print(
                f"{Path(folder).name:10}{name:55}",
                np.round(100 * np.mean(values, axis=0), 1),
                flush=True,
            )


def measure_bands(folder, seeds):
    images = qfl.open_images(folder)
    pixels, classes = images.values, images.label.values.astype(str)
    for name, bands in ("13 bands", slice(None)), ("their RGB", [3, 2, 1]):
        model = qfl.QuaternionMoments().fit(pixels[..., bands])
        print_rows({name: [ours(model.transform(pixels[..., bands]).compute(), classes, seeds)]})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "trust", "bands"])
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--sample", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--first", action="store_true")
    parser.add_argument("--networks", action="store_true")
    arguments = parser.parse_args()
    arguments.seeds = range(
        arguments.seed * arguments.draws, (arguments.seed + 1) * arguments.draws
    )
    harness.describe_machine()
    if arguments.what == "bands":
        return measure_bands(arguments.folders[0], arguments.seeds)
    each = zip(arguments.folders, SIZES, strict=True)
    archives = [
        archive(x, size, arguments.sample, arguments.first, arguments.seed) for x, size in each
    ]
    with tempfile.TemporaryDirectory() as work:
        measure = measure_accuracy if arguments.what == "accuracy" else measure_trust
        return measure(archives, work, arguments)


if __name__ == "__main__":
    main()

"""Risojević and Babić: whitening, and the sweep over dimensionality, on UC Merced and STL-10."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import numpy as np
from dask.delayed import delayed

from qfl_dask.errors import InputError
from qfl_dask.estimators.linear_svm import train_head
from qfl_dask.evaluation.metrics import spread
from qfl_dask.evaluation.scenes import stratified_splits
from qfl_dask.features.quaternion.codebook import Codebook
from qfl_dask.features.quaternion.encoding import encode
from qfl_dask.features.quaternion.learning import codebook_from_sample
from qfl_dask.features.quaternion.sampling import sample_patches
from qfl_dask.features.quaternion.settings import Settings
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.images.stl10 import stl10_folds
from qfl_dask.jobs.collections import compute_all, persist
from qfl_dask.jobs.progress import section
from qfl_dask.jobs.scheduling import as_one_task
from qfl_dask.kernels import Array
from qfl_dask.reports.report import Part, Plate, Plates, Report, Table
from qfl_dask.reproduce import published
from qfl_dask.scenes.labels import find_labelled

TITLES = {"ucmerced": "UC Merced", "stl10": "STL-10"}

_SIZES = {"ucmerced": (2100, 21), "stl10": (13_000, 10)}  # labelled images, and classes
_WHITENED = 0  # in place of a number of dimensions
_DIMENSIONS = {"QPCA": (4, 12, 20, 40, 60, 100), "RGB PCA": (4, 12, 20, 40, 60)}
_RGB_EPSILON = 0.3  # its eigenvalues are smaller than QPCA's
_ROWS_AT_A_TIME = 1024

Point: TypeAlias = tuple[str, int]  # a basis, and its real dimensions


class _Trial(NamedTuple):
    """The splits that share their codebooks."""

    learning: ImageCollection
    splits: list[tuple[Array, Array]]  # the rows that train, and those that test


def _decoded(*parts: ImageCollection) -> ImageCollection:
    """Once, for all the encodings."""
    arrays = [part.to_array() for part in parts]
    joined = arrays[0] if len(arrays) == 1 else da.concatenate([x.data for x in arrays])
    return as_collection(persist(joined, "Reading"))


def _uc_merced(
    folder: str, repeats: int | None, seed: int
) -> tuple[ImageCollection, Array, list[_Trial]]:
    files = as_collection(folder)
    labelled = find_labelled(files.labels, len(files), folder)
    if np.bincount(labelled.targets).max() < 2:
        raise InputError(f"{folder} has one image a class, which leaves none to test.")
    images, trials = _decoded(files.take(labelled.rows)), []
    for training in stratified_splits(labelled.targets, 0.8, repeats or 5, seed):
        rows, tested = np.flatnonzero(training), np.flatnonzero(~training)
        trials.append(_Trial(images.take(rows), [(rows, tested)]))
    return images, labelled.targets, trials


def _stl10(
    folder: str, repeats: int | None, seed: int
) -> tuple[ImageCollection, Array, list[_Trial]]:
    files = [Path(folder, f"{name}_X.bin") for name in ("train", "test", "unlabeled")]
    training, test, unlabelled = map(as_collection, files)
    labels = [find_labelled(x.labels, len(x), x.source) for x in (training, test)]
    targets = np.unique(np.hstack([x.classes[x.targets] for x in labels]), return_inverse=True)[1]
    tested = np.arange(len(test)) + len(training)
    splits = [(fold, tested) for fold in stl10_folds(files[0], len(training))[:repeats]]
    return _decoded(training, test), targets, [_Trial(unlabelled, splits)]


def _settings_at(point: Point, base: Settings) -> Settings:
    basis, dimensions = point
    if basis == "QPCA":
        return replace(base, n_components=dimensions // 4 or None)
    return replace(base, basis="rgb", epsilon=_RGB_EPSILON, n_components=dimensions or None)


def _accuracy(
    descriptors: Array, codebook: Codebook, targets: Array, rows: Array, tested: Array
) -> float:
    classes, known = np.unique(targets[rows], return_inverse=True)
    table, seed = da.from_array(descriptors[rows]), codebook.settings.random_state
    head = train_head(table, codebook, known, classes, None, seed)
    parts = np.split(tested, range(_ROWS_AT_A_TIME, len(tested), _ROWS_AT_A_TIME))
    choices = np.hstack([head.scores(descriptors[part]).argmax(axis=1) for part in parts])
    return float(np.mean(classes[choices] == targets[tested]))


def _parts(data_set: str, found: Mapping[str, Any]) -> Iterator[Part]:
    yield published.KEY
    if whitened := found["whitened"]:
        theirs = published.WHITENED[data_set]
        rows = [[name, published.beside(x, theirs[name])] for name, x in whitened.items()]
        number = "I" if data_set == "ucmerced" else "II"
        yield Table(f"Table {number}: whitened patches", [["Method", "Accuracy"], *rows])
    if reduced := found["reduced"]:
        cells = {
            n: [
                published.beside(x.get(str(n)), published.REDUCED.get((data_set, basis, n)))
                for basis, x in reduced.items()
            ]
            for n in _DIMENSIONS["QPCA"]
        }
        rows = [[str(n), *row] for n, row in cells.items()]
        yield Table("Patches reduced by PCA", [["Real dimensions", *reduced], *rows])


def reproduce_scenes(
    data_set: str,
    folder: str,
    base: Settings,
    repeats: int | None,
    only: Sequence[str],
    device: str,
) -> Report:
    """A trial's points share one patch sample. All encodings and SVMs then run as one graph."""
    experiment = _uc_merced if data_set == "ucmerced" else _stl10
    images, targets, trials = experiment(folder, repeats, base.random_state)
    base = replace(base, grid=1 if data_set == "ucmerced" else 2)
    points = [(basis, _WHITENED) for basis in _DIMENSIONS if "tables" in only]
    points += [(basis, n) for basis, ns in _DIMENSIONS.items() for n in ns if "sweeps" in only]

    tasks, codebooks, score = [], [], delayed(as_one_task(_accuracy))
    for number, trial in enumerate(trials, 1):
        with section(f"Codebooks {number} of {len(trials)}"):
            sample = sample_patches(trial.learning, base)
            codebooks = [
                codebook_from_sample(sample, _settings_at(x, base), None, device) for x in points
            ]
        for point, codebook in zip(points, codebooks, strict=True):
            table = delayed(np.asarray)(encode(images, codebook).data)
            given = table, delayed(codebook, traverse=False), targets
            tasks += [(point, score(*given, *split)) for split in trial.splits]
    scores = defaultdict(list)
    done = compute_all([task for _, task in tasks], "Encoding and testing")
    for (point, _), accuracy in zip(tasks, done, strict=True):
        scores[point].append(accuracy)

    found: dict[str, Any] = {"whitened": {}, "reduced": {}, "settings": base.to_json()}
    for (basis, n), values in scores.items():
        among = found["reduced"].setdefault(basis, {}) if n else found["whitened"]
        among[str(n or basis)] = spread(np.array(values))

    def draw() -> Plates:
        from qfl_dask.reports import pictures

        yield "Figure 1", Plate(pictures.basis(codebooks[0]), "The QPCA basis of 5×5 patches.")
        if found["reduced"]:
            title = "Figure 2" if data_set == "ucmerced" else "Figure 3"
            picture = pictures.curves(found["reduced"], "Real dimensions of a patch")
            yield title, Plate(picture, "Bars are one standard deviation.")

    sizes = len(targets), int(targets.max()) + 1, base.n_words, base.n_patches
    about = "{:,} labelled images in {} classes; {:,} words from {:,} patches; ".format(*sizes)
    about += f"{len(done) // len(points)} split(s)."
    if sizes != (*_SIZES[data_set], Settings.n_words, Settings.n_patches):
        about += f" {published.NOT_ALIKE}"
    title = f"Quaternion features on {TITLES[data_set]}"
    return Report(title, found, [about, *_parts(data_set, found)], draw)

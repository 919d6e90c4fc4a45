"""Risojević and Babić: whitening, and the sweep over dimensionality, on UC Merced and STL-10."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import numpy as np
from dask.task_spec import Task
from sklearn.base import clone

from qfl_dask.errors import InputError, counted
from qfl_dask.estimators.linear_svm import LinearSVM
from qfl_dask.evaluation.metrics import spread
from qfl_dask.evaluation.scenes import stratified_splits, train_and_test, whole_table
from qfl_dask.features.quaternion.encoding import encode
from qfl_dask.features.quaternion.extractors import QuaternionFeatures
from qfl_dask.features.quaternion.parameters import Parameters
from qfl_dask.features.quaternion.sampling import sample_patches
from qfl_dask.features.quaternion.word_learning import codebook_from_sample
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.images.stl10 import stl10_folds
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.progress import section
from qfl_dask.jobs.runner import compute_tasks, persist_array
from qfl_dask.jobs.scheduling import as_one_task
from qfl_dask.kernels import Array
from qfl_dask.reports.codebook_panels import basis_panels
from qfl_dask.reports.drawings import Panels
from qfl_dask.reports.report import Part, Plate, Plates, Report, Table
from qfl_dask.reproduce import published
from qfl_dask.scenes.labels import Labelled, find_labelled
from qfl_dask.scenes.tagging import Trainer

TITLES = {"ucmerced": "UC Merced", "stl10": "STL-10"}

_SIZES = {"ucmerced": (2100, 21), "stl10": (13_000, 10)}  # labelled images, and classes
_WHITENED = 0  # in place of a number of dimensions
_DIMENSIONS = {"QPCA": (4, 12, 20, 40, 60, 100), "RGB PCA": (4, 12, 20, 40, 60)}
_RGB_EPSILON = 0.3  # its eigenvalues are smaller than QPCA's

Point: TypeAlias = tuple[str, int]  # a basis, and its real dimensions


class _Trial(NamedTuple):
    """The splits that share their codebooks."""

    learning: ImageCollection
    splits: list[tuple[Array, Array]]  # the rows that train, and those that test


def _decoded(*parts: ImageCollection) -> ImageCollection:
    """The images of these collections as one, decoded once for all the encodings."""
    arrays = [part.to_array() for part in parts]
    data = persist_array(da.concatenate([array.data for array in arrays]), "Reading")
    return as_collection(arrays[0].copy(deep=False, data=data) if len(arrays) == 1 else data)


def _uc_merced(
    folder: str, repeats: int | None, seed: int
) -> tuple[ImageCollection, Labelled, list[_Trial]]:
    files = as_collection(folder)
    labelled = find_labelled(files.labels, len(files), folder)
    if np.bincount(labelled.targets).max() < 2:
        raise InputError(f"{folder} has one image a class, which leaves none to test.")
    images, trials = _decoded(files.take(labelled.rows)), []
    for training in stratified_splits(labelled.targets, 0.8, repeats or 5, seed):
        rows, tested = np.flatnonzero(training), np.flatnonzero(~training)
        trials.append(_Trial(images.take(rows), [(rows, tested)]))
    return images, labelled, trials


def _stl10(
    folder: str, repeats: int | None, seed: int
) -> tuple[ImageCollection, Labelled, list[_Trial]]:
    files = [Path(folder, f"{name}_X.bin") for name in ("train", "test", "unlabeled")]
    training, test, unlabelled = map(as_collection, files)
    labels = np.hstack([training.labels, test.labels])
    labelled = find_labelled(labels, len(labels), folder)
    if len(labelled.rows) < len(labels):
        raise InputError(f"{folder} lacks the labels of its training or its test images.")
    tested = np.arange(len(test)) + len(training)
    splits = [(fold, tested) for fold in stl10_folds(files[0], len(training))[:repeats]]
    return _decoded(training, test), labelled, [_Trial(unlabelled, splits)]


def _settings_at(point: Point, base: QuaternionFeatures) -> Parameters:
    basis, dimensions = point
    changes: dict[str, Any] = {"n_components": dimensions // 4 or None}
    if basis != "QPCA":
        changes = {"basis": "rgb", "epsilon": _RGB_EPSILON, "n_components": dimensions or None}
    return clone(base).set_params(**changes).checked_params()  # type: ignore[no-any-return]


def _in_one_block(table: da.Array) -> Blocks:
    return Blocks(f"whole-{table.name}", (1,), lambda _: whole_table(table), [table])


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
    base: QuaternionFeatures,
    repeats: int | None,
    only: Sequence[str],
    device: str,
) -> Report:
    """Run the experiments on one data set. All encodings and SVMs run side by side."""
    experiment = _uc_merced if data_set == "ucmerced" else _stl10
    base = clone(base).set_params(grid=1 if data_set == "ucmerced" else 2)
    settings = base.checked_params()
    images, labelled, trials = experiment(folder, repeats, base.random_state)
    points = [(basis, _WHITENED) for basis in _DIMENSIONS if "tables" in only]
    points += [(basis, n) for basis, ns in _DIMENSIONS.items() for n in ns if "sweeps" in only]

    train = Trainer(LinearSVM("chi2", random_state=base.random_state).trainer())
    tasks, tables, codebooks, test = [], [], [], as_one_task(train_and_test)
    for number, trial in enumerate(trials, 1):
        with section(f"Codebooks {number} of {len(trials)}"):
            sample = sample_patches(trial.learning, settings)
            codebooks = [
                codebook_from_sample(sample, _settings_at(x, base), None, device) for x in points
            ]
        for point, codebook in zip(points, codebooks, strict=True):
            tables.append(_in_one_block(encode(images, codebook).data))
            given = train, tables[-1].ref(0), labelled
            tasks += [(point, Task(None, test, *given, *split)) for split in trial.splits]
    scores = defaultdict(list)
    done = compute_tasks([task for _, task in tasks], tables, "Encoding and testing")
    for (point, _), (answers, *_) in zip(tasks, done, strict=True):
        scores[point].append(np.mean(answers.predicted == answers.truth))

    found: dict[str, Any] = {"whitened": {}, "reduced": {}, "settings": vars(settings)}
    for (basis, n), values in scores.items():
        among = found["reduced"].setdefault(basis, {}) if n else found["whitened"]
        among[str(n or basis)] = spread(np.array(values))

    def draw() -> Plates:
        from qfl_dask.reports import figures

        basis = Panels(basis_panels(codebooks[0]))
        yield "Figure 1", Plate(basis, "The QPCA basis of 5×5 patches.")
        if found["reduced"]:
            title = "Figure 2" if data_set == "ucmerced" else "Figure 3"
            picture = figures.curves(found["reduced"], "Real dimensions of a patch")
            yield title, Plate(picture, "Bars are one standard deviation.")

    sizes = len(images), len(labelled.classes), base.n_words, base.n_patches
    about = "{:,} labelled images in {} classes; {:,} words from {:,} patches; ".format(*sizes)
    about += f"{counted(len(done) // len(points), 'split')}."
    paper = QuaternionFeatures()
    if sizes != (*_SIZES[data_set], paper.n_words, paper.n_patches):
        about += f" {published.NOT_ALIKE}"
    title = f"Quaternion features on {TITLES[data_set]}"
    return Report(title, found, [about, *_parts(data_set, found)], draw)

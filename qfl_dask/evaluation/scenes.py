"""Repeated stratified hold-out for scene classification."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import List, Task, TaskRef

from qfl_dask.errors import InputError, require_integer
from qfl_dask.evaluation.metrics import Answers, summarise
from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.io.spilling import row_batches
from qfl_dask.jobs.progress import section
from qfl_dask.jobs.runner import compute_tasks, persist_array
from qfl_dask.jobs.scheduling import as_one_task, current_client
from qfl_dask.jobs.side_by_side import run_each
from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import rank_in_class
from qfl_dask.scenes.classifier import SceneClassifier
from qfl_dask.scenes.descriptors import Descriptors, ImageRows, describe
from qfl_dask.scenes.labels import Labelled, find_labelled
from qfl_dask.scenes.parts import Head, usual_kernel
from qfl_dask.signatures import unsigned

_MOST_TASK_BYTES = 128 << 20  # of descriptors, for one worker to train on
_ROWS_AT_A_TIME = 1024


class Tested(NamedTuple):
    """What one split found."""

    answers: Answers
    cost: float | None  # the SVMs' C


def stratified_splits(
    targets: Array, train_fraction: float, repeats: int, seed: int
) -> Iterator[Array]:
    """Masks of the training images. Each class trains on at least one, and tests one if it can."""
    sizes = np.bincount(targets)
    quotas = np.minimum(np.rint(train_fraction * sizes), sizes - 1).clip(1)
    for repeat in range(repeats):
        yield rank_in_class(targets, np.random.default_rng([seed, repeat])) < quotas[targets]


def train_and_test(
    train: Callable[..., Head], table: Any, labelled: Labelled, rows: Array, tested: Array
) -> Tested:
    """Train a head on some rows of a NumPy or Dask table, and have it answer for others."""
    present, targets = np.unique(labelled.targets[rows], return_inverse=True)
    head = train(table[rows], targets, labelled.classes[present])
    step = len(tested) if isinstance(table, da.Array) else _ROWS_AT_A_TIME  # which is streamed
    parts = np.split(tested, range(step, len(tested), step))
    batches = (batch for part in parts for batch in row_batches(table[part], "Testing"))
    probabilities = np.zeros((len(tested), len(labelled.classes)))
    probabilities[:, present] = np.vstack([head.probabilities(batch) for batch in batches])
    answers = Answers.of(tested, labelled.targets[tested], probabilities)
    return Tested(answers, head.summary().get("C"))


def whole_table(table: da.Array) -> Task:
    """The task that gathers a lazy table, chunked by rows, into one NumPy array."""
    blocks = (TaskRef((table.name, i, 0)) for i in range(table.npartitions))
    return Task(None, np.vstack, List(*blocks))


def _test_splits(
    images: ImageRows, labelled: Labelled, model: SceneClassifier, masks: list[Array]
) -> tuple[list[Tested], Encoder]:
    """What each split found, and the first one's encoder. Every image here has a label."""

    def encoder_for(training: Array) -> Encoder:
        rows = np.flatnonzero(training)
        own = Labelled(np.arange(len(rows)), labelled.targets[rows], labelled.classes)
        return model.fit_encoder(images.take(rows), own)

    def table_for(encoder: Encoder) -> da.Array:
        table: da.Array = describe(images, encoder).data
        return table if isinstance(images, Descriptors) else persist_array(table, "Encoding")

    first, found = encoder_for(masks[0]), {}
    shared = None if model.learns_features(images) else table_for(first)
    in_tasks = current_client() and 4 * len(images) * first.n_features <= _MOST_TASK_BYTES

    def run(split: int) -> None:
        table, training = shared, masks[split]
        if table is None:
            table = table_for(encoder_for(training) if split else first)
        train = model.head_trainer(usual_kernel(first))
        details = labelled, np.flatnonzero(training), np.flatnonzero(~training)
        if in_tasks:
            task = Task(None, as_one_task(train_and_test), train, whole_table(table), *details)
            [found[split]] = compute_tasks([task], [table], "Training")
        else:
            found[split] = train_and_test(train, table, *details)

    if in_tasks:
        run_each(run, len(masks), "Testing splits")
    for split in range(len(found), len(masks)):  # in turn, so that the client holds one table
        with section(f"Split {split + 1} of {len(masks)}"):
            run(split)
    return [found[split] for split in range(len(masks))], first


def evaluate_splits(
    images: ImageRows, labels: Array, model: SceneClassifier, train_fraction: float, repeats: int
) -> dict[str, Any]:
    """The accuracy of a model's parameters over random splits, as JSON.

    All that the model has yet to learn comes from a split's training images alone.
    """
    if not 0 < train_fraction < 1:
        raise InputError(f"`train_fraction` must lie between 0 and 1, not {train_fraction}.")
    require_integer("repeats", repeats, 1, 1000)
    model.head_trainer()  # so that a bad parameter is refused before the long part
    labelled = find_labelled(labels, len(images), images.source)
    targets, classes = labelled.targets, labelled.classes
    if len(targets) == len(classes):
        raise InputError(f"{images.source} has one image a class, which leaves none to test.")
    n_unlabelled = len(images) - len(targets)
    images = images.take(labelled.rows)
    masks = list(stratified_splits(targets, train_fraction, repeats, model.random_state))
    splits, encoder = _test_splits(images, labelled, model, masks)

    pooled, files = Answers.joined(split.answers for split in splits), images.files
    is_learned = model.learns_features(images)
    return summarise([split.answers.confusion(len(classes)) for split in splits], classes) | {
        "calibration": pooled.calibration(),
        "mistakes": [
            {"file": unsigned(str(files[row])), "row": int(labelled.rows[row])} | mistake
            for row, mistake in pooled.mistakes(classes, pooled.rows)
        ],
        "n_train": int(masks[0].sum()),
        "n_test": len(splits[0].answers.rows),
        "n_unlabelled": n_unlabelled,
        "repeats": repeats,
        "seed": model.random_state,
        "C": [split.cost for split in splits],
        "codebook": "learned from each split's training images" if is_learned else "given",
        "settings": encoder.summary().get("settings", encoder.summary()),
    }

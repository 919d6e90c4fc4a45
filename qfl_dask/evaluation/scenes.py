"""Repeated stratified hold-out for scene classification."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import List, Task, TaskRef

from qfl_dask.errors import InputError, require_integer
from qfl_dask.evaluation.metrics import Answers, spread, summarise
from qfl_dask.evaluation.tags import TagAnswers, summarise_tags
from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.features.quaternion.extractors import QuaternionExtractor
from qfl_dask.features.quaternion.sampling import sampled_images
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
from qfl_dask.scenes.tagging import Trainer
from qfl_dask.scenes.targets import LIKELY
from qfl_dask.scenes.unlabelled import describe_readable, unlabelled_sample
from qfl_dask.signatures import unsigned

_MOST_TASK_BYTES = 128 << 20  # of descriptors, for one worker to train on
_ROWS_AT_A_TIME = 1024


class Tested(NamedTuple):
    """What one split found."""

    answers: Any  # `Answers`, or `TagAnswers`
    cost: float | None  # the classifier's C
    is_novel: Array  # for each tested image
    n_unlabelled: int  # the images that it learned from without their labels


def stratified_splits(
    targets: Array, train_fraction: float, repeats: int, seed: int, per_class: int | None = None
) -> Iterator[Array]:
    """Masks of the training images. Each class trains on at least one, and tests one if it can."""
    sizes = np.bincount(targets)
    quotas = np.minimum(per_class or np.rint(train_fraction * sizes), sizes - 1).clip(1)
    for repeat in range(repeats):
        yield rank_in_class(targets, np.random.default_rng([seed, repeat])) < quotas[targets]


def train_and_test(
    train: Trainer,
    table: Any,
    labelled: Labelled,
    rows: Array,
    tested: Array,
    unlabelled: Array | None = None,
) -> Tested:
    """Train on some rows of a NumPy or Dask table, and answer for others.

    Given `unlabelled` rows, even none, training sees a sample of those and the tested rows.
    """
    present, targets = np.arange(len(labelled.classes)), labelled.targets[rows]
    if not labelled.are_tags:
        present, targets = np.unique(targets, return_inverse=True)
    if unlabelled is not None and train.is_self_training:
        some = tested[sampled_images(len(tested), 0)]
        unlabelled = np.vstack([*row_batches(table[some], "Reading"), unlabelled])
        unlabelled = unlabelled[sampled_images(len(unlabelled), 0)]
    tagger = train(table[rows], targets, labelled.classes[present], unlabelled)
    step = len(tested) if isinstance(table, da.Array) else _ROWS_AT_A_TIME  # which is streamed
    parts = np.split(tested, range(step, len(tested), step))
    batches = (batch for part in parts for batch in row_batches(table[part], "Testing"))
    found, novelty = np.hsplit(np.vstack([tagger.answers(x) for x in batches]), [len(present)])
    probabilities = np.zeros((len(tested), len(labelled.classes)))
    probabilities[:, present] = found
    truth = labelled.targets[tested]
    answers = (
        TagAnswers(truth, probabilities >= LIKELY, probabilities)
        if labelled.are_tags
        else Answers.of(tested, truth, probabilities)
    )
    facts, is_novel = tagger.head.summary(), np.asarray((novelty > 1).any(axis=1))
    return Tested(answers, facts.get("C"), is_novel, facts.get("unlabelled_used", 0))


def whole_table(table: da.Array) -> Task:
    """The task that gathers a lazy table, chunked by rows, into one NumPy array."""
    blocks = (TaskRef((table.name, i, 0)) for i in range(table.npartitions))
    return Task(None, np.vstack, List(*blocks))


def learns_unaided(model: SceneClassifier) -> bool:
    """Whether the model's features are sure to use no labels."""
    return model.features is None or isinstance(model.features, QuaternionExtractor)


def _test_splits(
    archive: ImageRows,
    labelled: Labelled,
    model: SceneClassifier,
    masks: list[Array],
    sees_all: bool,
) -> tuple[list[Tested], Encoder]:
    """What each split of the labelled images found, and the first one's encoder.

    With `sees_all`, whatever learns without labels may learn from the whole archive.
    """
    images, is_stored = archive.take(labelled.rows), isinstance(archive, Descriptors)

    def encoder_for(training: Array) -> Encoder:
        rows = np.flatnonzero(training)
        own = Labelled(np.arange(len(rows)), labelled.targets[rows], labelled.classes)
        return model.fit_encoder(images.take(rows), own)

    def table_for(encoder: Encoder) -> Any:
        table: da.Array = describe(images, encoder).data
        if table.nbytes <= _MOST_TASK_BYTES and not current_client():  # each split reads it thrice
            return np.vstack(list(row_batches(table, "Reading" if is_stored else "Encoding")))
        return table if is_stored else persist_array(table, "Encoding")

    is_shared = not model.learns_features(images) or (sees_all and learns_unaided(model))
    first = model.fit_encoder(archive, None) if is_shared else encoder_for(masks[0])
    shared = table_for(first) if is_shared else None
    train = model.trainer(first, labelled)
    found: dict[int, Tested] = {}
    unlabelled = None
    if sees_all and train.is_self_training:
        others = unlabelled_sample(len(archive), labelled.rows, model.random_state)
        if not is_shared:  # each split has its own encoder, so only its tested rows serve
            others = others[:0]
        unlabelled = describe_readable(archive, first, others).table
    in_tasks = current_client() and 4 * len(images) * first.n_features <= _MOST_TASK_BYTES

    def run(split: int) -> None:
        table, training = shared, masks[split]
        if table is None:
            table = table_for(encoder_for(training) if split else first)
        details = labelled, np.flatnonzero(training), np.flatnonzero(~training), unlabelled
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


def _measures(splits: list[Tested], labelled: Labelled, files: Array) -> dict[str, Any]:
    """The measures of each split's answers, as JSON. `files` are those of the labelled images."""
    classes, answers = labelled.classes, [split.answers for split in splits]
    if labelled.are_tags:
        return summarise_tags(answers, classes)
    pooled = Answers.joined(answers)
    hits = [(x.answers.truth == x.answers.predicted) & ~x.is_novel for x in splits]
    return summarise([split.confusion(len(classes)) for split in answers], classes) | {
        "accuracy_as_predicted": spread(np.mean(hits, axis=1)),
        "calibration": pooled.calibration(),
        "mistakes": [
            {"file": unsigned(str(files[row])), "row": int(labelled.rows[row])} | mistake
            for row, mistake in pooled.mistakes(classes, pooled.rows)
        ],
    }


def evaluate_splits(
    images: ImageRows,
    labels: Array,
    model: SceneClassifier,
    train_fraction: float,
    repeats: int,
    per_class: int | None = None,
) -> dict[str, Any]:
    """The accuracy of a model's parameters over random splits, as JSON.

    All that the model has yet to learn comes from a split's training images alone. But `per_class`
    imitates tagging an archive from that many labels a class, where every image is there to see.
    """
    if not 0 < train_fraction < 1:
        raise InputError(f"`train_fraction` must lie between 0 and 1, not {train_fraction}.")
    require_integer("repeats", repeats, 1, 1000)
    if per_class is not None:
        require_integer("per_class", per_class, 1, 1 << 31)
    labelled = find_labelled(labels, len(images), images.source)
    if labelled.is_one_kind:
        raise InputError(
            f"{images.source} has a single class, {labelled.classes.item()!r}, so a false alarm "
            "could not be told. Train on it, and assess the predictions with labels of both kinds."
        )
    model.trainer(None, labelled)  # so that a bad parameter is refused before the long part
    strata, n_unlabelled = labelled.strata, len(images) - len(labelled.rows)
    if len(strata) == strata.max() + 1:
        raise InputError(f"{images.source} has one image a class, which leaves none to test.")
    masks = list(stratified_splits(strata, train_fraction, repeats, model.random_state, per_class))
    splits, encoder = _test_splits(images, labelled, model, masks, per_class is not None)

    origin = "learned from each split's training images"
    if not model.learns_features(images):
        origin = "given"
    elif per_class and learns_unaided(model):
        origin = "learned from all the images, without their labels"
    return _measures(splits, labelled, images.files[labelled.rows]) | {
        "n_train": int(masks[0].sum()),
        "n_test": int(np.sum(~masks[0])),
        "n_unlabelled": n_unlabelled,
        "per_class": per_class,
        "unlabelled_used": splits[0].n_unlabelled,
        "unclassified": float(np.mean([split.is_novel for split in splits])),
        "repeats": repeats,
        "seed": model.random_state,
        "C": [split.cost for split in splits],
        "codebook": origin,
        "settings": encoder.summary().get("settings", encoder.summary()),
    }

"""Repeated stratified hold-out for scene classification."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from qfl_dask.errors import InputError, require_integer
from qfl_dask.estimators.linear_svm import train_head
from qfl_dask.evaluation.metrics import Answers, summarise
from qfl_dask.jobs.batches import stream_rows
from qfl_dask.jobs.collections import persist
from qfl_dask.jobs.progress import section
from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import rank_in_class
from qfl_dask.scenes.descriptors import Descriptors, Scenes, describe, labels_of
from qfl_dask.scenes.labels import find_labelled
from qfl_dask.scenes.model import Recipe


def stratified_splits(
    targets: Array, train_fraction: float, repeats: int, seed: int
) -> Iterator[Array]:
    """Masks of the training images. Each class trains on at least one, and tests one if it can."""
    sizes = np.bincount(targets)
    quotas = np.minimum(np.rint(train_fraction * sizes), sizes - 1).clip(1)
    for repeat in range(repeats):
        yield rank_in_class(targets, np.random.default_rng([seed, repeat])) < quotas[targets]


def evaluate_scenes(
    scenes: Scenes, recipe: Recipe, train_fraction: float, repeats: int, labels: object = None
) -> dict[str, Any]:
    """Accuracy over random splits, as JSON.

    C comes from a split's training images alone, and so does the codebook unless one is given.
    """
    if not 0 < train_fraction < 1:
        raise InputError(f"The train fraction must lie between 0 and 1, not {train_fraction}.")
    require_integer("repeats", repeats, 1, 1000)
    labelled = find_labelled(labels_of(scenes, labels), len(scenes), scenes.source)
    targets, classes = labelled.targets, labelled.classes
    if len(targets) == len(classes):
        raise InputError(f"{scenes.source} has one image a class, which leaves none to test.")
    n_unlabelled = len(scenes) - len(targets)
    scenes = scenes.take(labelled.rows)
    fixed = recipe.fixed_codebook(scenes)

    answers, costs, descriptors = [], [], None
    splits = stratified_splits(targets, train_fraction, repeats, recipe.seed)
    for repeat, training in enumerate(splits, 1):
        rows = np.flatnonzero(training)
        with section(f"Split {repeat} of {repeats}"):
            codebook = fixed or recipe.codebook(scenes.take(rows))
            if descriptors is None or not fixed:
                descriptors = describe(scenes, codebook).data
                if not isinstance(scenes, Descriptors):
                    descriptors = persist(descriptors, "Encoding")
            head = train_head(
                descriptors[rows], codebook, targets[rows], classes, recipe.cost, recipe.seed
            )
            tested = stream_rows(descriptors[~training], "Testing")
            shares = np.concatenate([head.probabilities(block) for block in tested])
        answers.append(Answers.of(np.flatnonzero(~training), targets[~training], shares))
        costs.append(head.cost)
    pooled, files = Answers.joined(answers), scenes.files
    return summarise([split.confusion(len(classes)) for split in answers], classes) | {
        "calibration": pooled.calibration(),
        "mistakes": [
            {"file": str(files[row]), "row": int(labelled.rows[row])} | mistake
            for row, mistake in pooled.mistakes(classes, pooled.rows)
        ],
        "n_train": len(rows),
        "n_test": len(targets) - len(rows),
        "n_unlabelled": n_unlabelled,
        "repeats": repeats,
        "seed": recipe.seed,
        "C": costs,
        "codebook": "given" if fixed else "learned from each split's training images",
        "settings": codebook.settings.to_json(),
    }

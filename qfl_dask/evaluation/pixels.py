"""Evaluating pixel classification on held-out labels, beside baselines."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from dask.delayed import delayed
from scipy.spatial import KDTree

from qfl_dask.blocks.progress import compute_all, section
from qfl_dask.errors import MAX_SEED, InputError
from qfl_dask.evaluation.metrics import (
    calibration,
    coincident_failure_diversity,
    confusion_matrix,
    spread,
    summarise,
)
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.kernels import Array
from qfl_dask.kernels.forest import Predictor, count_votes, member_choices
from qfl_dask.pixels.ensemble import grow_tree
from qfl_dask.pixels.features import LabelledTable, gather_table
from qfl_dask.pixels.labelled import WITHOUT_DATA, Examples, read_labelled
from qfl_dask.pixels.training import PixelRecipe, train_forest

_MEASURES = ("overall_accuracy", "average_accuracy", "kappa")

# From a table, its targets, the training and test masks and a seed: named answers for the test.
Baselines: TypeAlias = Callable[
    [LabelledTable, Array, Array, Array, int], Iterator[tuple[str, Array]]
]


def nearest_by_position(positions: Array, targets: Array, training: Array, tested: Array) -> Array:
    """The class of the nearest training pixel: what a split gives away with no imagery at all."""
    _, nearest = KDTree(positions[training]).query(positions[tested])
    return np.asarray(targets[training][nearest])


def _tree_baselines(
    table: LabelledTable, targets: Array, training: Array, tested: Array, seed: int
) -> Iterator[tuple[str, Array]]:
    """The paper's: one tree on each kind; on all together; and on the first trees' answers."""
    known, unknown = table.features(training), table.features(tested)
    owners = np.repeat(np.arange(len(table.kinds)), [x.n_groups for x in table.kinds])[table.groups]
    views = {type(kind).__name__: owners == i for i, kind in enumerate(table.kinds)}
    views = {name: columns for name, columns in views.items() if columns.any()}
    views["concatenated"] = np.ones(known.shape[1], bool)
    tasks = [delayed(grow_tree)(known[:, x], targets[training], seed) for x in views.values()]
    trees = list(zip(compute_all(tasks, "Baselines"), views.values(), strict=True))
    on_known, on_unknown = (
        np.column_stack([tree.predict(rows[:, columns]) for tree, columns in trees])
        for rows in (known, unknown)
    )
    yield from zip(views, on_unknown.T, strict=True)
    fusion = grow_tree(on_known[:, :-1], targets[training], seed)
    yield "parallel", fusion.predict(on_unknown[:, :-1])


def evaluate_table(
    table: LabelledTable,
    recipe: PixelRecipe,
    protocol: Protocol,
    baselines: Baselines | None = None,
) -> dict[str, Any]:
    labelled, protocol = table.labelled, protocol.settled(table.labelled)
    classes, targets = np.unique(labelled.classes, return_inverse=True)
    if labelled.names:
        classes = np.array([labelled.names.get(number, str(number)) for number in classes.tolist()])
    if protocol.per_class and recipe.settings.rotation != "discriminant":
        baselines = baselines or _tree_baselines
    repeats, positions = protocol.repeats or 1, labelled.positions
    confusions: dict[str, Array] = defaultdict(
        lambda: np.zeros((repeats, *[len(classes)] * 2), int)
    )
    member_accuracies, diversities, confidences, rights, sizes = [], [], [], [], []
    for repeat in range(repeats):
        random, hits = np.random.default_rng([recipe.settings.random_state, repeat]), []
        for training, tested in protocol.splits(labelled, targets, random):
            if not tested.any():
                continue
            seed, truth = int(random.integers(MAX_SEED)), targets[tested]
            with section(f"Repeat {repeat + 1} of {repeats}"):
                settings = replace(recipe.settings, random_state=seed)
                forest, _ = train_forest(table, np.flatnonzero(training), targets, settings)
                answers = dict(
                    baselines(table, targets, training, tested, seed) if baselines else ()
                )
            choices = member_choices(Predictor.of(forest), table.planes[tested].T)
            votes = count_votes(choices, len(classes))
            answers["ensemble"] = votes.argmax(axis=1)
            answers["position only"] = nearest_by_position(positions, targets, training, tested)
            for name, answer in answers.items():
                confusions[name][repeat] += confusion_matrix(truth, answer, len(classes))
            hits.append(choices == truth)
            confidences.append(votes.max(axis=1) / len(choices))
            rights.append(answers["ensemble"] == truth)
            sizes.append(np.bincount(targets[training], minlength=len(classes)))
        if not hits:
            raise InputError(
                "No labels can be held out and still leave their class to train on. Each class "
                "needs several pixels, or for a spatial split several polygons or blocks apart "
                "(see --block-size and --buffer)."
            )
        member_accuracies.append(np.hstack(hits).mean())
        diversities.append(coincident_failure_diversity(np.hstack(hits)))

    n_tested = int(confusions["ensemble"].sum(axis=(1, 2)).mean().round())
    results = {name: summarise(list(counts), classes) for name, counts in confusions.items()}
    used = np.max(sizes, axis=0) if protocol.per_class else np.bincount(targets)
    return (
        results.pop("ensemble")
        | protocol.to_json()
        | {
            "calibration": calibration(np.hstack(confidences), np.hstack(rights)),
            "mean_member_accuracy": spread(np.array(member_accuracies)),
            "diversity": spread(np.array(diversities)),
            "baselines": {
                name: {x: found[x] for x in _MEASURES} for name, found in results.items()
            },
            "training_pixels": dict(zip(map(str, classes), used.tolist(), strict=True)),
            "n_labelled": len(targets),
            "n_tested": n_tested,
            "n_without_data": labelled.left_out.get(WITHOUT_DATA, 0),
            "left_out": labelled.left_out,
            "settings": recipe.settings.to_json(),
        }
    )


def evaluate_pixels(examples: Examples, recipe: PixelRecipe, protocol: Protocol) -> dict[str, Any]:
    """Accuracy on held-out labels, as JSON."""
    return evaluate_table(gather_table(read_labelled(examples), recipe.kinds), recipe, protocol)

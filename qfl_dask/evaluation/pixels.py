"""Evaluating pixel classification on random splits of the labelled pixels, with baselines."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from dask.delayed import delayed
from scipy.spatial import KDTree

from qfl_dask.blocks.progress import compute_all, section
from qfl_dask.errors import MAX_SEED, InputError, require_integer
from qfl_dask.evaluation.metrics import (
    coincident_failure_diversity,
    confusion_matrix,
    spread,
    summarise,
)
from qfl_dask.kernels import Array
from qfl_dask.kernels.forest import Predictor, count_votes, member_choices
from qfl_dask.kernels.strata import rank_in_class, stratified_folds
from qfl_dask.pixels.ensemble import grow_tree
from qfl_dask.pixels.features import LabelledTable, gather_table
from qfl_dask.pixels.labelled import WITHOUT_DATA, Examples, read_labelled
from qfl_dask.pixels.training import PixelRecipe, train_forest

N_FOLDS = 5
_MEASURES = ("overall_accuracy", "average_accuracy", "kappa")


def draw_per_class(targets: Array, per_class: int, random: np.random.Generator) -> Array:
    """A mask of training pixels. A class with no more than `per_class` gives half of its own."""
    sizes = np.bincount(targets)
    quotas = np.where(sizes > per_class, per_class, -(-sizes // 2))
    return np.asarray(rank_in_class(targets, random) < quotas[targets])


def nearest_by_position(positions: Array, targets: Array, training: Array) -> Array:
    """The class of the nearest training pixel: what a split gives away with no imagery at all."""
    _, nearest = KDTree(positions[training]).query(positions[~training])
    return np.asarray(targets[training][nearest])


def _tree_baselines(
    table: LabelledTable, targets: Array, training: Array, seed: int
) -> Iterator[tuple[str, Array]]:
    """One tree on each kind; on all kinds together; and on the first trees' answers."""
    known, unknown = table.features(training), table.features(~training)
    views = {type(kind).__name__: table.column_kinds == i for i, kind in enumerate(table.kinds)}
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
    table: LabelledTable, recipe: PixelRecipe, per_class: int | None, repeats: int
) -> dict[str, Any]:
    classes, targets = np.unique(table.labels, return_inverse=True)
    if names := table.labelled.names:
        classes = np.array([names.get(number, str(number)) for number in classes.tolist()])
    if len(classes) == len(targets):
        raise InputError("The labels have one pixel a class, which leaves none to test.")
    confusions: dict[str, Array] = defaultdict(
        lambda: np.zeros((repeats, *[len(classes)] * 2), int)
    )
    member_accuracies, diversities = [], []
    for repeat in range(repeats):
        random = np.random.default_rng([recipe.settings.random_state, repeat])
        if per_class is None:
            splits = [~held_out for held_out in stratified_folds(targets, N_FOLDS, random)]
        else:
            splits = [draw_per_class(targets, per_class, random)]
        hits = []
        for training in splits:
            seed, truth = int(random.integers(MAX_SEED)), targets[~training]
            with section(f"Repeat {repeat + 1} of {repeats}"):
                settings = replace(recipe.settings, random_state=seed)
                forest, _ = train_forest(table, np.flatnonzero(training), targets, settings)
                answers = dict(_tree_baselines(table, targets, training, seed) if per_class else ())
            choices = member_choices(Predictor.of(forest), table.planes[~training].T)
            hits.append(choices == truth)
            answers["ensemble"] = count_votes(choices, len(classes)).argmax(axis=1)
            answers["position only"] = nearest_by_position(table.positions, targets, training)
            for name, answer in answers.items():
                confusions[name][repeat] += confusion_matrix(truth, answer, len(classes))
        member_accuracies.append(np.hstack(hits).mean())
        diversities.append(coincident_failure_diversity(np.hstack(hits)))

    results = {name: summarise(list(counts), classes) for name, counts in confusions.items()}
    used = np.bincount(targets[training] if per_class else targets).tolist()
    return results.pop("ensemble") | {
        "mean_member_accuracy": spread(np.array(member_accuracies)),
        "diversity": spread(np.array(diversities)),
        "baselines": {name: {x: found[x] for x in _MEASURES} for name, found in results.items()},
        "protocol": f"{per_class} a class" if per_class else f"{N_FOLDS}-fold cross-validation",
        "split": "random",
        "repeats": repeats,
        "training_pixels": dict(zip(map(str, classes), used, strict=True)),
        "n_labelled": len(targets),
        "n_without_data": table.labelled.left_out.get(WITHOUT_DATA, 0),
        "left_out": table.labelled.left_out,
        "settings": recipe.settings.to_json(),
    }


def evaluate_pixels(
    examples: Examples,
    recipe: PixelRecipe,
    per_class: int | None,
    repeats: int,
) -> dict[str, Any]:
    """Cross-validate on all labels, or train on `per_class` pixels and test on the rest. JSON."""
    require_integer("repeats", repeats, 1, 1000)
    if per_class is not None:
        require_integer("per_class", per_class, 1, 10**9)
    table = gather_table(read_labelled(examples), recipe.kinds)
    return evaluate_table(table, recipe, per_class, repeats)

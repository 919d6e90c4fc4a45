"""Evaluating pixel classification on held-out labels, beside baselines."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from dask.delayed import delayed
from scipy.spatial import KDTree

from qfl_dask.errors import MAX_SEED, InputError
from qfl_dask.estimators.members import grow_tree
from qfl_dask.evaluation.metrics import (
    MEASURES,
    Answers,
    coincident_failure_diversity,
    confusion_matrix,
    spread,
    summarise,
)
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.jobs.collections import compute_all
from qfl_dask.jobs.progress import section
from qfl_dask.kernels import Array
from qfl_dask.kernels.predictor import Predictor, member_choices
from qfl_dask.pixels.labelled import WITHOUT_DATA, LabelledScenes
from qfl_dask.pixels.table import LabelledTable
from qfl_dask.pixels.training import PixelRecipe, train_forest

# From a table, its targets, the training and test masks and a seed: named answers for the test.
Baselines: TypeAlias = Callable[
    [LabelledTable, Array, Array, Array, int], Iterator[tuple[str, Array]]
]


def nearest_by_position(positions: Array, targets: Array, training: Array, tested: Array) -> Array:
    """The class of the nearest training pixel: what a split gives away with no imagery at all."""
    _, nearest = KDTree(positions[training]).query(positions[tested])
    return np.asarray(targets[training][nearest])


def tree_baselines(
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


@dataclass(frozen=True)
class Repeat:
    """What one repeat found, over all its folds."""

    answers: Answers
    baselines: dict[str, Array]  # their answers
    member_accuracy: float
    diversity: float
    sizes: Array  # the most training pixels that each class had


def run_repeat(
    table: LabelledTable,
    recipe: PixelRecipe,
    protocol: Protocol,
    baselines: Baselines | None,
    number: int,
) -> Repeat:
    labelled, random = table.labelled, np.random.default_rng([recipe.settings.random_state, number])
    classes, targets = np.unique(labelled.classes, return_inverse=True)
    answers, hits, sizes, others = [], [], [], defaultdict(list)
    for training, tested in protocol.splits(labelled, targets, random):
        if not tested.any():
            continue
        seed, truth = int(random.integers(MAX_SEED)), targets[tested]
        settings = replace(recipe.settings, random_state=seed)
        forest, _ = train_forest(table, np.flatnonzero(training), targets, settings)
        theirs = dict(baselines(table, targets, training, tested, seed) if baselines else ())
        theirs["position only"] = nearest_by_position(labelled.positions, targets, training, tested)
        for name, answer in theirs.items():
            others[name].append(answer)
        choices = member_choices(Predictor.of(forest), table.planes[tested].T)
        votes = np.zeros((len(truth), len(classes)))
        for chosen in choices:
            votes[np.arange(len(truth)), chosen] += 1
        shares = votes / len(choices)
        answers.append(Answers.of(np.flatnonzero(tested), truth, shares))
        hits.append(choices == truth)
        sizes.append(np.bincount(targets[training], minlength=len(classes)))
    if not hits:
        raise InputError(
            "No labels can be held out and still leave their class to train on. Each class "
            "needs several pixels, or for a spatial split several polygons or blocks apart "
            "(see --block-size and --buffer)."
        )
    return Repeat(
        Answers.joined(answers),
        {name: np.concatenate(folds) for name, folds in others.items()},
        np.hstack(hits).mean(),
        coincident_failure_diversity(np.hstack(hits)),
        np.max(sizes, axis=0),
    )


def measures_of(repeats: Sequence[Repeat], classes: Array) -> dict[str, Any]:
    """JSON. Each baseline has all the measures of accuracy."""

    def of_baseline(name: str) -> dict[str, Any]:
        pairs = ((x.answers.truth, x.baselines[name]) for x in repeats)
        return summarise([confusion_matrix(*pair, len(classes)) for pair in pairs], classes)

    return summarise([x.answers.confusion(len(classes)) for x in repeats], classes) | {
        "mean_member_accuracy": spread(np.array([x.member_accuracy for x in repeats])),
        "diversity": spread(np.array([x.diversity for x in repeats])),
        "baselines": {name: of_baseline(name) for name in repeats[0].baselines},
    }


def _located(labelled: LabelledScenes, row: int) -> dict[str, int]:
    ends = np.cumsum([len(pixels.y) for pixels in labelled.pixels])
    scene = int(np.searchsorted(ends, row, "right"))
    pixel = labelled.pixels[scene].take(row - ends[scene])
    return {"scene": scene, "row": int(pixel.y), "column": int(pixel.x)}


def _polygon_counts(labelled: LabelledScenes, names: Array) -> dict[str, int]:
    pairs = np.unique([labelled.classes, labelled.shapes], axis=1)
    return dict(
        zip(map(str, names), np.unique(pairs[0], return_counts=True)[1].tolist(), strict=True)
    )


def evaluate_table(
    table: LabelledTable,
    recipe: PixelRecipe,
    protocol: Protocol,
    baselines: Baselines | None = None,
) -> dict[str, Any]:
    """Accuracy on held-out labels, as JSON."""
    labelled, protocol = table.labelled, protocol.settled(table.labelled)
    classes, sizes = np.unique(labelled.classes, return_counts=True)
    if labelled.names:
        classes = np.array([labelled.names.get(number, str(number)) for number in classes.tolist()])
    if protocol.per_class and recipe.settings.rotation != "discriminant":
        baselines = baselines or tree_baselines
    repeats = []
    for number in range(protocol.repeats or 1):
        with section(f"Repeat {number + 1} of {protocol.repeats}"):
            repeats.append(run_repeat(table, recipe, protocol, baselines, number))

    result, pooled = measures_of(repeats, classes), Answers.joined(x.answers for x in repeats)
    mistakes = pooled.mistakes(classes, pooled.truth * len(classes) + pooled.predicted)
    used = np.max([x.sizes for x in repeats], axis=0) if protocol.per_class else sizes
    return (result | protocol.to_json()) | {
        "baselines": {k: {x: v[x] for x in MEASURES} for k, v in result["baselines"].items()},
        "calibration": pooled.calibration(),
        "mistakes": [_located(labelled, row) | mistake for row, mistake in mistakes],
        "training_pixels": dict(zip(map(str, classes), used.tolist(), strict=True)),
        "polygons": _polygon_counts(labelled, classes) if labelled.has_polygons else None,
        "n_labelled": len(labelled.positions),
        "n_tested": round(len(pooled.rows) / len(repeats)),
        "n_without_data": labelled.left_out.get(WITHOUT_DATA, 0),
        "left_out": labelled.left_out,
        "settings": recipe.settings.to_json(),
    }

"""Evaluating pixel classification on held-out labels, beside baselines."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task
from scipy.spatial import KDTree
from sklearn.base import clone

from qfl_dask.errors import MAX_SEED, InputError
from qfl_dask.evaluation.baselines import plain_forest, tree_baselines
from qfl_dask.evaluation.importance import Shuffle, importance_json, losses, shuffles_for
from qfl_dask.evaluation.metrics import (
    MEASURES,
    Answers,
    coincident_failure_diversity,
    confusion_matrix,
    spread,
    summarise,
)
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.features.stack import FeatureStack
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.jobs.blocks import Constant
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.scheduling import as_one_task
from qfl_dask.kernels import Array
from qfl_dask.pixels.labelled import WITHOUT_DATA, TrainingSet
from qfl_dask.pixels.mapping import class_probabilities
from qfl_dask.pixels.novelty import PixelNovelty
from qfl_dask.pixels.table import FeatureTable, is_foldable, is_ours


def nearest_by_position(positions: Array, targets: Array, training: Array, tested: Array) -> Array:
    """The class of the nearest training pixel: what a split gives away with no imagery at all."""
    _, nearest = KDTree(positions[training]).query(positions[tested])
    return np.asarray(targets[training][nearest])


class Trial(NamedTuple):
    """One repeat to run: its splits follow from the protocol, the seed and its number."""

    estimator: Any
    protocol: Protocol
    seed: int
    number: int
    with_tree_baselines: bool
    with_forest: bool = False
    shuffles: Sequence[Shuffle] = ()

    def seeded_estimator(self, seed: int) -> Any:
        estimator = clone(self.estimator)
        is_random = "random_state" in estimator.get_params()
        return estimator.set_params(random_state=seed) if is_random else estimator


@dataclass(frozen=True)
class Outcome:
    """What one fold found, or all the folds of a repeat."""

    answers: Answers
    baselines: dict[str, Array]  # their answers
    member_hits: list[Array]  # for a rotation ensemble, each fold's (members, tested pixels)
    sizes: Array  # the most training pixels that each class had
    losses: Array  # (shuffles, 2), summed over the tested pixels

    @classmethod
    def joined(cls, folds: Sequence["Outcome"]) -> "Outcome":
        return cls(
            Answers.joined(fold.answers for fold in folds),
            {x: np.concatenate([fold.baselines[x] for fold in folds]) for x in folds[0].baselines},
            [hits for fold in folds for hits in fold.member_hits],
            np.max([fold.sizes for fold in folds], axis=0),
            np.sum([fold.losses for fold in folds], axis=0),
        )


def _probabilities(fitted: Any, stack: FeatureStack, classes: Array, planes: Array) -> Array:
    """(pixels, classes), from a model that may know only some of the classes."""
    probabilities = np.zeros((len(planes), len(classes)))
    if not is_foldable(fitted):
        columns = np.searchsorted(classes, fitted.classes_)
        probabilities[:, columns] = class_probabilities(fitted, stack.features(planes))
        return probabilities
    choices = np.searchsorted(classes, fitted.predict_members(planes).T)
    for chosen in choices:
        probabilities[np.arange(len(chosen)), chosen] += 1
    return probabilities / len(choices)


def _test_model(
    table: FeatureTable, trial: Trial, training: Array, tested: Array, seed: int
) -> Outcome:
    """The outcome of one fold, as yet without baselines."""
    classes, targets = np.unique(table.pixels.classes, return_inverse=True)
    fitted, unknown = table.take(training).fit(trial.seeded_estimator(seed)), table.take(tested)
    answer = partial(_probabilities, fitted, table.stack, classes)
    answers = Answers.of(np.flatnonzero(tested), targets[tested], answer(unknown.planes))
    hits, lost = [], np.empty((0, 2))
    if is_ours(fitted):
        rows = unknown.planes if is_foldable(fitted) else unknown.features()
        hits = [unknown.pixels.classes == fitted.predict_members(rows).T]
    if trial.shuffles:
        lost = losses(answer, unknown.planes, targets[tested], table.planes, trial.shuffles, seed)
    sizes = np.bincount(targets[training], minlength=len(classes))
    return Outcome(answers, {}, hits, sizes, lost * tested.sum())


def _test_baselines(
    table: FeatureTable, trial: Trial, training: Array, tested: Array, seed: int
) -> dict[str, Array]:
    """Each baseline's answers in one fold."""
    pixels, targets = table.pixels, np.unique(table.pixels.classes, return_inverse=True)[1]
    found: dict[str, Array] = {}
    if trial.with_tree_baselines:
        found |= tree_baselines(table.take(training), targets[training], table.take(tested), seed)
    if trial.with_forest:
        known, unknown = pixels.spectra[training], pixels.spectra[tested]
        found["random forest"] = plain_forest(known, targets[training], unknown, seed)
    found["position only"] = nearest_by_position(pixels.positions, targets, training, tested)
    return found


def run_folds(
    tests: Sequence[Callable[..., Any]], table: FeatureTable, trials: Sequence[Trial], advice: str
) -> list[list[list[Any]]]:
    """For each trial, and each of its folds, what each test finds. Each of those is one task.

    A test is given the table, the trial, masks of the training and the tested rows, and a seed.
    `advice` is the error for labels of which none can be held out.
    """
    targets = np.unique(table.pixels.classes, return_inverse=True)[1]
    folds, counts = [], []
    for trial in trials:
        random = np.random.default_rng([trial.seed, trial.number])
        splits = (x for x in trial.protocol.splits(table.pixels, targets, random) if x[1].any())
        if not (own := [(trial, *split, int(random.integers(MAX_SEED))) for split in splits]):
            raise InputError(advice)
        folds += own
        counts.append(len(own))
    if len(folds) == 1:  # then its members are the tasks
        return [[[test(table, *folds[0]) for test in tests]]]
    shared = Constant.of(f"features-{uuid.uuid4().hex}", table)
    tasks = [Task(None, as_one_task(x), shared.ref(), *fold) for fold in folds for x in tests]
    found = iter(compute_tasks(tasks, [shared], "Training and testing"))
    return [[[next(found) for _ in tests] for _ in range(count)] for count in counts]


def run_trials(table: FeatureTable, trials: Sequence[Trial]) -> list[Outcome]:
    """The outcome of each trial of a classifier."""
    advice = (
        "No labels can be held out and still leave their class to train on. Each class needs "
        "several pixels, or for a spatial split several polygons or blocks apart (see "
        "`block_size` and `buffer`). `split='random'` tests pixels beside the training ones."
    )
    return [
        Outcome.joined([replace(outcome, baselines=baselines) for outcome, baselines in folds])
        for folds in run_folds([_test_model, _test_baselines], table, trials, advice)
    ]


def measures_of(repeats: Sequence[Outcome], classes: Array) -> dict[str, Any]:
    """Every measure of accuracy over the repeats, as JSON: the method's, and each baseline's."""

    def of_baseline(name: str) -> dict[str, Any]:
        pairs = ((x.answers.truth, x.baselines[name]) for x in repeats)
        return summarise([confusion_matrix(*pair, len(classes)) for pair in pairs], classes)

    found = summarise([x.answers.confusion(len(classes)) for x in repeats], classes)
    of_members: dict[str, Any] = {
        "mean_member_accuracy": np.mean,
        "diversity": coincident_failure_diversity,
    }
    for name, measure in of_members.items() if repeats[0].member_hits else ():
        # Fold by fold, since a fold may keep other members than the next.
        values = [
            np.average(
                list(map(measure, x.member_hits)), weights=[h.shape[1] for h in x.member_hits]
            )
            for x in repeats
        ]
        found[name] = spread(np.array(values))
    return found | {"baselines": {name: of_baseline(name) for name in repeats[0].baselines}}


class Evaluation(NamedTuple):
    figures: dict[str, Any]  # as JSON
    answers: Answers  # of all the repeats, with indices into the table's rows and its classes


def evaluate_table(
    training: TrainingSet, table: FeatureTable, estimator: Any, protocol: Protocol, seed: int
) -> Evaluation:
    """An estimator's accuracy on held-out labels."""
    pixels, protocol = table.pixels, protocol.settled(training)
    classes, sizes = np.unique(pixels.classes, return_counts=True)
    if training.names:
        classes = np.array(list(map(training.class_name, classes.tolist())))
    has_trees = is_foldable(estimator)
    as_in_paper = bool(protocol.per_class) and has_trees and estimator.rotation != "discriminant"
    numbers = range(protocol.repeats or 1)
    trials = [Trial(estimator, protocol, seed, n, as_in_paper, True) for n in numbers]
    shuffles = list(shuffles_for(table, training.bands.names))
    if training.bands.series:  # whose features each mix all the bands and dates
        shuffles = [shuffle for shuffle in shuffles if shuffle.kind != "bands"]
    repeats = run_trials(table, [trials[0]._replace(shuffles=shuffles), *trials[1:]])

    def by_class(counts: Array) -> dict[str, int]:
        return dict(zip(map(str, classes), counts.tolist(), strict=True))

    def located(row: int) -> dict[str, float]:
        pixel = pixels.take(row)
        place: dict[str, float] = {"scene": int(pixel.raster)}
        place |= {"row": int(pixel.y), "column": int(pixel.x)}
        if grid := Grid.of(training.rasters[pixel.raster]):
            place["x"], place["y"] = map(float, grid.centres(pixel.y, pixel.x))
        return place

    result, pooled = measures_of(repeats, classes), Answers.joined(x.answers for x in repeats)
    mistakes = pooled.mistakes(classes, pooled.truth * len(classes) + pooled.predicted)
    used = np.max([x.sizes for x in repeats], axis=0) if protocol.per_class else sizes
    polygons = None
    if training.has_polygons:
        owners = np.unique([pixels.classes, pixels.shapes], axis=1)[0]
        polygons = by_class(np.unique(owners, return_counts=True)[1])
    figures = (result | protocol.to_json(training)) | {
        "baselines": {
            name: {x: found[x] for x in (*MEASURES, "class_precision", "class_recall")}
            for name, found in result["baselines"].items()
        },
        "unlike_share": PixelNovelty.fit(table, training.scene, seed)[1],
        "calibration": pooled.calibration() if hasattr(estimator, "predict_proba") else None,
        "mistakes": [located(row) | mistake for row, mistake in mistakes],
        "importance": importance_json(shuffles, repeats[0].losses / len(repeats[0].answers.rows)),
        "training_pixels": by_class(used),
        "polygons": polygons,
        "n_labelled": len(pixels),
        "n_tested": round(len(pooled.rows) / len(repeats)),
        "n_without_data": training.left_out.get(WITHOUT_DATA, 0),
        "left_out": training.left_out,
        "settings": estimator.settings() if is_ours(estimator) else {"ensemble": repr(estimator)},
    }
    return Evaluation(figures, pooled)

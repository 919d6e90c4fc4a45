"""Training a rotation ensemble. Each member has its own seed, so tasks may run in any order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.delayed import delayed

from qfl_dask.jobs.collections import compute_all
from qfl_dask.jobs.sharing import shared
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.counterexamples import Counterexamples
from qfl_dask.kernels.discriminants import fisher_rotation, kind_chances, within_class_scales
from qfl_dask.kernels.forest import LEAF, Forest, Tree
from qfl_dask.kernels.kind_weights import weigh_kinds
from qfl_dask.kernels.random_trees import grow_random_tree
from qfl_dask.kernels.rotations import Rotation
from qfl_dask.pixels.settings import EnsembleSettings

if TYPE_CHECKING:
    from sklearn.tree import DecisionTreeClassifier

MAX_ROTATION_SAMPLES = 500  # a member's rotations see this many rows; its tree sees them all
_A_CLASS, _A_CLASS_TO_ROTATE = 1000, 100  # the rows that a discriminant member sees
_QUICK_MEMBERS_A_TASK = 5


@dataclass(frozen=True)
class Ensemble:
    centre: Array  # (features,)
    rotations: list[Array]  # each (components, features), on centred features
    trees: list[Tree]
    weights: Array  # (kinds,)

    def forest(self) -> Forest:
        return Forest.of(self.centre, self.rotations, self.trees)


def _places_of(numbers: Array) -> dict[int, Array]:
    return {number: np.flatnonzero(numbers == number) for number in np.unique(numbers).tolist()}


@dataclass(frozen=True)
class _Training:
    table: Array  # (samples, features) float32, centred and scaled
    kinds: Array  # (features,)
    targets: Array
    settings: EnsembleSettings
    weights: Array  # (kinds,)
    counterexamples: Counterexamples

    @cached_property
    def class_rows(self) -> list[Array]:
        return list(_places_of(self.targets).values())

    @cached_property
    def kind_columns(self) -> dict[int, Array]:
        return _places_of(self.kinds)


def grow_tree(table: Array, targets: Array, seed: int) -> "DecisionTreeClassifier":
    """CART with the Gini index, grown until its leaves are pure."""
    from sklearn.tree import DecisionTreeClassifier  # late: the default preset does without it

    return DecisionTreeClassifier(random_state=seed).fit(table, targets)


def as_arrays(fitted: "DecisionTreeClassifier") -> Tree:
    tree = fitted.tree_
    is_leaf = tree.children_left < 0
    # scikit-learn sends a float32 right if it is above a float64 threshold.
    nearest = tree.threshold.astype(np.float32)
    thresholds = np.where(nearest > tree.threshold, nearest, np.nextafter(nearest, np.inf))
    classes = fitted.classes_[tree.value[:, 0].argmax(axis=1)]
    children = np.where(is_leaf, classes, [tree.children_left, tree.children_right]).T
    return Tree(np.where(is_leaf, LEAF, tree.feature), thresholds, children)


def _some_rows(n_rows: int, random: np.random.Generator) -> Array:
    return np.sort(random.choice(n_rows, min(n_rows, MAX_ROTATION_SAMPLES), replace=False))


def split_features(kinds: Array, n_subsets: int, random: np.random.Generator) -> list[Array]:
    """Deal out the columns of each kind at random. A subset has two columns or more if it can."""
    dealt = np.lexsort([random.permutation(len(kinds)), kinds])
    n_subsets = max(min(n_subsets, len(kinds) // 2), 1)
    return [dealt[first::n_subsets] for first in range(n_subsets)]


def _train_member(training: _Training, number: int) -> tuple[Array, Tree]:
    table, settings = training.table, training.settings
    random = np.random.default_rng([settings.random_state, number])
    method = Rotation(
        settings.rotation, settings.n_components, settings.n_neighbours, settings.ridge
    )
    samples = table[_some_rows(len(table), random)].astype(np.float64)
    varies = np.ptp(samples, axis=0) > 0
    rows = [] if varies.any() else [np.zeros((1, table.shape[1]))]  # a tree needs some column
    for subset in split_features(training.kinds, settings.n_subsets, random):
        if not len(columns := subset[varies[subset]]):
            continue
        directions = method.directions(samples[:, columns], training.kinds[columns])
        rows.append(np.zeros((directions.shape[1], table.shape[1])))
        rows[-1][:, columns] = directions.T
    rotation = np.concatenate(rows)
    # Unit variance, because the trees treat values within 1e-7 of each other as equal.
    rotation /= (samples @ rotation.T).std(axis=0).clip(1e-30)[:, None]
    components = table @ rotation.T.astype(np.float32)
    return rotation, as_arrays(grow_tree(components, training.targets, int(random.integers(2**31))))


def _train_discriminant_member(training: _Training, number: int) -> tuple[Array, Tree]:
    table, settings = training.table, training.settings
    random = np.random.default_rng([settings.random_state, number])
    drawn = [
        random.choice(x, min(len(x), _A_CLASS), replace=False) if len(x) > _A_CLASS_TO_ROTATE else x
        for x in training.class_rows
    ]
    chances = training.weights[list(training.kind_columns)]
    is_seen = random.random(len(chances)) < chances / chances.max()
    seen = list(compress(training.kind_columns.values(), is_seen))
    few = [rows[:_A_CLASS_TO_ROTATE] for rows in drawn]
    rotation = fisher_rotation(table, few, seen, settings.n_subsets, settings.n_components, random)
    rows, targets = training.counterexamples.added_to(table, training.targets, drawn, random)
    # Random thresholds, since a Fisher direction already lies across its classes' boundary.
    return rotation, grow_random_tree(rows, rotation, targets, random)


def _each(member: Callable[..., Any], training: _Training, numbers: range) -> list[Any]:
    return [member(training, number) for number in numbers]


def _scale_kinds(
    table: Array, kinds: Array, n_kinds: int, targets: Array, settings: EnsembleSettings
) -> tuple[Array, Array]:
    """Each column's scale, and each kind's weight. A kind is scaled as a whole, to its weight."""
    variances = np.einsum("ij,ij->j", table, table, dtype=np.float64) / len(table)
    spreads = np.sqrt(np.bincount(kinds, variances, n_kinds))
    scales = np.divide(1, spreads, out=np.zeros(n_kinds), where=spreads > 0)
    if isinstance(settings.weights, str):
        rows = _some_rows(len(table), np.random.default_rng(settings.random_state))
        views = [table[rows][:, kinds == kind] * scales[kind] for kind in range(n_kinds)]
        weights = weigh_kinds(views, targets[rows])
    else:
        weights = np.array(settings.weights, float)
    return (scales * weights / weights.max())[kinds], weights


def _scale_columns(
    table: Array,
    kinds: Array,
    n_kinds: int,
    targets: Array,
    settings: EnsembleSettings,
    regions: Array,
) -> tuple[Array, Array]:
    """The same for discriminant members, to which a weight is the chance of seeing a kind."""
    weights = (
        np.ones(n_kinds) if isinstance(settings.weights, str) else np.array(settings.weights, float)
    )
    if isinstance(settings.weights, str):
        random = np.random.default_rng(settings.random_state)
        columns = _places_of(kinds)
        weights[list(columns)] = kind_chances(table, columns.values(), targets, regions, random)
    return within_class_scales(table, targets), weights


@one_blas_thread
def train_ensemble(
    features: Array,
    kinds: Array,
    n_kinds: int,
    targets: Array,
    settings: EnsembleSettings,
    regions: Array | None = None,
    own_kinds: Sequence[int] = (),
) -> Ensemble:
    """`kinds` numbers the kind of each column. Rows of one region are not independent.

    `own_kinds` describe a pixel itself, and the others its surroundings.
    """
    settings.require_weights_for(n_kinds)
    centre = features.mean(axis=0, dtype=np.float64)
    table = np.subtract(features, centre, out=np.empty(features.shape, np.float32))
    table[:, np.ptp(features, axis=0) == 0] = 0
    regions = np.arange(len(table)) if regions is None else regions
    if settings.rotation == "discriminant":
        member, per_task = _train_discriminant_member, _QUICK_MEMBERS_A_TASK
        scales, weights = _scale_columns(table, kinds, n_kinds, targets, settings, regions)
    else:
        member, per_task, own_kinds = _train_member, 1, ()
        scales, weights = _scale_kinds(table, kinds, n_kinds, targets, settings)
    table *= scales

    sizes = np.unique(targets, return_counts=True)[1].clip(max=_A_CLASS)
    random = np.random.default_rng(settings.random_state)
    extra = Counterexamples.find(table, np.isin(kinds, own_kinds), targets, regions, sizes, random)
    training = shared(_Training(table, kinds, targets, settings, weights, extra))
    numbers = range(settings.n_estimators)
    groups = (numbers[first : first + per_task] for first in numbers[::per_task])
    trained = compute_all([delayed(_each)(member, training, x) for x in groups], "Training members")
    rotations, trees = zip(*chain(*trained), strict=True)
    return Ensemble(centre, [rotation * scales for rotation in rotations], list(trees), weights)

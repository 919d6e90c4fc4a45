"""Training a rotation ensemble. Each member is one Dask task with a seed of its own."""

from dataclasses import dataclass

import numpy as np
from dask.delayed import delayed
from sklearn.tree import DecisionTreeClassifier

from qfl_dask.blocks.progress import compute_all
from qfl_dask.blocks.sharing import shared
from qfl_dask.blocks.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.forest import LEAF, Forest, Tree
from qfl_dask.kernels.kind_weights import weigh_kinds
from qfl_dask.kernels.rotations import Rotation
from qfl_dask.pixels.settings import EnsembleSettings

MAX_ROTATION_SAMPLES = 500  # a member's rotations see this many rows; its tree sees them all


@dataclass(frozen=True)
class Ensemble:
    centre: Array  # (features,)
    rotations: list[Array]  # each (components, features), on centred features
    trees: list[Tree]
    weights: Array  # (kinds,)

    def forest(self) -> Forest:
        return Forest.of(self.centre, self.rotations, self.trees)


@dataclass(frozen=True)
class _Training:
    table: Array  # (samples, features) float32, centred and scaled
    kinds: Array  # (features,)
    targets: Array
    settings: EnsembleSettings


def grow_tree(table: Array, targets: Array, seed: int) -> DecisionTreeClassifier:
    """CART with the Gini index, grown until its leaves are pure."""
    return DecisionTreeClassifier(random_state=seed).fit(table, targets)


def as_arrays(fitted: DecisionTreeClassifier) -> Tree:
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


@one_blas_thread
def train_ensemble(
    features: Array, kinds: Array, n_kinds: int, targets: Array, settings: EnsembleSettings
) -> Ensemble:
    """`kinds` numbers the kind of each column. A kind is scaled as a whole, to its weight."""
    settings.require_weights_for(n_kinds)
    centre = features.mean(axis=0, dtype=np.float64)
    table = np.subtract(features, centre, out=np.empty(features.shape, np.float32))
    table[:, np.ptp(features, axis=0) == 0] = 0
    variances = np.einsum("ij,ij->j", table, table, dtype=np.float64) / len(table)
    spreads = np.sqrt(np.bincount(kinds, variances, n_kinds))
    scales = np.divide(1, spreads, out=np.zeros(n_kinds), where=spreads > 0)
    if isinstance(settings.weights, str):
        rows = _some_rows(len(table), np.random.default_rng(settings.random_state))
        views = [table[rows][:, kinds == kind] * scales[kind] for kind in range(n_kinds)]
        weights = weigh_kinds(views, targets[rows])
    else:
        weights = np.array(settings.weights, float)
    scales = (scales * weights / weights.max())[kinds]
    table *= scales

    training = shared(_Training(table, kinds, targets, settings))
    tasks = [delayed(_train_member)(training, number) for number in range(settings.n_estimators)]
    rotations, trees = zip(*compute_all(tasks, "Training members"), strict=True)
    return Ensemble(centre, [rotation * scales for rotation in rotations], list(trees), weights)

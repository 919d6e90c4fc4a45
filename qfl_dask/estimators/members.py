"""The members of a rotation ensemble. Each has its own seed, so they may train in any order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.discriminants import fisher_rotation
from qfl_dask.kernels.forest import LEAF, Tree
from qfl_dask.kernels.random_trees import grow_random_tree
from qfl_dask.kernels.rotations import Rotation

if TYPE_CHECKING:
    from sklearn.tree import DecisionTreeClassifier

MAX_ROTATION_SAMPLES = 500  # a graph member's rotations see this many rows; its tree sees them all
_ROWS_A_CLASS, _ROWS_A_CLASS_TO_ROTATE = 1000, 100  # that a discriminant member sees


class TreeMember(NamedTuple):
    rotation: Array  # (components, features)
    tree: Tree


def indices_by_value(numbers: Array) -> dict[int, Array]:
    return {number: np.flatnonzero(numbers == number) for number in np.unique(numbers).tolist()}


@dataclass(frozen=True)
class TreeRows:
    """What every tree of an ensemble learns from."""

    table: Array  # (rows, features) float32, centred and scaled
    groups: Array  # (features,)
    targets: Array  # (rows,) from 0
    weights: Array  # (groups,)

    @cached_property
    def class_rows(self) -> list[Array]:
        return list(indices_by_value(self.targets).values())

    @cached_property
    def group_columns(self) -> dict[int, Array]:
        return indices_by_value(self.groups)


def grow_tree(table: Array, targets: Array, seed: int) -> "DecisionTreeClassifier":
    """CART with the Gini index, grown until its leaves are pure."""
    from sklearn.tree import DecisionTreeClassifier  # late: most jobs do without it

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


def rotation_sample(n_rows: int, random: np.random.Generator) -> Array:
    return np.sort(random.choice(n_rows, min(n_rows, MAX_ROTATION_SAMPLES), replace=False))


def split_features(groups: Array, n_subsets: int, random: np.random.Generator) -> list[Array]:
    """Deal out the columns of each group at random. A subset has two columns or more if it can."""
    dealt = np.lexsort([random.permutation(len(groups)), groups])
    n_subsets = max(min(n_subsets, len(groups) // 2), 1)
    return [dealt[first::n_subsets] for first in range(n_subsets)]


def subset_member(
    method: Rotation, n_subsets: int, training: TreeRows, random: np.random.Generator
) -> TreeMember:
    """The paper's member: each random subset of features is reduced, and CART sees them all."""
    table = training.table
    samples = table[rotation_sample(len(table), random)].astype(np.float64)
    varies = np.ptp(samples, axis=0) > 0
    rows = [] if varies.any() else [np.zeros((1, table.shape[1]))]  # a tree needs some column
    for subset in split_features(training.groups, n_subsets, random):
        if not len(columns := subset[varies[subset]]):
            continue
        directions = method.directions(samples[:, columns], training.groups[columns])
        rows.append(np.zeros((directions.shape[1], table.shape[1])))
        rows[-1][:, columns] = directions.T
    rotation = np.concatenate(rows)
    # Unit variance, because the trees treat values within 1e-7 of each other as equal.
    rotation /= (samples @ rotation.T).std(axis=0).clip(1e-30)[:, None]
    components = table @ rotation.T.astype(np.float32)
    tree = grow_tree(components, training.targets, int(random.integers(2**31)))
    return TreeMember(rotation, as_arrays(tree))


def discriminant_member(
    n_directions: int, n_subsets: int, training: TreeRows, random: np.random.Generator
) -> TreeMember:
    """A tree with random thresholds, on Fisher directions in some of the groups of features."""
    table = training.table
    drawn = [
        random.choice(x, min(len(x), _ROWS_A_CLASS), replace=False)
        if len(x) > _ROWS_A_CLASS_TO_ROTATE
        else x
        for x in training.class_rows
    ]
    chances = training.weights[list(training.group_columns)]
    is_seen = random.random(len(chances)) < chances / chances.max()
    seen = list(compress(training.group_columns.values(), is_seen))
    few = [rows[:_ROWS_A_CLASS_TO_ROTATE] for rows in drawn]
    rotation = fisher_rotation(table, few, seen, n_subsets, n_directions, random)
    rows = np.concatenate(drawn)
    # Random thresholds, since a Fisher direction already lies across its classes' boundary.
    return TreeMember(
        rotation, grow_random_tree(table[rows], rotation, training.targets[rows], random)
    )


@one_blas_thread
def train_members(
    training: TreeRows, member: Callable[..., TreeMember], seed: int, numbers: range
) -> list[TreeMember]:
    return [member(training, np.random.default_rng([seed, number])) for number in numbers]

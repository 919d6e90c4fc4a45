import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from qfl_dask.kernels.forest import LEAF
from qfl_dask.kernels.random_trees import grow_random_tree


def plain_choices(tree, table):
    nodes, rows = np.zeros(len(table), int), np.arange(len(table))
    while (splits := tree.components[nodes] != LEAF).any():
        goes_right = table[rows, tree.components[nodes]] >= tree.thresholds[nodes]
        nodes = np.where(splits, tree.children[nodes, goes_right * 1], nodes)
    return tree.children[nodes, 0]


def grown(table, targets, seed=0):
    table, order = np.asarray(table, np.float32), np.argsort(targets, kind="stable")
    identity, random = np.eye(table.shape[1]), np.random.default_rng(seed)
    return grow_random_tree(table[order], identity, np.asarray(targets)[order], random)


@pytest.mark.parametrize("n_columns", [1, 32, 33])
def test_a_random_tree_fits_its_rows_even_one_float_apart(n_columns):
    random = np.random.default_rng(0)
    table = 1 + np.float32(2**-23) * random.permuted(np.indices((500, n_columns))[0], axis=0)
    targets = random.integers(0, 9, 500)
    np.testing.assert_array_equal(plain_choices(grown(table, targets), table), targets)


def test_rows_that_no_column_parts_get_their_commonest_class():
    tree = grown([[0], [0], [0], [0], [1]], [3, 5, 5, 7, 3])
    assert plain_choices(tree, np.array([[0], [1]])).tolist() == [5, 3]


def test_random_trees_are_as_large_and_as_right_as_scikit_learns():
    table = np.random.default_rng(0).normal(size=(4000, 40)).astype(np.float32)
    targets, ours, theirs = table[:, [3, 20, 39]].argmax(axis=1), [], []
    for seed in range(20):
        tree = grown(table[:1000], targets[:1000], seed)
        ours.append([len(tree.children), np.mean(plain_choices(tree, table) == targets)])
        tree = DecisionTreeClassifier(splitter="random", random_state=seed)
        tree.fit(table[:1000], targets[:1000])
        theirs.append([tree.tree_.node_count, tree.score(table, targets)])
    assert np.all(np.abs(np.mean(ours, 0) / np.mean(theirs, 0) - 1) < [0.1, 0.015])

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

from qfl_dask.kernels.forest import LEAF, Forest
from qfl_dask.kernels.morphology.levels import project_levels
from qfl_dask.kernels.predictor import Predictor, count_votes, member_choices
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


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 45))
def test_trees_vote_as_plain_ones_do_on_planes_of_any_shape(height, width, n_trees):
    random = np.random.default_rng([height, width])
    rotations = [random.integers(-2, 3, (7, 5)) * (random.random(5) < 0.7) for _ in range(n_trees)]
    table = random.integers(0, 20, (60, 5))
    trees = [grown(table @ x.T, random.integers(0, 4, 60)) for x in rotations]
    predictor = Predictor.of(Forest.of(np.zeros(5), rotations, trees))
    planes = random.integers(0, 20, (5, height, width)).astype(np.float32)
    flat = planes.reshape(5, -1)
    expected = np.array(
        [plain_choices(x, (y @ flat).T) for x, y in zip(trees, rotations, strict=True)]
    )
    np.testing.assert_array_equal(member_choices(predictor, flat), expected)
    votes = count_votes(predictor, 4, planes[:2], planes[2:].astype(np.uint16))
    np.testing.assert_array_equal(votes.reshape(4, -1), [sum(expected == x) for x in range(4)])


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


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (30, 21)])
def test_levels_are_the_components_clipped_with_zero_for_nodata(shape):
    random = np.random.default_rng(0)
    block, valid = random.integers(0, 4000, (9, *shape), np.int16), random.random(shape) < 0.8
    centre, axes = random.normal(2000, 9, 9), random.normal(0, 5, (7, 9))
    plain = np.tensordot(axes, block - centre[:, None, None], 1) + 32767.5
    found = project_levels(block, valid, centre, axes)
    np.testing.assert_allclose(found, plain.clip(1, 65534) * valid, atol=1.1)

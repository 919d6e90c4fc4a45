"""The simple methods that a pixel model is scored beside, on the same split."""

from collections.abc import Iterator

import numpy as np
from sklearn import config_context

from qfl_dask.estimators.members import grow_tree
from qfl_dask.kernels import Array
from qfl_dask.pixels.table import FeatureTable

_FOREST_TREES, _FOREST_ROWS = 50, 3000


def plain_forest(spectra: Array, targets: Array, unknown: Array, seed: int) -> Array:
    """What a random forest on the bands alone answers: the method that most analysts start from."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor  # slow to import

    rows = np.random.default_rng(seed).permutation(len(targets))[:_FOREST_ROWS]
    forest = RandomForestClassifier(_FOREST_TREES, random_state=seed)
    if targets.dtype.kind == "f":  # amounts, with Breiman's share of the bands at each split
        forest = RandomForestRegressor(_FOREST_TREES, max_features=1 / 3, random_state=seed)
    with config_context(assume_finite=True, skip_parameter_validation=True):  # for each tree
        return np.asarray(forest.fit(spectra[rows], targets[rows]).predict(unknown))


def tree_baselines(
    known: FeatureTable, targets: Array, unknown: FeatureTable, seed: int
) -> Iterator[tuple[str, Array]]:
    """The paper's baselines, each with its answers for the `unknown` pixels.

    They are one tree on each kind of feature, one on all together, and one on the first trees'
    answers.
    """
    stack, tables = known.stack, (known.features(), unknown.features())
    views = {type(x).__name__: stack.owners[stack.groups] == i for i, x in enumerate(stack.kinds)}
    views = {name: columns for name, columns in views.items() if columns.any()}
    views["concatenated"] = np.ones(len(stack.names), bool)
    trees = [(grow_tree(tables[0][:, x], targets, seed), x) for x in views.values()]
    on_known, on_unknown = (
        np.column_stack([tree.predict(rows[:, columns]) for tree, columns in trees])
        for rows in tables
    )
    yield from zip(views, on_unknown.T, strict=True)
    yield "parallel", grow_tree(on_known[:, :-1], targets, seed).predict(on_unknown[:, :-1])

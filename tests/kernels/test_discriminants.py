import numpy as np

from qfl_dask.kernels.discriminants import fisher_rotation
from qfl_dask.kernels.regions import regions_of


def test_a_direction_is_fishers_on_a_few_columns_of_one_kind():
    random = np.random.default_rng(0)
    table = (random.normal(size=(40_000, 14)) @ random.normal(size=(14, 14))).astype(np.float32)
    table[20_000:] += random.normal(0, 3, 14)
    by_class, kinds = np.split(np.arange(40_000), 2), [np.arange(11), np.arange(11, 14)]
    rotation = fisher_rotation(table, by_class, kinds, 4, 2, random)
    subsets = [np.flatnonzero(row) for row in rotation]
    assert [len(columns) for columns in subsets] == [6, 6, 5, 5, 3, 3]
    assert sorted(np.concatenate(subsets[::2])) == list(range(14))
    for row, columns in zip(rotation, subsets, strict=True):
        one, other = (table[rows][:, columns] for rows in by_class)
        within = (np.cov(one.T) + np.cov(other.T)) / 2
        steadied = 0.7 * within + 0.3 * within.diagonal().mean() * np.eye(len(columns))
        expected = np.linalg.solve(steadied, one.mean(axis=0) - other.mean(axis=0))
        np.testing.assert_allclose(np.abs(row[columns]), np.abs(expected), atol=0.02)


def test_regions_join_by_touch_or_by_shape_and_never_across_classes():
    positions = np.array([[0, 0], [1, 1], [1, 2], [5, 0], [9, 9], [0, 9], [1, 0]])
    regions = regions_of(
        positions, np.array([0, 0, 1, 0, 0, 0, 1]), np.array([0, 0, 0, 7, 7, 0, 0])
    )
    assert regions.tolist() == [0, 0, 1, 2, 2, 3, 4]

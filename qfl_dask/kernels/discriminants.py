"""Rotations that part classes, and how far each kind of feature carries to unseen regions."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import rank_in_class

_SUBSET = 8  # features
_SHRINKAGE = 0.3
_TESTED_A_CLASS, _TESTED = 100, 3000
_SLACK = 0.02  # errors this close are alike


def within_class_scales(table: Array, targets: Array) -> Array:
    """For each column, what gives it unit deviation within classes; zero if it is constant."""
    within = np.mean([table[targets == c].var(axis=0, dtype=float) for c in np.unique(targets)], 0)
    return np.asarray(
        (np.ptp(table, axis=0) > 0) / np.sqrt(within + 1e-3 * table.var(axis=0) + 1e-30)
    )


def fisher_rotation(
    by_class: Sequence[Array],
    kinds: Sequence[Array],
    n_subsets: int,
    n_directions: int,
    random: np.random.Generator,
) -> Array:
    """(components, features). Each row parts two classes, by a few columns of one of the kinds."""
    samples = [random.choice(rows, len(rows)).astype(float) for rows in by_class]
    means = np.array([rows.mean(axis=0) for rows in samples])
    residuals = np.vstack([(x - x.mean(axis=0)) / np.sqrt(len(x) * len(means)) for x in samples])
    rows = []
    for chosen in (random.permutation(columns)[: n_subsets * _SUBSET] for columns in kinds):
        for columns in np.array_split(chosen, -(-len(chosen) // _SUBSET)):
            within = residuals[:, columns].T @ residuals[:, columns]
            ridge = _SHRINKAGE * (within.diagonal().mean() + 1e-9) * np.eye(len(columns))
            one = random.integers(len(means), size=n_directions)
            other = (one + random.integers(1, max(len(means), 2), n_directions)) % len(means)
            gaps = (means[one] - means[other])[:, columns]
            rows.append(np.zeros((n_directions, means.shape[1])))
            rows[-1][:, columns] = np.linalg.solve((1 - _SHRINKAGE) * within + ridge, gaps.T).T
    return np.vstack(rows)


def regions_of(positions: Array, targets: Array, shapes: Array) -> Array:
    """Pixels are of one region if they touch and share a class, or share a shape other than 0."""
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    touching = KDTree(np.column_stack([positions, 2 * targets])).query_pairs(
        1, np.inf, output_type="ndarray"
    )
    links = [touching.T]
    _, firsts, places = np.unique(shapes, return_index=True, return_inverse=True)
    links.append([np.flatnonzero(shapes), firsts[places][shapes != 0]])
    pairs = np.hstack(links)
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (len(targets),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1])


def _error_on_other_regions(table: Array, targets: Array, regions: Array) -> float:
    """Of the nearest row in another region, averaged over classes."""
    table = table * within_class_scales(table, targets)
    distances = np.sum(table**2, axis=1) - 2 * table @ table.T
    distances[regions[:, None] == regions] = np.inf
    misses = targets[distances.argmin(axis=1)] != targets
    return float(np.mean([misses[targets == c].mean() for c in np.unique(targets)]))


def kind_chances(
    table: Array,
    kinds: Sequence[Array],
    targets: Array,
    regions: Array,
    random: np.random.Generator,
) -> Array:
    """How likely a member is to see each kind. Every member sees the first."""
    ranks = rank_in_class(targets, random)
    rows = np.argsort(ranks, kind="stable")[: min(np.sum(ranks < _TESTED_A_CLASS), _TESTED)]
    errors = np.array(
        [_error_on_other_regions(table[rows][:, x], targets[rows], regions[rows]) for x in kinds]
    )
    return np.append(1, (errors.min() + _SLACK) / (errors[1:] + _SLACK))

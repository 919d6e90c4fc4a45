"""Rotations that part classes, and how far each kind of feature carries to unseen regions."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from qfl_dask.kernels import Array
from qfl_dask.kernels.neighbours import squared_distances
from qfl_dask.kernels.strata import rank_in_class
from qfl_dask.kernels.tables import round_up

_SUBSET = 8  # features
_NO_COLUMN = -1  # fills up a subset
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
    table: Array,
    by_class: Sequence[Array],
    kinds: Sequence[Array],
    n_subsets: int,
    n_directions: int,
    random: np.random.Generator,
) -> Array:
    """(components, features). Each row parts two classes, by a few columns of one of the kinds.

    `by_class` is each class's rows, of which this takes a bootstrap sample.
    """
    parts = []
    for chosen in (random.permutation(columns)[: n_subsets * _SUBSET] for columns in kinds):
        padded = np.full(round_up(len(chosen), _SUBSET), _NO_COLUMN)
        padded[: len(chosen)] = chosen
        parts.append(padded.reshape(_SUBSET, -1).T)
    subsets = np.vstack(parts)
    is_column, sizes = subsets != _NO_COLUMN, np.array(list(map(len, by_class)))
    firsts, owners = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
    rows = np.concatenate(by_class)[firsts[owners] + random.integers(sizes[owners])]
    samples = table[rows].T[subsets] * is_column[..., None]  # (subsets, columns, rows)
    means = np.add.reduceat(samples, firsts, axis=2) / sizes.astype(samples.dtype)
    samples -= np.repeat(means, sizes, axis=2)
    samples /= np.sqrt(sizes[owners] * len(sizes), dtype=samples.dtype)
    within = (samples @ samples.swapaxes(1, 2)).astype(float)
    ridges = _SHRINKAGE * (np.einsum("sii->s", within) / is_column.sum(axis=1) + 1e-9)
    one = random.integers(len(sizes), size=(len(subsets), 1, n_directions))
    other = (one + random.integers(1, max(len(sizes), 2), one.shape)) % len(sizes)
    gaps = np.take_along_axis(means, one, 2) - np.take_along_axis(means, other, 2)
    steadied = (1 - _SHRINKAGE) * within + ridges[:, None, None] * np.eye(_SUBSET)
    rotation = np.zeros((len(subsets), table.shape[1] + 1, n_directions))
    rotation[np.arange(len(subsets))[:, None], subsets] = np.linalg.solve(steadied, gaps)
    return rotation[:, :_NO_COLUMN].swapaxes(1, 2).reshape(-1, table.shape[1])


def regions_of(positions: Array, targets: Array, shapes: Array) -> Array:
    """Pixels are of one region if they touch and share a class, or share a shape other than 0."""
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    touching = KDTree(np.column_stack([positions, 2 * targets])).query_pairs(
        1, np.inf, output_type="ndarray"
    )
    links = [touching.T]
    _, firsts, indices = np.unique(shapes, return_index=True, return_inverse=True)
    links.append([np.flatnonzero(shapes), firsts[indices][shapes != 0]])
    pairs = np.hstack(links)
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (len(targets),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1])


def _some_of_each_class(targets: Array, random: np.random.Generator) -> Array:
    """Random rows of each class, few enough to compare each with each."""
    ranks = rank_in_class(targets, random)
    return np.argsort(ranks, kind="stable")[: min(np.sum(ranks < _TESTED_A_CLASS), _TESTED)]


def distances_across_regions(points: Array, regions: Array) -> Array:
    """The squared distance between each two points, or infinity if they share a region."""
    distances = squared_distances(points)
    distances[regions[:, None] == regions] = np.inf
    return distances


def _error_on_other_regions(table: Array, targets: Array, regions: Array) -> float:
    """How often the nearest row in another region has another class, averaged over classes."""
    points = table * within_class_scales(table, targets).astype(np.float32)
    distances = distances_across_regions(points, regions)
    misses = targets[distances.argmin(axis=1)] != targets
    return float(np.mean([misses[targets == c].mean() for c in np.unique(targets)]))


def kind_chances(
    table: Array,
    kinds: Iterable[Array],
    targets: Array,
    regions: Array,
    random: np.random.Generator,
) -> Array:
    """How likely a member is to see each kind. Every member sees the first."""
    rows = _some_of_each_class(targets, random)
    errors = np.array(
        [_error_on_other_regions(table[rows][:, x], targets[rows], regions[rows]) for x in kinds]
    )
    return np.append(1, (errors.min() + _SLACK) / (errors[1:] + _SLACK))

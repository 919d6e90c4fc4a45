"""Rotations that part classes: Fisher's directions, in small subsets of the features."""

from collections.abc import Sequence

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.tables import round_up

_SUBSET = 8  # features
_NO_COLUMN = -1  # fills up a subset
_SHRINKAGE = 0.3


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

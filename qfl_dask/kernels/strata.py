"""Drawing rows: evenly, or within classes."""

import numpy as np

from qfl_dask.kernels import Array


def rank_by_order(targets: Array, order: Array) -> Array:
    """Number the members of each class from zero, in an order that goes class by class."""
    ranks = np.empty(len(targets), np.int64)
    ranks[order] = np.arange(len(targets)) - np.searchsorted(targets[order], targets[order])
    return ranks


def rank_in_class(targets: Array, random: np.random.Generator) -> Array:
    """Number the members of each class from zero, in random order."""
    return rank_by_order(targets, np.lexsort([random.permutation(len(targets)), targets]))


def balanced_sample(targets: Array, count: int, random: np.random.Generator) -> Array:
    """Ascending indices of up to `count` rows, taken from each class in turn."""
    return np.sort(np.argsort(rank_in_class(targets, random), kind="stable")[:count])


def stratified_folds(
    targets: Array, n_folds: int, random: np.random.Generator, sizes: Array | None = None
) -> list[Array]:
    """Masks of the held-out rows. The only member of a class is never held out.

    Rows that have `sizes` are dealt from the largest, so a class's largest are in different folds.
    """
    if sizes is None:
        folds = (rank_in_class(targets, random) + targets) % n_folds
    else:
        order = np.lexsort([random.permutation(len(targets)), -sizes, targets])
        rounds, turns = np.divmod(rank_by_order(targets, order), n_folds)
        deals = np.unique(rounds * (targets.max() + 1) + targets, return_inverse=True)[1]
        folds = random.random((deals.max() + 1, n_folds)).argsort(axis=1)[deals, turns]
    folds[np.bincount(targets)[targets] == 1] = -1
    return [folds == fold for fold in range(n_folds) if fold in folds]


def at_most(count: int, rows: Array) -> Array:
    """Up to so many of the rows, evenly spaced."""
    return rows[:: max(-(-len(rows) // count), 1)]


def rarest_tags(tags: Array) -> Array:
    """A stratum for each row of boolean (rows, tags): its rarest tag, or having none. From 0."""
    order = np.argsort(tags.sum(axis=0), kind="stable")
    rarest = np.where(tags.any(axis=1), tags[:, order].argmax(axis=1), len(order))
    return np.asarray(np.unique(rarest, return_inverse=True)[1])

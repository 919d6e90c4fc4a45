"""Sample weights as repeated rows, so that a weight means the same to every part of training."""

import numpy as np
import numpy.typing as npt

from qfl_dask.errors import InputError
from qfl_dask.kernels import Array

_GROWTH, _HARMLESS_ROWS = 4, 100_000  # a table may grow by this factor, or to this size


def checked_weights(sample_weight: npt.ArrayLike, n_rows: int) -> Array:
    weights = np.asarray(sample_weight, float)
    if weights.shape != (n_rows,):
        raise InputError(f"{n_rows:,} rows need as many `sample_weight`, not {weights.shape}.")
    if not np.all(np.isfinite(weights) & (weights >= 0)) or not weights.any():
        raise InputError("Each `sample_weight` must be finite and not negative, and not all zero.")
    return weights


def repeated_rows(sample_weight: npt.ArrayLike, n_rows: int) -> Array:
    """The index of each row as many times as its weight, if the weights are small whole numbers.

    Others are scaled until rounding changes them by under 5%, if the table may grow so far,
    and a row of any weight above zero is taken at least once.
    """
    weights = checked_weights(sample_weight, n_rows)
    most_rows = max(_GROWTH * n_rows, _HARMLESS_ROWS)
    if np.any(weights % 1) or weights.sum() > most_rows:
        weights = weights / weights[weights > 0].min()
        exact_enough = (
            k for k in range(1, 10) if np.allclose(np.rint(k * weights), k * weights, 0.05)
        )
        weights = weights * min(next(exact_enough, 10), most_rows / weights.sum())
    return np.repeat(np.arange(n_rows), np.rint(weights).clip(1).astype(int) * (weights > 0))


def canonical_order(table: Array, targets: Array) -> tuple[Array, Array]:
    """An order of the rows that does not depend on the given one; and in it, a number for each.

    Equal rows share their number.
    """
    direction = np.random.default_rng(0).random(table.shape[1])
    keys = np.einsum("ij,j->i", table, direction, dtype=float)
    order = np.lexsort([keys, targets])
    return order, np.unique(keys[order], return_inverse=True)[1]

"""Partly whitening wide rows from a sample that is too small to span them."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.embedding import Embedding

_POWER, _FLOOR = 0.5, 0.01  # of whitening; and the share of all variance that is added to an axis's


def _axes(rows: Array) -> tuple[Array, Array]:
    """The principal axes of rows about zero, and each one's share of their variance."""
    _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
    is_real = lengths > 1e-4 * lengths[0]
    # An axis's sign is arbitrary, and rounding must not flip it.
    axes *= np.where(np.sum(axes**3, axis=1, keepdims=True) < 0, -1, 1)
    return axes[is_real], lengths[is_real] ** 2 / max(np.sum(lengths**2), 1e-300)


def partial_whitening(rows: Array, views: Array, most: int) -> Embedding:
    """Up to `most` components, from (images, features) and another view of each of the first.

    Directions in which views differ are shrunk, and the leading principal axes are partly whitened.
    The last components are a random projection of all else, so what the sample lacks is not lost.
    """
    centre, width = rows.mean(axis=0, dtype=float), rows.shape[1]
    nuisance, shares = _axes(views - rows[: len(views)].astype(float))
    losses = 1 - (1 + shares * len(shares)) ** -0.5  # an axis of mean variance loses 29%

    def shrunk(table: Array) -> Array:
        return np.asarray(table - (table @ nuisance.T * losses) @ nuisance)

    count = min(most, width)
    leading, shares = (x[: count // 2] for x in _axes(shrunk(rows - centre)))
    random = np.random.default_rng(0).standard_normal((width, count - len(leading)))
    others = np.linalg.qr(random - leading.T @ (leading @ random))[0].T
    whitened = leading * (1 + shares[:, None] / _FLOOR) ** (-_POWER / 2)
    axes = np.vstack([whitened, others * np.sqrt((width - len(leading)) / len(others))])
    return Embedding(centre.astype(np.float32), shrunk(axes).astype(np.float32))

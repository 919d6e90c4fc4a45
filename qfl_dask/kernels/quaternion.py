"""Quaternion linear algebra on real arrays.

A vector of m quaternions is 4m reals: scalar, i, j and k parts of the first, then of the second.
A quaternion matrix is the real (4m, 4n) matrix that multiplies such vectors from the left, so its
conjugate transpose is the plain transpose.
"""

import numpy as np

from qfl_dask.kernels import Array

# _TIMES_UNIT[e] @ q is the product q·e, for e = 1, i, j, k.
_TIMES_UNIT = np.array(
    [
        [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
        [[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, -1, 0]],
        [[0, 0, -1, 0], [0, 0, 0, -1], [1, 0, 0, 0], [0, 1, 0, 0]],
        [[0, 0, 0, -1], [0, 0, 1, 0], [0, -1, 0, 0], [1, 0, 0, 0]],
    ],
    dtype=np.float64,
)


def embedding(n_pixels: int, n_bands: int) -> Array:
    """The matrix that reads a real patch as quaternions: R, G, B become ri + gj + bk.

    Other band counts fill quaternions four bands at a time, and leave the first parts empty.
    """
    n_parts = n_bands + -n_bands % 4
    return np.kron(np.eye(n_pixels), np.eye(n_parts)[:, n_parts - n_bands :])


def as_column(vector: Array) -> Array:
    """A quaternion vector q, (4m,), as a one-column quaternion matrix: q·1, q·i, q·j and q·k."""
    return np.asarray(vector.reshape(-1, 4) @ _TIMES_UNIT.T.reshape(4, 16)).reshape(-1, 4)


def covariance(real_moment: Array) -> Array:
    """The Hermitian mean of q·qᴴ, from the (4m, 4m) mean of the real outer products."""
    size = len(real_moment) // 4
    blocks = real_moment.reshape(size, 4, size, 4)
    turned = np.einsum("eab,mbnd,ecd->manc", _TIMES_UNIT, blocks, _TIMES_UNIT, optimize=True)
    return np.asarray(turned).reshape(real_moment.shape)


def eigenbasis(hermitian: Array) -> tuple[Array, Array]:
    """Eigenvalues (m,), largest first, and the unitary quaternion matrix of eigenvectors.

    The real form has each eigenvalue four times, and LAPACK returns any basis of such a space.
    One real vector from it, times 1, i, j and k, is the quaternion eigenvector. Its phase is
    fixed by making its largest entry real and positive.
    """
    values, vectors = np.linalg.eigh(hermitian)
    unused = vectors[:, ::-1].copy()
    columns = []
    for end in range(4, len(values) + 1, 4):
        # Where eigenvalues tie, some of the next four may lie in the span already taken.
        lengths = np.linalg.norm(unused[:, :end], axis=0)
        vector = unused[:, lengths.argmax()] / lengths.max()
        entries = vector.reshape(-1, 4)
        pivot = entries[np.linalg.norm(entries, axis=1).argmax()]
        column = as_column(as_column(vector) @ (pivot * [1, -1, -1, -1]) / np.linalg.norm(pivot))
        unused -= column @ (column.T @ unused)
        columns.append(column)
    return values[::-4], np.hstack(columns)

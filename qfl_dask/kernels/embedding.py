"""A linear map from long descriptors to short ones, in which nuisance counts for little."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from qfl_dask.kernels import Array
from qfl_dask.kernels.packed_matrix import PackedMatrix

_RIDGE = 5e-4  # times the descriptors' total variance
_VIEW_WEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class Embedding:
    """Principal axes of an archive's descriptors, after whitening by their nuisance."""

    centre: Array  # (features,) float32
    axes: Array  # (components, features) float32

    @cached_property
    def _packed(self) -> PackedMatrix:
        return PackedMatrix.of(self.axes)

    def __getstate__(self) -> dict[str, Array]:
        """What is sent to workers: not the table that was packed for this CPU."""
        return {"centre": self.centre, "axes": self.axes}

    def __call__(self, descriptors: Array) -> Array:
        """float32 (rows, components)."""
        return self._packed.times(descriptors - self.centre)


def learn_embedding(descriptors: Array, views: Array, n_components: int) -> Embedding:
    """Learn from float32 (images, features), and other `views` (kinds, first images, features).

    The differences between an image and its views are the nuisance. There are fewer of them than
    features, so their covariance is inverted through their dot products (Woodbury's identity).
    """
    centre, n_viewed = descriptors.mean(axis=0), views.shape[1]
    nuisance = (views - descriptors[:n_viewed]).reshape(-1, len(centre))
    rows = descriptors - centre
    # The second term keeps float32 able to factorise, even if all the images are the same.
    spread = n_viewed * np.vdot(rows, rows) / len(rows) + np.vdot(nuisance, nuisance) / 100
    if len(rows) < 2 * n_components:  # too few images to span the components
        rows = np.vstack([rows, _VIEW_WEIGHT * (views[-1] - centre)])
    products = nuisance @ nuisance.T
    products.flat[:: len(products) + 1] += _RIDGE * spread + 1e-12
    root = linalg.cholesky(products, lower=True, overwrite_a=True)
    explained = linalg.solve_triangular(root, nuisance @ rows.T, lower=True)
    values, vectors = linalg.eigh(rows @ rows.T - explained.T @ explained, driver="evd")
    count = np.clip(np.sum(values > 1e-5 * values[-1]), 1, n_components)
    values, vectors = values[::-1][:count].clip(1e-30), vectors[:, ::-1][:, :count]
    # An eigenvector's sign is arbitrary, and rounding must not flip it.
    of_rows = vectors * (np.sign(np.sum(vectors**3, axis=0)) / np.sqrt(values))
    of_nuisance = linalg.solve_triangular(root, explained @ of_rows, trans="T", lower=True)
    return Embedding(centre, np.asarray(of_rows.T @ rows - of_nuisance.T @ nuisance, np.float32))

"""From normalised patches to the space in which k-means works: (Q)PCA, whitening, z-score."""

from dataclasses import dataclass

import numpy as np

from qfl_dask.kernels import Array, quaternion
from qfl_dask.kernels.moments import Moments


@dataclass(frozen=True)
class PatchBasis:
    """Principal components of patches. Each has `parts` reals: four in QPCA, one in RGB PCA."""

    eigenvalues: Array  # (components,), largest first
    eigenvectors: Array  # (components × parts,) squared, orthogonal
    embedding: Array  # (components × parts, patch values)

    @property
    def parts(self) -> int:
        return len(self.eigenvectors) // len(self.eigenvalues)

    def whitening(self, epsilon: float) -> Array:
        """U·diag(1 / √(λ + ε))·Uᴴ, on real patches."""
        gains = np.repeat((self.eigenvalues.clip(0) + epsilon) ** -0.5, self.parts)
        return np.asarray((self.eigenvectors * gains) @ self.eigenvectors.T @ self.embedding)

    def reduction(self, n_components: int) -> Array:
        """The leading rows of Uᴴ, on real patches."""
        return np.asarray(self.eigenvectors[:, : n_components * self.parts].T @ self.embedding)


def quaternion_pca(moment: Array, n_bands: int) -> PatchBasis:
    """The quaternion principal components, from the second moment of real patches."""
    embedding = quaternion.embedding(len(moment) // n_bands, n_bands)
    values, vectors = quaternion.eigenbasis(quaternion.covariance(embedding @ moment @ embedding.T))
    return PatchBasis(values, vectors, embedding)


def real_pca(moment: Array) -> PatchBasis:
    """The ordinary principal components, from the second moment of patches."""
    return PatchBasis(*principal_components(moment), np.eye(len(moment)))


def principal_components(moment: Array) -> tuple[Array, Array]:
    """Eigenvalues, largest first, and eigenvectors as columns whose largest entry is positive."""
    values, vectors = np.linalg.eigh(moment)
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))])
    return values[::-1], (vectors * signs)[:, ::-1]


def noise_adjusted_components(covariance: Array, noise: Array) -> tuple[Array, Array]:
    """The minimum noise fraction: variances, largest first, and axes as rows with unit noise."""
    if not noise.trace() > 0:  # every pixel is like its neighbours, or has none
        noise = covariance
    # Each band's own scale sets its floor, so that a band in other units is not lost.
    floor = np.diag(1e-6 * noise.diagonal() + 1e-9 * covariance.diagonal() + 1e-30)
    whitening = np.linalg.inv(np.linalg.cholesky(noise + floor))
    variances, axes = principal_components(whitening @ covariance @ whitening.T)
    count = np.sum(variances > 1e-3 * min(variances[0], 1))
    return variances[:count], axes[:, :count].T @ whitening


@dataclass(frozen=True)
class Projection:
    """y = matrix·x − offset, for a normalised patch x."""

    matrix: Array  # (dimensions, patch values)
    offset: Array  # (dimensions,)

    def __call__(self, patches: Array) -> Array:
        """Project (patches, values), in their own precision."""
        projected: Array = patches @ self.matrix.T.astype(patches.dtype)
        projected -= self.offset.astype(patches.dtype)
        return projected

    def filter_bank(self, words: Array) -> tuple[Array, Array]:
        """Filters w and biases b such that the word nearest to y has the largest w·x + b."""
        filters = words @ self.matrix
        filters -= filters.mean(axis=1, keepdims=True)  # x sums to zero, so this changes no score
        return filters, -words @ self.offset - 0.5 * np.sum(words**2, axis=1)


def z_scored(matrix: Array, patches: Moments, parts: int) -> Projection:
    """Follow `matrix` with a z-score that gives one scale to each run of `parts` reals."""
    variances = np.einsum("ij,ij->i", matrix @ patches.covariance, matrix)
    variances = np.repeat(variances.reshape(-1, parts).sum(axis=1), parts)
    varies = variances > 1e-10 * max(variances.max(), 1e-10)  # the rest is rounding noise
    scaled = matrix * (varies / np.sqrt(np.where(varies, variances, 1)))[:, None]
    return Projection(scaled, scaled @ patches.mean)

"""Learning the reduction of the bands, and the words, from crops of images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant import symmetry
from qfl_dask.kernels.equivariant.encoder import BandReduction
from qfl_dask.kernels.equivariant.words import FLOOR, Lattice, Words
from qfl_dask.kernels.moments import Moments
from qfl_dask.kernels.patch_basis import principal_components, quaternion_pca, real_pca
from qfl_dask.kernels.value_range import LARGEST_VALUE, ValueRange

N_TEXTURES = 16

_N_CHANNELS = 4  # one quaternion
_SAMPLE_ROWS = 32_768
_PASSES, _ROWS_AT_A_TIME = 10, 1024
_EPSILON = 1.0


class Sizes(NamedTuple):
    """The lattice of the maps, and the radii of the rings on them."""

    lattice: Lattice
    radii: list[int]

    @classmethod
    def for_side(cls, side: int) -> "Sizes":
        """A small image needs all its positions, and has no room for wide rings."""
        if side > 128:
            return cls(Lattice(3 if side > 192 else 2, 2), [2, 5])
        radii = [2, 5] if side >= 28 else [1, 3] if side >= 18 else [1]
        return cls(Lattice(1, 2 if side > 48 else 1), radii)

    @property
    def least_size(self) -> int:
        """The side of the smallest image that holds a ring."""
        return self.lattice.reach(2 * self.radii[-1])


def sample_pixels(crops: Sequence[Array], random: np.random.Generator) -> Array:
    """Shuffled (pixels, bands), without nodata."""
    quota = -(-_SAMPLE_ROWS // len(crops))
    rows = np.vstack([x[tuple(random.integers(x.shape[:2], size=(quota, 2)).T)] for x in crops])
    rows = rows[(np.abs(rows.astype(float)) < LARGEST_VALUE).all(axis=1)]
    return np.asarray(rows[random.permutation(len(rows))])


def learn_reduction(pixels: Array, dtype: str) -> BandReduction:
    """The bands' leading axes, scaled so that the first component has a variance of 1."""
    values = ValueRange.of(pixels, dtype)
    moments = Moments.of(pixels.astype(float).clip(values.low, values.high))  # no hot pixels
    variances, axes = principal_components(moments.covariance)
    if not variances[0] > 0:
        raise InputError("The images are the same at every pixel.")
    return BandReduction(values, moments.mean, axes[:, :_N_CHANNELS].T / np.sqrt(variances[0]))


def sample_patches(images: Sequence[Array], random: np.random.Generator) -> Array:
    """(patches, points, channels) without nodata, equally many from each image's planes."""

    def draw(planes: Array) -> Array:
        n_rows, n_columns = np.subtract(planes.shape[1:], symmetry.PATCH_SIDE - 1)
        count = min(-(-_SAMPLE_ROWS // len(images)), n_rows * n_columns)
        y, x = np.divmod(random.choice(n_rows * n_columns, count, replace=False), n_columns)
        pixels = np.add.outer(y * planes.shape[2] + x, symmetry.DISC @ [planes.shape[2], 1])
        return np.asarray(planes.reshape(len(planes), -1).take(pixels, axis=1))

    patches = np.hstack([draw(planes) for planes in images])
    has_data = np.isfinite(patches[0]).all(axis=1)
    if not has_data.any():
        raise InputError("The images have no patch that is free of nodata.")
    return np.moveaxis(patches[:, has_data], 0, 2)


def _in_all_poses(words: Array, group: Array) -> Array:
    """(poses × words, values)."""
    return np.asarray((words @ group.mT).reshape(-1, words.shape[1]))


def _nearest(rows: Array, words: Array) -> Array:
    """The index of each row's nearest word. A few rows go at a time, to stay in the cache."""
    biases, nearest = -0.5 * np.sum(words**2, axis=1), []
    for first in range(0, len(rows), _ROWS_AT_A_TIME):
        scores = rows[first : first + _ROWS_AT_A_TIME] @ words.T
        scores += biases
        nearest.append(scores.argmax(axis=1))
    return np.concatenate(nearest)


def posed_kmeans(rows: Array, count: int, group: Array, random: np.random.Generator) -> Array:
    """(poses × words, values). Rows go to the nearest pose, and turn back to be averaged."""
    from scipy import sparse

    words, group = random.choice(rows, count), group.astype(np.float32)
    ones, bounds = np.ones(len(rows), np.float32), np.arange(len(rows) + 1)
    for _ in range(_PASSES):
        nearest = _nearest(rows, _in_all_poses(words, group))
        members = sparse.csc_array((ones, nearest, bounds), (len(group) * count, len(rows)))
        sums = ((members @ rows).reshape(len(group), count, -1) @ group).sum(axis=0)
        sizes = np.bincount(nearest % count, minlength=count)[:, None]
        spare = random.choice(rows, count)  # for a word that no row chose
        words = np.where(sizes, sums / sizes.clip(1), spare).astype(np.float32)
    return _in_all_poses(words, group)


def _patch_whitening(moment: Array, n_channels: int, is_quaternion: bool) -> Array:
    """The symmetric float32 matrix that whitens patches of this second moment."""
    if is_quaternion:
        whitening = quaternion_pca(moment, n_channels).whitening(_EPSILON)
    else:  # a quaternion's eigenvalue is a sum over its parts
        whitening = real_pca(moment).whitening(_EPSILON / n_channels)
    values, vectors = np.linalg.eigh(whitening.T @ whitening)
    return np.asarray(vectors * np.sqrt(values) @ vectors.T, np.float32)


def _texture_filters(
    textures: Array, n_channels: int, count: int, is_quaternion: bool, random: np.random.Generator
) -> Array:
    """Filters in all poses for normalised patches, whose responses have a mean square of 1."""
    group = symmetry.patch_group(n_channels)
    moment = symmetry.averaged(textures.T @ textures / len(textures), group)
    whitening = _patch_whitening(moment, n_channels, is_quaternion)
    words = posed_kmeans(textures @ whitening, count, group, random)
    filters = words / np.linalg.norm(words, axis=1, keepdims=True).clip(1e-9) @ whitening
    scale = np.sqrt(np.mean((filters @ moment) * filters) * len(moment)).clip(1e-9)
    return np.asarray(filters / scale, np.float32)


def learn_words(
    patches: Array,
    n_textures: int,
    n_colours: int,
    is_quaternion: bool,
    random: np.random.Generator,
) -> Words:
    """Cluster the texture and the mean colour of (patches, points, channels)."""
    n_patches, n_points, n_channels = patches.shape
    means = np.ascontiguousarray(patches.mean(axis=1))
    textures = (patches - means[:, None]).reshape(n_patches, -1)
    textures /= np.sqrt(np.vecdot(textures, textures) / n_points + FLOOR)[:, None]
    filters = _texture_filters(textures, n_channels, n_textures, is_quaternion, random)
    gains = (means.var(axis=0) + 1e-4) ** -0.5
    colours = posed_kmeans(means * gains, n_colours, np.eye(n_channels)[None], random)
    return Words(filters, colours * gains, -0.5 * np.sum(colours**2, axis=1))

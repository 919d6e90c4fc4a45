"""Learning the encoder from crops of unlabelled images."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant import symmetry
from qfl_dask.kernels.equivariant.encoder import (
    MomentEncoder,
    components,
    map_strips,
    ring_strips,
    without_nodata,
)
from qfl_dask.kernels.equivariant.harmonics import PARTS, Harmonics, add_windows, padded_planes
from qfl_dask.kernels.equivariant.words import Lattice, Words, split_patches
from qfl_dask.kernels.moments import Moments
from qfl_dask.kernels.patch_basis import principal_components, quaternion_pca, real_pca
from qfl_dask.kernels.value_range import LARGEST_VALUE, ValueRange

_N_CHANNELS = 4  # one quaternion
_SAMPLE_ROWS = 40_000
_PASSES = 10
_EPSILON = 1.0


class Sizes(NamedTuple):
    lattice: Lattice
    radii: list[int]
    n_textures: int
    n_map_axes: int
    n_ring_axes: int

    @classmethod
    def for_side(cls, side: int) -> "Sizes":
        """A small image has too few positions for large moments, or for wide rings."""
        if side > 128:
            return cls(Lattice(2, 2), [2, 5], 24, 40, 500)
        radii = [2, 5] if side >= 28 else [1, 3] if side >= 18 else [1]
        return cls(Lattice(1, 2 if side > 48 else 1), radii, 16, 40, 300)


def sample_pixels(crops: Sequence[Array], random: np.random.Generator) -> Array:
    """Shuffled (pixels, bands), without nodata."""
    quota = -(-_SAMPLE_ROWS // len(crops))
    rows = np.vstack([x[tuple(random.integers(x.shape[:2], size=(quota, 2)).T)] for x in crops])
    return random.permutation(rows[(np.abs(rows.astype(float)) < LARGEST_VALUE).all(axis=1)])


def _band_axes(pixels: Array, values: ValueRange) -> tuple[Array, Array]:
    """All on one scale, which gives the first component a variance of 1."""
    moments = Moments.of(pixels.astype(float).clip(values.low, values.high))  # no hot pixels
    variances, axes = principal_components(moments.covariance)
    if not variances[0] > 0:
        raise InputError("The images are the same at every pixel.")
    return moments.mean, axes[:, :_N_CHANNELS].T / np.sqrt(variances[0])


def posed_kmeans(rows: Array, count: int, group: Array, random: np.random.Generator) -> Array:
    """(poses × words, values). Rows go to the nearest pose, and turn back to be averaged."""
    words, group = random.choice(rows, count), group.astype(np.float32)
    for _ in range(_PASSES):
        posed = (words @ group.mT).reshape(-1, rows.shape[1])
        nearest = (rows @ posed.T - 0.5 * np.sum(posed**2, axis=1)).argmax(axis=1)
        sums = np.column_stack([np.bincount(nearest, column, len(posed)) for column in rows.T])
        counts = np.bincount(nearest % count, minlength=count)[:, None]
        means = (sums.reshape(len(group), count, -1) @ group).sum(axis=0) / counts.clip(1)
        words = np.where(counts, means, random.choice(rows, count)).astype(np.float32)
    return np.asarray((words @ group.mT).reshape(-1, rows.shape[1]))


def _texture_filters(
    patches: Array, count: int, is_quaternion: bool, random: np.random.Generator
) -> Array:
    n_channels = patches.shape[1] // len(symmetry.DISC)
    group = symmetry.patch_group(n_channels)
    moment = symmetry.averaged(Moments.of(patches).second_moment, group)
    if is_quaternion:
        whitening = quaternion_pca(moment, n_channels).whitening(_EPSILON)
    else:  # a quaternion's eigenvalue is a sum over its parts
        whitening = real_pca(moment).whitening(_EPSILON / n_channels)
    values, vectors = np.linalg.eigh(whitening.T @ whitening)
    square = (vectors * np.sqrt(values) @ vectors.T).astype(np.float32)  # the same distances
    words = posed_kmeans(patches @ square, count, group, random)
    filters = words / np.linalg.norm(words, axis=1, keepdims=True).clip(1e-9) @ square
    return np.asarray(
        filters / np.sqrt(np.mean((filters @ moment) * filters) * len(moment)).clip(1e-9), "f4"
    )


def _learn_words(
    images: list[Array],
    n_textures: int,
    n_colours: int,
    is_quaternion: bool,
    random: np.random.Generator,
) -> Words:
    def draw(planes: Array) -> Array:
        room = np.subtract(planes.shape[1:], symmetry.PATCH_SIDE - 1)
        corners = random.integers(room, size=(-(-_SAMPLE_ROWS // len(images)), 2))
        return np.vstack(split_patches(planes, corners @ [planes.shape[2], 1])).T

    rows = np.vstack([draw(planes) for planes in images])
    if not len(rows := rows[np.isfinite(rows).all(axis=1)]):
        raise InputError("The images have no patch that is free of nodata.")
    patches, means = np.split(rows, [-len(images[0])], axis=1)
    gains = (means.var(axis=0) + 1e-4) ** -0.5
    colours = posed_kmeans(means * gains, n_colours, np.eye(len(gains))[None], random)
    filters = _texture_filters(patches, n_textures, is_quaternion, random)
    return Words(filters, colours * gains, -0.5 * np.sum(colours**2, axis=1))


def _mean_blocks(harmonics: Harmonics, strips: Iterable[Array]) -> tuple[Array, list[Array]]:
    """The mean of the harmonics that no move changes, and each block's covariance."""
    sums, first = np.zeros((1, 1, harmonics.n_sums)), next(harmonics.rows())
    total, count = np.zeros(first.stop), 0
    for values in strips:
        count += int(np.sum(~np.isnan(values).any(axis=0)))
        whole = np.array([[0, values[0].size]])
        add_windows(harmonics, without_nodata(values), whole, whole, 1, sums)
        total += values[first].sum(axis=(1, 2))
    if not count:
        raise InputError("The images have no part that is large enough and free of nodata.")
    blocks = [x / (count * n) for x, n in zip(harmonics.blocks(sums[0, 0]), PARTS, strict=True)]
    blocks[0] -= np.outer(total, total) / count**2
    return total / count, blocks


def _leading_axes(blocks: list[Array], count: int) -> list[Array]:
    """For each block, its share of the leading components, half whitened."""
    spectra = [principal_components(x) if len(x) else (np.empty(0), x) for x in blocks]
    values = np.sort(np.hstack([np.repeat(x, n) for (x, _), n in zip(spectra, PARTS, strict=True)]))
    least = max(values[-min(count, len(values))], 1e-6 * values[-1], 1e-30)
    return [(axes[:, x >= least] * x[x >= least] ** -0.25).T.astype("f4") for x, axes in spectra]


def learn_encoder(
    crops: Sequence[Array],
    pixels: Array,
    values: ValueRange,
    sizes: Sizes,
    n_colours: int,
    n_levels: int,
    is_quaternion: bool,
    random: np.random.Generator,
) -> MomentEncoder:
    band_centre, band_axes = _band_axes(pixels, values)
    images = [components(crop, band_centre, band_axes, values) for crop in crops]
    words = _learn_words(images, sizes.n_textures, n_colours, is_quaternion, random)
    group = symmetry.word_group(sizes.n_textures, n_colours)
    of_maps = Harmonics.of(group)

    def maps(planes: Array) -> Array:
        return np.hstack([x for _, x in map_strips(planes, words, sizes.lattice, of_maps)])

    mean, blocks = _mean_blocks(of_maps, map(maps, images))
    kept = _leading_axes(blocks, sizes.n_map_axes)
    axes = np.vstack(
        [
            np.kron(block, np.eye(parts)) @ np.eye(len(group[0]))[rows]
            for block, parts, rows in zip(kept, PARTS, of_maps.rows(), strict=True)
        ]
    )
    map_axes, map_centre = axes.astype("f4"), (axes[:, : len(mean)] @ mean).astype("f4")
    unit = axes / np.linalg.norm(axes, axis=1, keepdims=True) @ of_maps.matrix
    of_rings = Harmonics.of(symmetry.ring_group(sizes.radii, unit @ group @ unit.T))

    def rings(planes: Array) -> Iterable[Array]:
        part = np.tensordot(map_axes, maps(planes), 1)
        reduced = np.subtract(part, map_centre[:, None, None], out=padded_planes(*part.shape))
        return (strip for _, strip in ring_strips(reduced, sizes.radii, of_rings))

    _, blocks = _mean_blocks(of_rings, (x for planes in images for x in rings(planes)))
    ring_axes = _leading_axes(blocks, sizes.n_ring_axes)
    layers = words, of_maps, map_centre, map_axes, sizes.radii, of_rings, ring_axes
    return MomentEncoder(values, band_centre, band_axes, sizes.lattice, *layers, n_levels)

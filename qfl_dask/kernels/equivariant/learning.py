"""The steps of learning an encoder. Those that read images give sums, which add over blocks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant import symmetry
from qfl_dask.kernels.equivariant.encoder import map_strips, ring_strips, without_nodata
from qfl_dask.kernels.equivariant.harmonics import PARTS, Harmonics, add_windows, padded_planes
from qfl_dask.kernels.equivariant.words import Lattice, Words, split_patches
from qfl_dask.kernels.moments import Moments
from qfl_dask.kernels.patch_basis import principal_components, quaternion_pca, real_pca
from qfl_dask.kernels.value_range import LARGEST_VALUE, ValueRange

N_RING_CHANNELS, N_MAP_AXES, N_RING_AXES = 40, 200, 300

_N_CHANNELS = 4  # one quaternion
_SAMPLE_ROWS = 40_000
_PASSES = 10
_EPSILON = 1.0
_COLOUR_WEIGHT = 0.43  # of the maps of colour words, beside those of texture


class Sizes(NamedTuple):
    lattice: Lattice
    radii: list[int]
    n_textures: int = 16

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
    return random.permutation(rows[(np.abs(rows.astype(float)) < LARGEST_VALUE).all(axis=1)])


def band_axes(pixels: Array, values: ValueRange) -> tuple[Array, Array]:
    """The bands' mean and leading axes, scaled so that the first component has a variance of 1."""
    moments = Moments.of(pixels.astype(float).clip(values.low, values.high))  # no hot pixels
    variances, axes = principal_components(moments.covariance)
    if not variances[0] > 0:
        raise InputError("The images are the same at every pixel.")
    return moments.mean, axes[:, :_N_CHANNELS].T / np.sqrt(variances[0])


def sample_patches(images: Sequence[Array], random: np.random.Generator) -> Array:
    """Shuffled rows without nodata: a patch's normalised texture, and then its mean colour."""

    def draw(planes: Array) -> Array:
        room = np.subtract(planes.shape[1:], symmetry.PATCH_SIDE - 1)
        corners = random.integers(room, size=(-(-_SAMPLE_ROWS // len(images)), 2))
        return np.vstack(split_patches(planes, corners @ [planes.shape[2], 1])).T

    rows = np.vstack([draw(planes) for planes in images])
    if not len(rows := rows[np.isfinite(rows).all(axis=1)]):
        raise InputError("The images have no patch that is free of nodata.")
    return np.asarray(rows[np.resize(random.permutation(len(rows)), _SAMPLE_ROWS)])


def in_all_poses(words: Array, group: Array) -> Array:
    """(poses × words, values)."""
    return np.asarray((words @ group.mT).reshape(-1, words.shape[1]))


def in_one_pose(rows: Array, group: Array) -> Array:
    """Each row turned to best match one fixed pattern, so that its poses fall together."""
    pattern = np.linspace(-1, 1, rows.shape[1], dtype=rows.dtype) ** 3
    poses, turned = (rows @ (group @ pattern).T).argmax(axis=1), np.empty_like(rows)
    for pose, move in enumerate(group):
        turned[poses == pose] = rows[poses == pose] @ move
    return turned


def posed_totals(rows: Array, words: Array, group: Array) -> Array:
    """(words, values + 1): the sum of the rows nearest each word, turned back, and their count."""
    posed, count = in_all_poses(words, group), len(words)
    nearest = (rows @ posed.T - 0.5 * np.sum(posed**2, axis=1)).argmax(axis=1)
    sums = np.column_stack([np.bincount(nearest, column, len(posed)) for column in rows.T])
    turned_back = (sums.reshape(len(group), count, -1) @ group).sum(axis=0)
    return np.column_stack([turned_back, np.bincount(nearest % count, minlength=count)])


def moved_words(totals: Array, spare: Array) -> Array:
    """The means of `posed_totals`. A word that no row chose becomes its `spare`."""
    counts = totals[:, -1:]
    return np.where(counts, totals[:, :-1] / counts.clip(1), spare).astype(np.float32)


def posed_kmeans(rows: Array, count: int, group: Array, random: np.random.Generator) -> Array:
    """(poses × words, values). Rows go to the nearest pose, and turn back to be averaged."""
    words, group = random.choice(rows, count), group.astype(np.float32)
    for _ in range(_PASSES):
        words = moved_words(posed_totals(rows, words, group), random.choice(rows, count))
    return in_all_poses(words, group)


def patch_whitening(moment: Array, n_channels: int, is_quaternion: bool) -> Array:
    """The symmetric float32 matrix that whitens patches of this second moment."""
    if is_quaternion:
        whitening = quaternion_pca(moment, n_channels).whitening(_EPSILON)
    else:  # a quaternion's eigenvalue is a sum over its parts
        whitening = real_pca(moment).whitening(_EPSILON / n_channels)
    values, vectors = np.linalg.eigh(whitening.T @ whitening)
    return np.asarray(vectors * np.sqrt(values) @ vectors.T, np.float32)


def texture_filters(words: Array, whitening: Array, moment: Array) -> Array:
    """Whitened words as filters for plain patches, whose responses have a mean square of 1."""
    filters = words / np.linalg.norm(words, axis=1, keepdims=True).clip(1e-9) @ whitening
    scale = np.sqrt(np.mean((filters @ moment) * filters) * len(moment)).clip(1e-9)
    return np.asarray(filters / scale, np.float32)


@dataclass(frozen=True)
class LayerSums:
    """Sums over the positions of the maps or of the rings."""

    count: int
    invariants: Array  # of the harmonics that no move changes; the others have a mean of zero
    moments: Array  # (n_sums,)

    @classmethod
    def of(cls, harmonics: Harmonics, strips: Iterable[Array]) -> "LayerSums":
        sums, first = np.zeros((1, 1, harmonics.n_sums)), next(harmonics.rows())
        total, count = np.zeros(first.stop), 0
        for values in strips:
            count += int(np.sum(~np.isnan(values).any(axis=0)))
            whole = np.array([[0, values[0].size]])
            add_windows(harmonics, without_nodata(values), whole, whole, 1, sums)
            total += values[first].sum(axis=(1, 2))
        return cls(count, total, sums[0, 0])

    def __add__(self, other: "LayerSums") -> "LayerSums":
        count, invariants = self.count + other.count, self.invariants + other.invariants
        return LayerSums(count, invariants, self.moments + other.moments)

    def mean_blocks(self, harmonics: Harmonics) -> list[Array]:
        """Each block of the mean second moment."""
        if not self.count:
            raise InputError("The images have no part that is large enough and free of nodata.")
        blocks = harmonics.blocks(self.moments / self.count)
        return [block / parts for block, parts in zip(blocks, PARTS, strict=True)]


def leading_axes(
    blocks: list[Array], count: int, power: float, gains: Array | None = None
) -> list[Array]:
    """For each block, its share of the leading components, over this `power` of their variance.

    `gains` scale the columns of the first block beforehand.
    """
    gains = np.ones(len(blocks[0])) if gains is None else gains
    blocks = [blocks[0] * np.outer(gains, gains), *blocks[1:]]
    spectra = [principal_components(x) if len(x) else (np.empty(0), x) for x in blocks]
    values = np.sort(np.hstack([np.repeat(x, n) for (x, _), n in zip(spectra, PARTS, strict=True)]))
    least = max(values[-min(count, len(values))], 1e-6 * values[-1], 1e-30)
    first, *others = [(axes[:, x >= least] * x[x >= least] ** -power).T for x, axes in spectra]
    return [np.ascontiguousarray(axes, np.float32) for axes in (first * gains, *others)]


class MapLayer(NamedTuple):
    """All that turns planes into maps."""

    words: Words
    lattice: Lattice
    harmonics: Harmonics

    def maps(self, planes: Array) -> Array:
        return np.hstack([strip for _, strip in map_strips(planes, *self)])

    def sums(self, images: Sequence[Array]) -> LayerSums:
        return LayerSums.of(self.harmonics, map(self.maps, images))

    def _gains(self) -> Array:
        """For each harmonic that no move changes, how much it counts."""
        is_colour = self.harmonics.terms[: self.harmonics.widths[0], 0] >= len(self.words.filters)
        return np.where(is_colour, _COLOUR_WEIGHT, 1)

    def moment_axes(self, sums: LayerSums) -> list[Array]:
        """The axes that the maps' moment is kept along."""
        return leading_axes(sums.mean_blocks(self.harmonics), N_MAP_AXES, 0.4, self._gains())

    def ring_layer(self, sums: LayerSums, radii: list[int]) -> "RingLayer":
        """Rings on the leading components of the maps."""
        blocks, mean = sums.mean_blocks(self.harmonics), sums.invariants / sums.count
        blocks[0] -= np.outer(mean, mean)
        kept = leading_axes(blocks, N_RING_CHANNELS, 0.25, self._gains())
        identity = np.eye(len(self.harmonics.terms))
        each = zip(kept, PARTS, self.harmonics.rows(), strict=True)
        axes = np.vstack([np.kron(x, np.eye(parts)) @ identity[rows] for x, parts, rows in each])
        # A move acts on a channel as on any harmonic of its block, and leaves the first block be.
        n_textures = len(self.words.filters) // symmetry.N_POSES
        group = symmetry.word_group(n_textures, len(self.words.colours))
        in_words = axes @ self.harmonics.matrix
        of_channels = in_words @ group @ np.linalg.pinv(in_words)
        harmonics = Harmonics.of(symmetry.ring_group(radii, of_channels))
        centre = axes[:, : len(mean)] @ mean
        return RingLayer(self, centre.astype("f4"), axes.astype("f4"), radii, harmonics)


class RingLayer(NamedTuple):
    """All that turns planes into rings."""

    map_layer: MapLayer
    centre: Array
    axes: Array
    radii: list[int]
    harmonics: Harmonics

    def _rings(self, planes: Array) -> Iterable[Array]:
        part = np.tensordot(self.axes, self.map_layer.maps(planes), 1)
        reduced = np.subtract(part, self.centre[:, None, None], out=padded_planes(*part.shape))
        return (strip for _, strip in ring_strips(reduced, self.radii, self.harmonics))

    def sums(self, images: Sequence[Array]) -> LayerSums:
        return LayerSums.of(self.harmonics, (x for planes in images for x in self._rings(planes)))

    def moment_axes(self, sums: LayerSums) -> list[Array]:
        """The axes that the rings' moment is kept along."""
        return leading_axes(sums.mean_blocks(self.harmonics), N_RING_AXES, 0.4)

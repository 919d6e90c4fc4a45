"""Pixels to a descriptor: word maps and rings on them, at several scales, pooled by moments."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.harmonics import Harmonics, add_windows, mix, padded_planes
from qfl_dask.kernels.equivariant.pooling import fourth_roots, logarithms
from qfl_dask.kernels.equivariant.symmetry import ring_points
from qfl_dask.kernels.equivariant.words import Lattice, Words
from qfl_dask.kernels.value_range import LARGEST_VALUE, ValueRange

_POSITIONS_AT_A_TIME, _FEWEST_ROWS = 4096, 16
_VALUES_AT_A_TIME = 1 << 20
MOST_GAPS = 0.25
_MAP_WEIGHT = 0.7  # beside the rings
_ONE_POINT = np.zeros((1, 2), np.int64)


def components(pixels: Array, centre: Array, axes: Array, values: ValueRange) -> Array:
    """(y, x, band) as the planes of its leading principal components. Hot pixels are clipped."""
    planes = np.empty((len(axes), *pixels.shape[:2]), np.float32)
    for top in range(0, len(pixels), step := max(_VALUES_AT_A_TIME // pixels[0].size, 1)):
        part = np.moveaxis(pixels[top : top + step], 2, 0)
        if part.dtype.kind == "f":
            part = np.where(np.abs(part) < np.float32(LARGEST_VALUE), part, np.nan)
        centred = part.astype(np.result_type(part, np.float32), order="C")
        np.clip(centred, 2 * values.low - values.high, 2 * values.high - values.low, out=centred)
        centred -= centre[:, None, None].astype(centred.dtype)
        planes[:, top : top + step] = np.tensordot(axes.astype(centred.dtype), centred, 1)
    return planes


def halved(planes: Array) -> Array:
    rows = planes[:, :-1:2] + planes[:, 1::2]
    return np.asarray((rows[:, :, :-1:2] + rows[:, :, 1::2]) * np.float32(0.25))


def _strips(height: int, width: int) -> Iterator[tuple[int, int]]:
    step = max(_POSITIONS_AT_A_TIME // max(width, 1), _FEWEST_ROWS)
    return ((top, min(step, height - top)) for top in range(0, height if width > 0 else 0, step))


def map_strips(
    planes: Array, words: Words, lattice: Lattice, harmonics: Harmonics
) -> Iterator[tuple[int, Array]]:
    for top, n_rows in _strips(*map(lattice.count, planes.shape[1:])):
        yield top, mix(harmonics, words.maps(planes, lattice, top, n_rows), _ONE_POINT, 0, n_rows)


def ring_strips(
    reduced: Array, radii: list[int], harmonics: Harmonics
) -> Iterator[tuple[int, Array]]:
    """A point without data takes the mean, which is zero. A ring needs most of its points."""
    points, missing = ring_points(radii), np.isnan(reduced[0])
    if has_gaps := missing.any():
        reduced[:, missing] = 0
    for top, n_rows in _strips(*(length - 2 * radii[-1] for length in reduced.shape[1:])):
        values = mix(harmonics, reduced, points, top, n_rows)
        if has_gaps:
            gaps = [missing[top + y :, x:][:n_rows, : values.shape[2]] for y, x in points]
            values[:, np.mean(gaps, 0) > MOST_GAPS] = np.nan
        yield top, values


def without_nodata(values: Array) -> Array:
    """A position with any NaN adds nothing to a moment."""
    values[:, np.isnan(values).any(axis=0)] = 0
    return values


def reduced_blocks(harmonics: Harmonics, sums: Array, axes: list[Array]) -> list[Array]:
    """The blocks of a moment (..., n_sums), each along its own (kept, width) axes."""
    return [a @ block @ a.T for a, block in zip(axes, harmonics.blocks(sums), strict=True)]


@dataclass(frozen=True, eq=False)
class MomentEncoder:
    values: ValueRange
    band_centre: Array  # (bands,) float64
    band_axes: Array  # (channels, bands) float64
    lattice: Lattice
    words: Words
    map_harmonics: Harmonics
    map_centre: Array  # (channels of a ring's point,) float32
    map_axes: Array  # (channels of a ring's point, harmonics) float32
    radii: list[int]
    ring_harmonics: Harmonics
    ring_axes: list[Array]  # for each block, (kept, width) float32
    n_levels: int
    # As `ring_axes`, for the maps. Codebooks of format 2 have none, and pool by fourth roots.
    map_moment_axes: list[Array] | None = None

    @property
    def feature_counts(self) -> tuple[int, int]:
        """How many of a descriptor's features are of the maps, and how many of the rings."""
        axes = self.map_moment_axes
        of_maps = list(map(len, axes)) if axes else self.map_harmonics.widths.tolist()
        n_maps, n_rings = (
            sum(width * (width + 1) // 2 for width in widths)
            for widths in (of_maps, map(len, self.ring_axes))
        )
        return n_maps, n_rings

    @property
    def n_features(self) -> int:
        return sum(self.feature_counts)

    @property
    def least_size(self) -> int:
        return self.lattice.reach(2 * self.radii[-1])

    @property
    def period(self) -> int:
        """The pixels after which the lattices of all levels line up again."""
        return self.lattice.pitch << self.n_levels - 1

    def weight_of(self, level: int) -> int:
        """How much one position counts at a level, which has a quarter as many as the last."""
        return 1 << level * (2 if self.map_moment_axes else 1)

    def planes(self, pixels: Array) -> Array:
        return components(pixels, self.band_centre, self.band_axes, self.values)

    def spans(self, starts: Array, length: int, whole: int, level: int, layer: int) -> Array:
        """The positions that lie wholly in each window. One off the lattice moves to it."""
        ring_side = 2 * self.radii[-1] * layer
        count, room = (self.lattice.count(x >> level, ring_side) for x in (length, whole))
        if len(starts) == 1 and count == room:  # a whole image, for which NumPy's calls would show
            return np.array([[0, count]])
        firsts = np.floor(starts / (self.lattice.pitch << level) + 0.5).astype(np.int64)
        return np.add.outer(np.minimum(firsts, room - count), [0, count])

    def sums(
        self, planes: Array, tops: Array, lefts: Array, size: tuple[int, ...], core: int = 1 << 30
    ) -> list[Array]:
        """The moment sums of the maps, and of the rings: each (window down, across, sums).

        Only positions that begin in the first `core` rows and columns count. The rest is a halo.
        """
        layers = self.map_harmonics, self.ring_harmonics
        totals = [np.zeros((len(tops), len(lefts), x.n_sums), np.float32) for x in layers]
        height, width = planes.shape[1:]
        clean = without_nodata if np.isnan(planes).any() else np.asarray

        def add(layer: int, level: int, top: int, values: Array) -> None:
            count = (core >> level) // self.lattice.pitch
            rows = np.minimum(self.spans(tops, size[0], height, level, layer), count) - top
            columns = np.minimum(self.spans(lefts, size[1], width, level, layer), count)
            weight = self.weight_of(level)
            add_windows(layers[layer], clean(values), rows, columns, weight, totals[layer])

        for level in range(self.n_levels):
            reach = (core >> level) + self.least_size
            seen = np.ascontiguousarray(planes[:, :reach, :reach])
            reduced = padded_planes(len(self.map_axes), *map(self.lattice.count, seen.shape[1:]))
            for top, values in map_strips(seen, self.words, self.lattice, self.map_harmonics):
                part = self.map_axes @ values.reshape(len(values), -1) - self.map_centre[:, None]
                reduced[:, top : top + values.shape[1]] = part.reshape(-1, *values.shape[1:])
                add(0, level, top, values)
            for top, values in ring_strips(reduced, self.radii, self.ring_harmonics):
                add(1, level, top, values)
            planes = halved(planes)
        return totals

    def descriptors(self, maps: Array, rings: Array) -> Array:
        """(windows, features) from their sums. No data gives zeros."""
        of_rings = reduced_blocks(self.ring_harmonics, rings, self.ring_axes)
        if self.map_moment_axes:
            of_maps = reduced_blocks(self.map_harmonics, maps, self.map_moment_axes)
            features = np.hstack([_MAP_WEIGHT * logarithms(of_maps), logarithms(of_rings)])
        else:
            of_maps = self.map_harmonics.blocks(maps)
            features = np.hstack([fourth_roots(of_maps), fourth_roots(of_rings)])
        return np.asarray(features * rings.any(axis=1, keepdims=True))

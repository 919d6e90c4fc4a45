"""Pixels to a descriptor: word maps and rings on them, at several scales, pooled by moments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.harmonics import Harmonics
from qfl_dask.kernels.equivariant.layers import Layers, LayerSums, Windows
from qfl_dask.kernels.equivariant.pooling import fourth_roots, logarithms
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.value_range import LARGEST_VALUE, ValueRange

_VALUES_AT_A_TIME = 1 << 20
_MAP_WEIGHT = 0.7  # beside the rings


@kernel
def _project(
    bands: Array, limits: Array, centre: Array, axes: Array, planes: Array, to: int
) -> None:
    """From (bands, pixels), and in their precision, to (channels, pixels) from `to` on."""
    centred = np.empty(1024, bands.dtype)
    sums = np.empty((len(axes), len(centred)), bands.dtype)
    low, high, largest, no_data = limits
    for first in range(0, bands.shape[1], len(centred)):
        sums[:] = 0
        for band in range(len(bands)):
            values, mean = bands[band, first : first + len(centred)], centre[band]
            for i in range(len(values)):
                clipped = min(max(values[i], low), high)
                centred[i] = clipped - mean if abs(values[i]) < largest else no_data
            for channel in range(len(axes)):
                total, weight = sums[channel], axes[channel, band]
                for i in range(len(values)):
                    total[i] += weight * centred[i]
        for channel in range(len(axes)):
            total, plane = sums[channel], planes[channel, to + first :]
            for i in range(min(len(centred), bands.shape[1] - first)):
                plane[i] = total[i]


@dataclass(frozen=True, eq=False)
class BandReduction:
    """From an image's bands to *planes*: their leading principal components."""

    values: ValueRange
    centre: Array  # (bands,) float64
    axes: Array  # (channels, bands) float64

    def __call__(self, pixels: Array) -> Array:
        """float32 (channel, y, x) from (y, x, band). Hot pixels are clipped, and fill is NaN."""
        height, width, n_bands = pixels.shape
        low, high, dtype = self.values.low, self.values.high, np.result_type(pixels, np.float32)
        limits = np.array([2 * low - high, 2 * high - low, LARGEST_VALUE, np.nan], dtype)
        centre, axes = (x.astype(dtype, order="C") for x in (self.centre, self.axes))
        planes = np.empty((len(axes), height * width), np.float32)
        n_rows = max(_VALUES_AT_A_TIME // (width * n_bands), 1)
        for top in range(0, height, n_rows):
            bands = pixels[top : top + n_rows].transpose(2, 0, 1).astype(dtype, order="C")
            _project(bands.reshape(n_bands, -1), limits, centre, axes, planes, top * width)
        return planes.reshape(-1, height, width)


def _reduced_blocks(harmonics: Harmonics, sums: Array, axes: list[Array]) -> list[Array]:
    """The blocks of a moment (..., n_sums), each along its own (kept, width) axes."""
    return [a @ block @ a.T for a, block in zip(axes, harmonics.blocks(sums), strict=True)]


@dataclass(frozen=True, eq=False)
class MomentEncoder:
    """All that the default method learns, but its embedding."""

    planes: BandReduction
    layers: Layers
    ring_axes: list[Array]  # for each block, (kept, width) float32
    n_levels: int
    # As `ring_axes`, for the maps. Codebooks of format 2 have none, and pool by fourth roots.
    map_moment_axes: list[Array] | None = None

    @property
    def feature_counts(self) -> tuple[int, int]:
        """How many of a descriptor's features are of the maps, and how many of the rings."""
        axes = self.map_moment_axes
        of_maps = list(map(len, axes)) if axes else self.layers.map_harmonics.widths.tolist()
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
        """The side of the smallest image that holds a ring."""
        return self.layers.lattice.reach(2 * self.layers.radii[-1])

    @property
    def period(self) -> int:
        """The pixels after which the lattices of all levels line up again."""
        return self.layers.lattice.pitch << self.n_levels - 1

    @property
    def level_weights(self) -> list[int]:
        """How much one position counts at each level. A level has a quarter of the last one's."""
        return [(4 if self.map_moment_axes else 2) ** level for level in range(self.n_levels)]

    def sums(self, images: Sequence[Array], windows: Windows) -> LayerSums:
        """(images, windows down, across, sums), for planes of one size."""
        return self.layers.sums(images, windows, self.level_weights)

    def descriptors(self, maps: Array, rings: Array) -> Array:
        """(windows, features) from each layer's (windows, sums). No data gives zeros."""
        of_rings = _reduced_blocks(self.layers.ring_harmonics, rings, self.ring_axes)
        if self.map_moment_axes:
            of_maps = _reduced_blocks(self.layers.map_harmonics, maps, self.map_moment_axes)
            features = np.hstack([_MAP_WEIGHT * logarithms(of_maps), logarithms(of_rings)])
        else:
            of_maps = self.layers.map_harmonics.blocks(maps)
            features = np.hstack([fourth_roots(of_maps), fourth_roots(of_rings)])
        return np.asarray(features * rings.any(axis=1, keepdims=True))

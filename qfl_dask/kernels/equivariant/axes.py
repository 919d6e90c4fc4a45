"""Learning the rings, and the axes that moments are kept along, from the sums over a sample."""

from dataclasses import replace

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant import symmetry
from qfl_dask.kernels.equivariant.harmonics import PARTS, Harmonics
from qfl_dask.kernels.equivariant.layers import Layers
from qfl_dask.kernels.patch_basis import principal_components

N_RING_CHANNELS, N_MAP_AXES, N_RING_AXES = 40, 200, 300

_COLOUR_WEIGHT = 0.43  # of the maps of colour words, beside those of texture


def _mean_blocks(harmonics: Harmonics, sums: Array) -> list[Array]:
    """Each block of the mean second moment."""
    if not (count := sums[-1]):
        raise InputError("The images have no part that is large enough and free of nodata.")
    blocks = harmonics.blocks(sums / count)
    return [block / parts for block, parts in zip(blocks, PARTS, strict=True)]


def _leading_axes(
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


def _gains(layers: Layers) -> Array:
    """For each harmonic of the maps that no move changes, how much it counts."""
    harmonics = layers.map_harmonics
    is_colour = harmonics.terms[: harmonics.widths[0], 0] >= len(layers.words.filters)
    return np.where(is_colour, _COLOUR_WEIGHT, 1)


def map_moment_axes(layers: Layers, sums: Array) -> list[Array]:
    """The axes that the maps' moment is kept along, from the maps' sums."""
    return _leading_axes(_mean_blocks(layers.map_harmonics, sums), N_MAP_AXES, 0.4, _gains(layers))


def ring_moment_axes(layers: Layers, sums: Array) -> list[Array]:
    """The axes that the rings' moment is kept along, from the rings' sums."""
    return _leading_axes(_mean_blocks(layers.ring_harmonics, sums), N_RING_AXES, 0.4)


def with_rings(layers: Layers, sums: Array) -> Layers:
    """The layers with rings on the leading components of the maps, whose sums these are."""
    harmonics, words = layers.map_harmonics, layers.words
    blocks = _mean_blocks(harmonics, sums)
    mean = sums[-1 - len(blocks[0]) : -1] / sums[-1]  # the other blocks have a mean of zero
    blocks[0] -= np.outer(mean, mean)
    kept = _leading_axes(blocks, N_RING_CHANNELS, 0.25, _gains(layers))
    identity = np.eye(len(harmonics.terms))
    each = zip(kept, PARTS, harmonics.rows(), strict=True)
    axes = np.vstack([np.kron(x, np.eye(parts)) @ identity[rows] for x, parts, rows in each])
    # A move acts on a channel as on any harmonic of its block, and leaves the first block be.
    of_words = symmetry.word_generators(len(words.filters) // symmetry.N_POSES, len(words.colours))
    in_words = axes @ harmonics.matrix
    of_channels = in_words @ of_words @ np.linalg.pinv(in_words)
    return replace(
        layers,
        map_centre=(axes[:, : len(mean)] @ mean).astype(np.float32),
        map_axes=axes.astype(np.float32),
        ring_harmonics=Harmonics.of(symmetry.ring_generators(layers.radii, of_channels)),
    )

"""Texture words, folded across both axes.

The poses of a texture word come in fours that mirror each other across the two axes. A patch is
split into its parts that are even or odd along each axis. One product for each part then gives all
four responses, by sums and differences, in a quarter of the multiplications.
"""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.symmetry import DISC, MOVES, N_POSES, PATCH_SIDE, move_index
from qfl_dask.kernels.equivariant.words import Words
from qfl_dask.kernels.products import TILE
from qfl_dask.kernels.tables import round_up

RADIUS = PATCH_SIDE // 2
_MIRRORS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])  # and, in this order, the parities
QUADRANT = DISC[(DISC >= RADIUS).all(axis=1)] - RADIUS
_MIRRORED = QUADRANT[:, None] * _MIRRORS + RADIUS  # (quadrant's points, mirrors, 2)
REPEATS = 2 ** np.sum(QUADRANT == 0, axis=1)  # a point on an axis is its own mirror image
# An odd part is zero on its axis, so each part has a row for only some of the quadrant's points.
_IS_IN_PART: Array = np.asarray(((QUADRANT > 0) | (_MIRRORS[:, None] > 0)).all(axis=2))
PART_SIZES = _IS_IN_PART.sum(axis=1)
PART_ROWS = np.where(_IS_IN_PART, _IS_IN_PART.cumsum(axis=1) - 1, len(QUADRANT) - 1)


def _fours(at_points: Array) -> Array:
    """(fours, mirrors): the filters that mirror each other, from their values at `_MIRRORED`.

    Those of format 2 do so only roughly, and each then stands alone.
    """
    n_textures = len(at_points) // N_POSES
    poses = move_index(_MIRRORS[:, :, None] * MOVES[:, None])
    poses = poses[poses[:, 0] == poses.min(axis=1)]
    fours = (poses[:, None] * n_textures + np.arange(n_textures)[:, None]).reshape(-1, 4)
    asymmetry = at_points[fours, :, 0] - at_points[fours[:, 0]].swapaxes(1, 2)
    if np.abs(asymmetry).max() > 1e-4 * np.abs(at_points).max():
        return np.arange(len(at_points)).reshape(-1, 1)
    return np.ascontiguousarray(fours)


class FoldedWords(NamedTuple):
    """`Words`, laid out for the kernel."""

    filters: Array  # (parts, fours, rows × channels) float32, padded to whole tiles
    maps: Array  # (fours, mirrors): the map that each response goes to
    colours: Array  # (colour words, channels + 1) float32, with the bias last

    @classmethod
    def of(cls, words: Words) -> "FoldedWords":
        n_filters, n_channels = len(words.filters), words.colours.shape[1]
        squares = np.zeros((n_filters, PATCH_SIDE, PATCH_SIDE, n_channels))
        squares[:, *DISC.T] = words.filters.reshape(n_filters, len(DISC), n_channels)
        at_points = squares[:, _MIRRORED[..., 0], _MIRRORED[..., 1]]
        maps = _fours(at_points)
        signs = np.where(_MIRRORS[:, None] < 0, _MIRRORS, 1).prod(axis=2)
        parts = np.einsum("pm,wqmc,q->pwqc", signs, at_points[maps[:, 0]], 1 / (4 * REPEATS))
        filters = np.zeros((4, round_up(len(maps), TILE), len(QUADRANT), n_channels), np.float32)
        for part, is_in_part in enumerate(_IS_IN_PART):
            filters[part, : len(maps), : PART_SIZES[part]] = parts[part][:, is_in_part]
        colours = np.column_stack([words.colours, words.colour_biases])
        return cls(filters.reshape(*filters.shape[:2], -1), maps, colours.astype("f4", order="C"))

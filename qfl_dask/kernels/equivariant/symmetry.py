"""The sixteen flips and turns, and how they act on patches, words and rings."""

import numpy as np

from qfl_dask.kernels import Array

_ANGLES = np.arange(8) * np.pi / 4
_TURNS = np.array([[np.cos(_ANGLES), -np.sin(_ANGLES)], [np.sin(_ANGLES), np.cos(_ANGLES)]])
MOVES = np.concatenate([_TURNS.transpose(2, 0, 1), _TURNS.transpose(2, 0, 1) * [1, -1]])
N_POSES, TURN, FLIP = 16, 1, 8

PATCH_SIDE = 5
DISC = np.argwhere(np.hypot(*np.mgrid[-2:3, -2:3]) <= 2.5)  # a patch without its corners


def ring_points(radii: list[int]) -> Array:
    """(points, 2) from the corner of their square: the centre, and eight at each radius."""
    points = np.vstack([[0, 0], *(np.rint(radius * MOVES[:8, :, 0]) for radius in radii)])
    return np.asarray(points + radii[-1], np.int64)


def _distances(points: Array) -> Array:
    """(moves, points, moved points)."""
    centred = points - points.max() / 2
    return np.asarray(np.linalg.norm(centred[:, None] - (centred @ MOVES.mT)[:, None], axis=3))


def patch_group(n_channels: int) -> Array:
    """Gaussian interpolation, made orthogonal. Flips and quarter turns are exact."""
    kernels = np.exp(-0.5 * _distances(DISC) ** 2)
    left, _, right = np.linalg.svd(np.linalg.solve(kernels[0], kernels))
    return np.kron(left @ right, np.eye(n_channels))


def word_group(n_textures: int, n_colours: int) -> Array:
    """A move permutes the poses of each texture word, and leaves colour words alone."""
    poses = np.abs(MOVES[None, :, None] - (MOVES[:, None] @ MOVES)[:, None]).sum((3, 4)) < 1e-6
    size = N_POSES * n_textures
    group = np.tile(np.eye(size + n_colours), (N_POSES, 1, 1))
    group[:, :size, :size] = np.kron(poses, np.eye(n_textures))
    return group


def ring_group(radii: list[int], of_channels: Array) -> Array:
    """A move permutes a ring's points, and acts on the channels at each."""
    nearest = _distances(ring_points(radii)).argmin(axis=1)
    points = np.eye(nearest.shape[1])[nearest].mT
    return np.array([np.kron(*pair) for pair in zip(points, of_channels, strict=True)])


def averaged(moment: Array, group: Array) -> Array:
    return np.asarray((group @ moment @ group.mT).mean(axis=0))

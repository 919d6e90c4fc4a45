"""The sixteen flips and turns, and how they act on patches, words and rings."""

import numpy as np

from qfl_dask.kernels import Array

_ANGLES = np.arange(8) * np.pi / 4
_TURNS = np.array([[np.cos(_ANGLES), -np.sin(_ANGLES)], [np.sin(_ANGLES), np.cos(_ANGLES)]])
MOVES = np.concatenate([_TURNS.transpose(2, 0, 1), _TURNS.transpose(2, 0, 1) * [1, -1]])
N_POSES = 16
GENERATORS = [1, 8]  # the turn and the flip that all moves are made of

PATCH_SIDE = 5
DISC = np.argwhere(np.hypot(*np.mgrid[-2:3, -2:3]) <= 2.5)  # a patch without its corners


def move_index(matrices: Array) -> Array:
    """Which of the MOVES each of (..., 2, 2) matrices is."""
    return np.asarray(np.abs(matrices[..., None, :, :] - MOVES).sum(axis=(-2, -1)).argmin(axis=-1))


def ring_points(radii: list[int]) -> Array:
    """(points, 2) from the corner of their square: the centre, and eight at each radius."""
    points = np.vstack([[0, 0], *(np.rint(radius * MOVES[:8, :, 0]) for radius in radii)])
    return np.ascontiguousarray(points + radii[-1], np.int64)


def _distances(points: Array) -> Array:
    """(moves, points, moved points)."""
    centred = points - points.max() / 2
    return np.asarray(np.linalg.norm(centred[:, None] - (centred @ MOVES.mT)[:, None], axis=3))


def patch_group(n_channels: int) -> Array:
    """Gaussian interpolation, made orthogonal. Flips and quarter turns are exact."""
    kernels = np.exp(-0.5 * _distances(DISC) ** 2)
    interpolations = np.linalg.solve(kernels[0], kernels)
    # A turn by 45° loses one pattern, which the identity keeps as it is: rounding must not decide.
    left, _, right = np.linalg.svd(interpolations[1] + 1e-6 * np.eye(len(DISC)))
    group = np.rint(interpolations)
    for exact in range(0, N_POSES, 2):
        group[move_index(MOVES[exact] @ MOVES[1])] = group[exact] @ left @ right
    return np.kron(group, np.eye(n_channels))


def word_generators(n_textures: int, n_colours: int) -> Array:
    """A move permutes the poses of each texture word, and leaves colour words alone."""
    poses = np.eye(N_POSES)[move_index(MOVES[GENERATORS, None] @ MOVES)].mT
    size = N_POSES * n_textures
    generators = np.tile(np.eye(size + n_colours), (len(GENERATORS), 1, 1))
    generators[:, :size, :size] = np.kron(poses, np.eye(n_textures))
    return generators


def ring_generators(radii: list[int], of_channels: Array) -> Array:
    """A move permutes a ring's points, and acts on the channels at each as `of_channels` says."""
    nearest = _distances(ring_points(radii))[GENERATORS].argmin(axis=1)
    points = np.eye(nearest.shape[1])[nearest].mT
    return np.array([np.kron(*pair) for pair in zip(points, of_channels, strict=True)])


def averaged(moment: Array, group: Array) -> Array:
    """A second moment as it would be if every vector also came in all its poses."""
    return np.asarray((group @ moment @ group.mT).mean(axis=0))

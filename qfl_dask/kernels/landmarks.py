"""A rotation, the distances to some landmarks in it, and weighted sums of those: a pixel a lane.

Unlike BLAS, this rounds a pixel the same way whatever pixels come with it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.instruction_sets import TARGET
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.neighbours import squared_distances_to
from qfl_dask.kernels.products import TILE, tile_product
from qfl_dask.kernels.tables import aligned_empty, aligned_zeros, round_up, zero_padded
from qfl_dask.kernels.vectors import load, maximum, minimum, multiply_add, splat, square_root, store

# Added to each squared distance. It rounds off the kernel's tip, where float32 is too coarse.
SOFTENING = 0.002

_PANEL = TARGET.panel
_SOFTENING = np.float32(SOFTENING)
_times_panel = tile_product(_PANEL)


def softened_distances(points: Array, others: Array) -> Array:
    """(points, others): for training, the distances that `apply` measures."""
    return np.asarray(np.sqrt(squared_distances_to(points, others) + SOFTENING))


class LandmarkModel(NamedTuple):
    """scores = intercepts + coefficients · √(|rotation · x[columns] − landmarks|² + SOFTENING).

    With no landmarks, the coefficients weigh the rotation's components themselves.
    """

    columns: Array  # (inputs,) int32
    rotation: Array  # (components, inputs) float32, as are the rest
    landmarks: Array  # (landmarks, components)
    coefficients: Array  # (scores, landmarks or components)
    intercepts: Array  # (scores,)

    @classmethod
    def of(cls, columns: Array, *tables: Array) -> "LandmarkModel":
        """The fields in their order, in any dtypes."""
        return cls(columns.astype(np.int32), *(np.asarray(x, np.float32) for x in tables))

    def validate(self, n_columns: int, n_scores: int) -> None:
        """The kernel checks no bounds, so every size and index is checked here."""
        n_components, n_landmarks = len(self.rotation), len(self.landmarks)
        shapes = [
            (len(self.columns),),
            (n_components, len(self.columns)),
            (n_landmarks, n_components),
            (n_scores, n_landmarks or n_components),
            (n_scores,),
        ]
        for name, array, shape in zip(self._fields, self, shapes, strict=True):
            dtype = np.int32 if name == "columns" else np.float32
            if array.shape != shape or array.dtype != dtype or not np.isfinite(array).all():
                raise ValueError(f"its {name} are not finite {np.dtype(dtype)} {shape}")
        if not n_components or np.any((self.columns < 0) | (self.columns >= n_columns)):
            raise ValueError("its columns are out of range")


def _in_tiles(table: Array) -> Array:
    return zero_padded(table, round_up(len(table), TILE), table.shape[1])


class Compiled(NamedTuple):
    """A `LandmarkModel`, padded for the kernel."""

    columns: Array
    rotation: Array
    directions: Array  # −2 × the landmarks
    lengths: Array  # of the landmarks, squared and softened
    coefficients: Array
    intercepts: Array
    sizes: tuple[int, int, int]  # the numbers of components, landmarks and scores

    @classmethod
    def of(cls, model: LandmarkModel) -> "Compiled":
        lengths = np.sum(model.landmarks**2, axis=1, keepdims=True) + _SOFTENING
        tables = model.rotation, -2 * model.landmarks, lengths, model.coefficients
        rotation, directions, lengths, coefficients = map(_in_tiles, tables)
        intercepts = _in_tiles(model.intercepts[:, None])[:, 0]
        sizes = len(model.rotation), len(model.landmarks), len(model.intercepts)
        return cls(
            model.columns, rotation, directions, lengths[:, 0], coefficients, intercepts, sizes
        )


@kernel
def _apply(
    model: Compiled,
    table: Array,
    inputs: Array,
    components: Array,
    distances: Array,
    out: Array,
) -> None:
    n_components, n_landmarks, n_scores = model.sizes
    zeros = np.zeros(len(model.rotation), np.float32)
    terms = distances[:, : n_landmarks * _PANEL] if n_landmarks else components[:, :]
    for at in range(0, out.shape[1], _PANEL):
        for i in range(len(model.columns)):
            store(inputs, 0, i * _PANEL, load(table, np.int64(model.columns[i]), at, _PANEL))
        length = splat(np.float32(0), _PANEL)
        for first in range(0, n_components, TILE):
            tile = _times_panel(zeros, model.rotation, first, inputs, 0)
            for i in range(min(TILE, n_components - first)):
                store(components, 0, (first + i) * _PANEL, tile[i])
                length = multiply_add(tile[i], tile[i], length)
        for first in range(0, n_landmarks, TILE):
            a, b, c, d, e, f = _times_panel(model.lengths, model.directions, first, components, 0)
            for i, square in enumerate((a, b, c, d, e, f)):
                distance = square_root(maximum(square + length, _SOFTENING))
                store(distances, 0, (first + i) * _PANEL, distance)
        nearest = splat(np.float32(np.inf), _PANEL)
        for i in range(n_landmarks):
            nearest = minimum(nearest, load(distances, 0, i * _PANEL, _PANEL))
        store(out, n_scores, at, nearest)
        for first in range(0, n_scores, TILE):
            tile = _times_panel(model.intercepts, model.coefficients, first, terms, 0)
            for i in range(min(TILE, n_scores - first)):
                store(out, first + i, at, tile[i])


def centred_table(parts: Sequence[Array], centre: Array) -> Array:
    """The input of `apply`, from parts of (columns, rows) in any dtypes, end to end."""
    n_rows, first = parts[0].shape[1], 0
    if sum(map(len, parts)) != len(centre):
        raise ValueError(f"the model needs {len(centre)} columns")
    # An odd number of cache lines, so that the columns do not compete for the same cache sets.
    table = aligned_empty(len(centre), round_up(n_rows, 128) + 16)
    table[:, n_rows:] = 0
    for part in parts:
        own = slice(first, first := first + len(part))
        precise = centre[own, None].astype(np.result_type(part, np.float32))
        np.subtract(part, precise, out=table[own, :n_rows])
    return table


def apply(model: Compiled, table: Array, n_rows: int) -> tuple[Array, Array]:
    """Scores (scores, rows), and the distance of each row from its nearest landmark."""
    n_components, _, n_scores = model.sizes
    depths = len(model.columns), n_components, len(model.directions)
    out = np.empty((n_scores + 1, round_up(n_rows, _PANEL)), np.float32)
    inputs, components, distances = (aligned_zeros(1, depth * _PANEL) for depth in depths)
    _apply(model, table, inputs, components, distances, out)
    return out[:-1, :n_rows], out[-1, :n_rows]

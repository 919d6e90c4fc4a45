"""A rotation, the distances to some landmarks in it, and weighted sums of those: a pixel a lane.

Unlike BLAS, this rounds a pixel the same way whatever pixels come with it.
"""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.neighbours import squared_distances_to
from qfl_dask.kernels.panels import PANEL, panel_start, times_panel, times_panel_up_to
from qfl_dask.kernels.products import TILE
from qfl_dask.kernels.tables import aligned_empty, round_up, zero_padded
from qfl_dask.kernels.vectors import load, maximum, minimum, multiply_add, splat, square_root, store

# Added to each squared distance. It rounds off the kernel's tip, where float32 is too coarse.
SOFTENING = 0.002

_SOFTENING = np.float32(SOFTENING)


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
    zeros: Array  # one for each row of the rotation
    sizes: tuple[int, int, int]  # the numbers of components, landmarks and scores

    @classmethod
    def of(cls, model: LandmarkModel) -> "Compiled":
        tables = model.rotation, -2 * model.landmarks, model.coefficients
        rotation, directions, coefficients = map(_in_tiles, tables)
        lengths = np.full(len(directions), np.inf, np.float32)  # so that no padding is the nearest
        lengths[: len(model.landmarks)] = np.sum(model.landmarks**2, axis=1) + _SOFTENING
        intercepts = _in_tiles(model.intercepts[:, None])[:, 0]
        zeros = np.zeros(len(rotation), np.float32)
        sizes = len(model.rotation), len(model.landmarks), len(model.intercepts)
        return cls(
            model.columns, rotation, directions, lengths, coefficients, intercepts, zeros, sizes
        )


@kernel
def _apply(model: Compiled, panels: Array, work: Array, out: Array) -> None:
    n_components, n_landmarks, n_scores = model.sizes
    inputs = work[:1, : len(model.columns) * PANEL]
    components, distances = work[1:2, : n_components * PANEL], work[2:, : n_landmarks * PANEL]
    terms = distances if n_landmarks else components
    for panel in range(len(panels)):
        at = panel_start(panel, out.shape[1])
        for i in range(len(model.columns)):
            store(inputs, 0, i * PANEL, load(panels, panel, model.columns[i] * PANEL, PANEL))
        length, nearest = splat(np.float32(0), PANEL), splat(np.float32(np.inf), PANEL)
        for first in range(0, n_components, TILE):
            tile = times_panel_up_to(n_components, model.zeros, model.rotation, first, inputs, 0)
            for i in range(TILE):
                store(components, 0, (first + i) * PANEL, tile[i])
                length = multiply_add(tile[i], tile[i], length)
        for first in range(0, n_landmarks, TILE):
            tile = times_panel(model.lengths, model.directions, first, components, 0)
            for i in range(TILE):
                square = maximum(tile[i] + length, _SOFTENING)
                nearest = minimum(nearest, square)
                if n_scores:
                    store(distances, 0, (first + i) * PANEL, square_root(square))
        store(out, n_scores, at, square_root(nearest))
        for first in range(0, n_scores, TILE):
            tile = times_panel_up_to(
                n_scores, model.intercepts, model.coefficients, first, terms, 0
            )
            for i in range(TILE):
                if first + i < n_scores:
                    store(out, first + i, at, tile[i])


def apply(model: Compiled, panels: Array, n_rows: int) -> tuple[Array, Array]:
    """Scores (scores, rows), and each row's distance from its nearest landmark.

    The rows come as `centred_panels`.
    """
    depth = max(len(model.columns), len(model.rotation), len(model.directions))
    out = np.empty((model.sizes[2] + 1, max(n_rows, PANEL)), np.float32)
    _apply(model, panels, aligned_empty(3, depth * PANEL), out)
    return out[:-1, :n_rows], out[-1, :n_rows]

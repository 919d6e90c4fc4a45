"""Kinds of feature that start from a few components of the spectrum, rounded to 16 bits."""

from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.cube import Scene, valid_pixels
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.jobs.graphs import array_of
from qfl_dask.jobs.passes import keep
from qfl_dask.kernels import Array
from qfl_dask.kernels.morphology.levels import project_levels

LEVELS_PER_DEVIATION = 512  # which leaves room for 64 standard deviations either way


class ComponentKind(FeatureKind):
    """A first pass keeps the components, so that a halo needs no more of the cube."""

    n_components: int
    centre: Any  # (bands,), once learned
    axes: Any  # (components, bands)

    def n_learned(self, n_bands: int) -> int:
        centre, axes = np.asarray(self.centre, float), np.asarray(self.axes, float)
        fits = centre.shape == axes.shape[1:] == (n_bands,) and 0 < len(axes) <= self.n_components
        if not fits or not np.isfinite(axes + centre).all():
            raise InputError(f"This {type(self).__name__} was not learned on {n_bands} bands.")
        return len(axes)

    def levels(self, block: Array, nodata: float | None = None) -> Array:
        """The components as uint16 planes, with 0 for nodata."""
        self.n_learned(len(block))
        return project_levels(block, valid_pixels(block, nodata), self.centre, self.axes)

    def kept_levels(self, scene: Scene) -> da.Array:
        tiling, name = scene.tiling, f"levels-{tokenize(scene.token, self.centre, self.axes)}"
        tasks = tiling.tasks(lambda tile: Task(None, self.levels, scene.read(tile), scene.nodata))
        chunks = ((len(self.axes),), *tiling.chunks)
        return keep(array_of(name, tasks, chunks, np.uint16, [scene.data]), "Components")

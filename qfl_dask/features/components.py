"""Kinds of feature that start from a few components of the spectrum, rounded to 16 bits."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.cube import Cube, TilePlanes
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.features.validity import valid_pixels
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.tiling import Tile
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.kernels.band_limits import logged
from qfl_dask.kernels.morphology import NODATA
from qfl_dask.kernels.morphology.levels import project_levels

LEVELS_PER_DEVIATION = 512  # which leaves room for 64 standard deviations either way


class ComponentKind(FeatureKind):
    """A kind that reads a few linear components of the spectrum.

    Each tile is projected once, and its neighbours take their halos from the result.
    """

    n_components: int
    centre: Any  # (bands,), once learned
    axes: Any  # (components, bands)
    floors: Any = None  # (bands,): where above 0, the band is read as log(value + floor)
    limit: float = 64  # components are clipped at this many deviations

    def n_learned(self, n_bands: int) -> int:
        """The number of components. It is an error if they were not fitted to so many bands."""
        centre, axes = np.asarray(self.centre), np.asarray(self.axes)
        floors = np.zeros(n_bands) if self.floors is None else np.asarray(self.floors)
        has_shapes = centre.shape == floors.shape == axes.shape[1:] == (n_bands,)
        are_finite = all(
            x.dtype.kind == "f" and np.isfinite(x).all() for x in (centre, axes, floors)
        )
        if not (has_shapes and are_finite and 0 < len(axes) <= self.n_components):
            raise InputError(f"This {type(self).__name__} was not fitted on {n_bands} bands.")
        return len(axes)

    def levels(self, block: Array, nodata: float | None = None) -> Array:
        """The components as uint16 planes, with 0 for nodata."""
        self.n_learned(len(block))
        valid, limit = valid_pixels(block, nodata), round(self.limit * LEVELS_PER_DEVIATION)
        return project_levels(logged(block, self.floors), valid, self.centre, self.axes, limit)

    def tile_levels(self, cube: Cube) -> Blocks:
        """The `levels` of each tile."""
        levels = TilePlanes(
            lambda x: Task(None, self.levels, cube.read(x), cube.nodata), [cube.data]
        )
        token = tokenize(cube.token, self.centre, self.axes, self.floors, self.limit)
        return cube.blocks(f"levels-{token}", levels)

    def level_windows(self, cube: Cube, levels: Blocks) -> Callable[[Tile, int], Task]:
        """For a tile and a halo, the task that cuts them out of `levels`."""
        chunks = (len(self.axes),), *cube.tiling.chunks
        windows = Windows(levels.as_array(chunks, np.uint16))
        return lambda tile, halo: windows.task((0, len(self.axes)), *tile.grown(halo))


class LocalKind(ComponentKind):
    """A kind whose planes follow from its components within the halo."""

    @abstractmethod
    def of_levels(self, levels: Array, core: tuple[slice, slice]) -> Array:
        """float32 (features, y, x) for the core of a window of `levels`."""

    def planes(self, block: Array) -> Array:
        whole = slice(0, block.shape[1]), slice(0, block.shape[2])
        return self.of_levels(self.levels(block), whole)

    def _of_window(self, levels: Array, core: tuple[slice, slice], n_planes: int) -> Array:
        has_data = levels[0][core] != NODATA
        if not has_data.any():  # as in much of a mosaic or a clipped scene
            return np.broadcast_to(np.float32("nan"), (n_planes, *has_data.shape))
        return self.of_levels(levels, core)

    def tile_planes(self, cube: Cube) -> TilePlanes:
        levels = self.tile_levels(cube)
        window, halo = self.level_windows(cube, levels), self.halo
        n_planes = len(self.feature_names(list(map(str, cube.bands))))

        def task(tile: Tile) -> Task:
            return Task(None, self._of_window, window(tile, halo), tile.core(halo), n_planes)

        return TilePlanes(task, [levels])

"""The extended morphological profile, as a kind of feature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import List, Task, TaskRef

from qfl_dask.blocks.graphs import array_of, array_of_boxes
from qfl_dask.blocks.tiling import Tile
from qfl_dask.blocks.windows import Windows
from qfl_dask.errors import InputError, require_integer
from qfl_dask.kernels import Array
from qfl_dask.kernels.morphology.profiles import profile, project_levels, rims
from qfl_dask.kernels.morphology.reconstruction import Rim, join_rims
from qfl_dask.kernels.patch_basis import principal_components
from qfl_dask.pixels.kinds import FeatureKind
from qfl_dask.pixels.scene import Scene, valid_pixels

MAX_RADIUS = 128
LEVELS_PER_DEVIATION = 512  # which leaves room for 64 standard deviations either way


def _join(all_rims: list[Sequence[list[Rim]]], way: int, n_columns: int) -> list[Array]:
    return join_rims([block[0][way] for block in all_rims], n_columns)


def _settled(joined: list[Array], number: int) -> list[Array]:
    return [block[0][number] for block in joined]


@dataclass(frozen=True)
class MorphologicalProfile(FeatureKind):
    """Openings and closings, by disks of each radius, of the leading principal components.

    Each component is scaled to unit variance over the training scene, and rounded to 16 bits.
    `differential` gives the step from each opening or closing to the next, in their place.
    """

    n_components: int = 3
    radii: Sequence[int] = tuple(range(1, 31))
    by_reconstruction: bool = True
    differential: bool = False
    centre: Array | None = field(default=None, repr=False, compare=False)  # learned: (bands,)
    axes: Array | None = field(default=None, repr=False, compare=False)  # (components, bands)

    def __post_init__(self) -> None:
        require_integer("the profile's n_components", self.n_components, 1, 32)
        require_integer("the number of radii", len(self.radii), 1, MAX_RADIUS)
        for radius in self.radii:
            require_integer("a radius", radius, 1, MAX_RADIUS)
        if self.differential and not self.by_reconstruction:
            raise InputError("A differential profile must be by reconstruction.")
        object.__setattr__(self, "radii", tuple(sorted(set(map(int, self.radii)))))

    @property
    def halo(self) -> int:
        return self.radii[-1] * (1 if self.by_reconstruction else 2)

    @property
    def _variant(self) -> tuple[bool, bool]:
        return self.by_reconstruction, self.differential

    def learn(self, scene: Scene) -> Self:
        spectra = scene.moments
        variances, axes = principal_components(spectra.covariance)
        count = min(self.n_components, int(np.sum(variances > 1e-12 * variances[0])))
        if not count:
            raise InputError(f"{scene.source} is the same at every pixel.")
        scaled = axes[:, :count] * LEVELS_PER_DEVIATION / np.sqrt(variances[:count])
        return replace(self, centre=spectra.mean, axes=np.ascontiguousarray(scaled.T))

    def levels(self, block: Array, nodata: float | None = None) -> Array:
        """The components as uint16 planes, with 0 for nodata."""
        assert self.centre is not None
        assert self.axes is not None
        if self.axes.shape[1:] != (len(block),) or self.centre.shape != (len(block),):
            raise InputError(f"This profile was not learned on {len(block)} bands.")
        return project_levels(
            np.ascontiguousarray(block).reshape(len(block), -1),
            valid_pixels(block, nodata).ravel(),
            self.centre.astype(np.result_type(block, np.float32)),
            self.axes.astype(np.float32),
        ).reshape(-1, *block.shape[1:])

    def planes(self, block: Array) -> Array:
        whole = slice(0, block.shape[1]), slice(0, block.shape[2])
        return profile(self.levels(block), self.radii, whole, *self._variant)

    def _window(self, levels: da.Array) -> Callable[[Tile], tuple[Any, ...]]:
        windows, planes = Windows(levels), (0, len(levels))
        return lambda t: (windows.task(planes, *t.grown(self.halo)), self.radii, t.core(self.halo))

    def first_pass(self, scene: Scene) -> list[Any]:
        """The levels and, where reconstruction crosses tiles, the settled rims."""
        assert self.axes is not None
        tiling, token = scene.tiling, tokenize(scene.token, self.to_data("kind").checksum())
        tasks = tiling.tasks(lambda tile: Task(None, self.levels, scene.read(tile), scene.nodata))
        chunks = ((len(self.axes),), *tiling.chunks)
        levels = array_of(f"levels-{token}", tasks, chunks, np.uint16, [scene.data])
        if not self.by_reconstruction or len(tiling) == 1:
            return [levels]
        window = self._window(levels)
        tasks = tiling.tasks(lambda tile: Task(None, rims, *window(tile)))
        all_rims = array_of_boxes(f"rims-{token}", tasks, [levels])
        ways = range(2 * len(levels))
        tasks = [Task(None, _join, _blocks(all_rims), way, tiling.n_columns) for way in ways]
        return [levels, array_of_boxes(f"settled-{token}", tasks, [all_rims])]

    def tile_tasks(self, scene: Scene, first_pass: Sequence[Any]) -> Callable[[Tile], Task]:
        levels, *joined = first_pass
        window = self._window(levels)

        def task(tile: Tile) -> Task:
            settled = [Task(None, _settled, _blocks(array), tile.number) for array in joined]
            return Task(None, profile, *window(tile), *self._variant, *settled)

        return task


def _blocks(array: da.Array) -> List:
    return List(*(TaskRef((array.name, i)) for i in range(array.npartitions)))

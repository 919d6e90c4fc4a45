"""The extended morphological profile, as a kind of feature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import List, Task, TaskRef

from qfl_dask.errors import InputError, require_integer
from qfl_dask.features.components import LEVELS_PER_DEVIATION, ComponentKind
from qfl_dask.features.cube import Scene
from qfl_dask.jobs.graphs import array_of_boxes, block_refs, unboxed
from qfl_dask.jobs.passes import keep
from qfl_dask.jobs.tiling import Tile
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.kernels.morphology.profiles import profile, rims
from qfl_dask.kernels.morphology.reconstruction import FloodedGroup, Rim
from qfl_dask.kernels.patch_basis import principal_components

MAX_RADIUS = 128

_RIM_PARTS = 6


def _flat_rims(*window: Any) -> list[Array]:
    return [x for rim in rims(*window) for x in rim]


def _join(boxes: list[Array], way: int, n_columns: int) -> list[Array]:
    parts = (unboxed(box)[way * _RIM_PARTS :][:_RIM_PARTS] for box in boxes)
    return FloodedGroup([Rim(*x) for x in parts], n_columns).settle(None)


def _settled(joined: list[Array], number: int) -> list[Array]:
    return [unboxed(box)[number] for box in joined]


@dataclass(frozen=True)
class MorphologicalProfile(ComponentKind):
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
        if not all(isinstance(flag, bool | np.bool_) for flag in self._variant):
            raise InputError("by_reconstruction and differential must be True or False.")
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

    def n_planes(self, n_bands: int) -> int:
        return self.n_learned(n_bands) * (2 * len(self.radii) + 1)

    def planes(self, block: Array) -> Array:
        whole = slice(0, block.shape[1]), slice(0, block.shape[2])
        return profile(self.levels(block), self.radii, whole, *self._variant)

    def _window(self, levels: da.Array) -> Callable[[Tile], tuple[Any, ...]]:
        windows, planes = Windows(levels), (0, len(levels))
        return lambda t: (windows.task(planes, *t.grown(self.halo)), self.radii, t.core(self.halo))

    def first_pass(self, scene: Scene) -> list[Any]:
        """The levels and, where reconstruction crosses tiles, the settled rims."""
        tiling, token = scene.tiling, tokenize(scene.token, self.to_data("kind").checksum())
        levels = self.kept_levels(scene)
        if not self.by_reconstruction or len(tiling) == 1:
            return [levels]
        window = self._window(levels)
        tasks = tiling.tasks(lambda tile: Task(None, _flat_rims, *window(tile)))
        all_rims = keep(array_of_boxes(f"rims-{token}", tasks, [levels]), "Borders of tiles")
        ways, boxes = range(2 * len(levels)), List(*block_refs(all_rims))
        tasks = [Task(None, _join, boxes, way, tiling.n_columns) for way in ways]
        joined = array_of_boxes(f"joined-{token}", tasks, [all_rims])
        tasks = tiling.tasks(lambda x: Task(None, _settled, List(*block_refs(joined)), x.number))
        return [
            levels,
            keep(array_of_boxes(f"settled-{token}", tasks, [joined]), "Joining borders"),
        ]

    def tile_tasks(self, scene: Scene, first_pass: Sequence[Any]) -> Callable[[Tile], Task]:
        levels, *rest = first_pass
        window = self._window(levels)

        def task(tile: Tile) -> Task:
            settled = [Task(None, unboxed, TaskRef((x.name, tile.number))) for x in rest]
            return Task(None, profile, *window(tile), *self._variant, *settled)

        return task

"""The extended morphological profile, as a kind of feature."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError, require_integer
from qfl_dask.features.components import LEVELS_PER_DEVIATION, ComponentKind
from qfl_dask.features.cube import Cube, TilePlanes
from qfl_dask.features.reconstruction import rim_columns, settled_borders
from qfl_dask.jobs.blocks import Blocks, Stage
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.kernels.morphology.profiles import profile, rims
from qfl_dask.kernels.patch_basis import principal_components

MAX_RADIUS = 128
_FARTHEST = 8192
MOST_TILES_TO_TRAIN_ON = 4096  # 16,384 pixels a side, more than a Sentinel-2 tile


def _crop(planes: Array, core: tuple[slice, slice]) -> Array:
    return planes[:, *core]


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
            raise InputError("`by_reconstruction` and `differential` must be True or False.")
        if self.differential and not self.by_reconstruction:
            raise InputError("A differential profile must be by reconstruction.")
        object.__setattr__(self, "radii", tuple(sorted(set(map(int, self.radii)))))

    @property
    def halo(self) -> int:
        return self.radii[-1] * (1 if self.by_reconstruction else 2)

    @property
    def reach(self) -> int:
        """Reconstruction has no bound. Ground that is farther than this is left out of a crop."""
        return _FARTHEST if self.by_reconstruction else self.halo

    @property
    def _variant(self) -> tuple[bool, bool]:
        return self.by_reconstruction, self.differential

    def learn(self, cube: Cube) -> Self:
        spectra = cube.moments
        variances, axes = principal_components(spectra.covariance)
        count = min(self.n_components, int(np.sum(variances > 1e-12 * variances[0])))
        if not count:
            raise InputError(f"{cube.source} is the same at every pixel.")
        scaled = axes[:, :count] * LEVELS_PER_DEVIATION / np.sqrt(variances[:count])
        return replace(self, centre=spectra.mean, axes=np.ascontiguousarray(scaled.T))

    def feature_names(self, bands: list[str]) -> list[str]:
        filters = [f"_{way}_{radius}" for way in ("opening", "closing") for radius in self.radii]
        return [f"pc{i + 1}{x}" for i in range(self.n_learned(len(bands))) for x in ("", *filters)]

    def _of_levels(self, levels: Array) -> Array:
        whole = slice(0, levels.shape[1]), slice(0, levels.shape[2])
        return profile(levels, self.radii, whole, *self._variant)

    def planes(self, block: Array) -> Array:
        return self._of_levels(self.levels(block))

    def _arguments(self, cube: Cube, levels: Blocks) -> Any:
        """For a tile, the first arguments of the kernels: its window, the radii and its core."""
        window = self.level_windows(cube, levels)
        return lambda tile: (window(tile, self.halo), self.radii, tile.core(self.halo))

    def tile_planes(self, cube: Cube) -> TilePlanes:
        levels, n_columns = self.tile_levels(cube), cube.tiling.n_columns
        if not self.by_reconstruction or len(cube.tiling) == 1:
            local = self._arguments(cube, levels)
            return TilePlanes(
                lambda tile: Task(None, profile, *local(tile), *self._variant),
                [levels],
                needs_whole_tiles=self.by_reconstruction,
            )

        name = f"stored-{levels.name}"
        levels = Stage(name, levels.shape, levels.task_for, levels.needs, title="Components")
        arguments = self._arguments(cube, levels)

        def rim_task(row: int, column: int) -> Task:
            tile = cube.tiling.at(row, column)
            return Task(None, rim_columns, Task(None, rims, *arguments(tile)))

        name = f"rims-{tokenize(levels.name, self.radii)}"
        all_rims = Stage(name, levels.shape[1:], rim_task, [levels], title="Borders of tiles")
        border_of, settled = settled_borders(all_rims)

        def task(tile: Tile) -> Task:
            border = border_of(*divmod(tile.number, n_columns))
            return Task(None, profile, *arguments(tile), *self._variant, border)

        return TilePlanes(task, [levels, settled], needs_whole_tiles=True)

    def training_planes(self, cube: Cube) -> TilePlanes:
        """In a huge raster, labels are reconstructed from the ground within a tile's side alone."""
        if not self.by_reconstruction or len(cube.tiling) <= MOST_TILES_TO_TRAIN_ON:
            return self.tile_planes(cube)
        levels = self.tile_levels(cube)
        window, halo = self.level_windows(cube, levels), cube.tiling.size

        def task(tile: Tile) -> Task:
            around = Task(None, self._of_levels, window(tile, halo))
            return Task(None, _crop, around, tile.core(halo))

        return TilePlanes(task, [levels])

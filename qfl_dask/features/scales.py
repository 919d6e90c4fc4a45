"""Noise-adjusted components, smoothed within edges at three scales, as a kind of feature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from dask.task_spec import Task

from qfl_dask.errors import InputError, require_integer
from qfl_dask.features.components import LEVELS_PER_DEVIATION, ComponentKind
from qfl_dask.features.cube import Scene
from qfl_dask.jobs.tiling import Tile
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.kernels.edge_smoothing import N_TEXTURES, REACH, SCALES, smoothed_scales
from qfl_dask.kernels.patch_basis import principal_components


@dataclass(frozen=True)
class EdgeAwareScales(ComponentKind):
    """The leading minimum-noise-fraction components, smoothed along the scene's own regions.

    It is four groups of features: a fine, a middle and a coarse scale, and local texture.
    """

    n_components: int = 32
    centre: Array | None = field(default=None, repr=False, compare=False)  # learned: (bands,)
    axes: Array | None = field(default=None, repr=False, compare=False)  # (components, bands)
    gains: Array | None = field(default=None, repr=False, compare=False)  # noise deviations a level

    n_groups = len(SCALES) + 1

    def __post_init__(self) -> None:
        require_integer("n_components", self.n_components, 1, 128)

    @property
    def halo(self) -> int:
        return REACH

    def groups(self, n_features: int) -> Array:
        assert self.axes is not None
        return np.minimum(np.arange(n_features) // len(self.axes), len(SCALES))

    def learn(self, scene: Scene) -> Self:
        spectra, noise = scene.moments, scene.noise
        if not noise.trace() > 0:  # every pixel is like its neighbours, or has none
            noise = spectra.covariance
        if not noise.trace() > 0:
            raise InputError(f"{scene.source} is the same at every pixel.")
        floor = np.diag(1e-6 * noise.diagonal() + 1e-12 * noise.trace())
        whitening = np.linalg.inv(np.linalg.cholesky(noise + floor))
        variances, axes = principal_components(whitening @ spectra.covariance @ whitening.T)
        count = min(self.n_components, int(np.sum(variances > 1e-3 * min(variances[0], 1))))
        gains = np.sqrt(variances[:count]) / LEVELS_PER_DEVIATION
        axes = axes[:, :count].T @ whitening / gains[:, None]
        return replace(self, centre=spectra.mean, axes=axes, gains=gains)

    def n_planes(self, n_bands: int) -> int:
        count, gains = self.n_learned(n_bands), np.asarray(self.gains, float)
        if gains.shape != (count,) or not np.isfinite(gains).all():
            raise InputError(f"{type(self).__name__} needs a gain for each of its components.")
        return len(SCALES) * count + (len(SCALES) - 1) * min(count, N_TEXTURES)

    def _features(self, levels: Array, core: tuple[slice, slice]) -> Array:
        return smoothed_scales(levels, np.asarray(self.gains), core)

    def planes(self, block: Array) -> Array:
        return self._features(self.levels(block), (slice(0, None), slice(0, None)))

    def first_pass(self, scene: Scene) -> list[Any]:
        return [self.kept_levels(scene)]

    def tile_tasks(self, scene: Scene, first_pass: Sequence[Any]) -> Callable[[Tile], Task]:
        [levels] = first_pass
        windows, planes = Windows(levels), (0, len(levels))
        return lambda x: Task(
            None, self._features, windows.task(planes, *x.grown(REACH)), x.core(REACH)
        )

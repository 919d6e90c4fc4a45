"""Noise-adjusted components, smoothed within edges at three scales, as a kind of feature."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from dask.task_spec import Task

from qfl_dask.errors import InputError, require_integer
from qfl_dask.features.components import LEVELS_PER_DEVIATION, ComponentKind
from qfl_dask.features.cube import Cube, TilePlanes
from qfl_dask.kernels import Array
from qfl_dask.kernels.edge_smoothing import N_TEXTURES, REACH, SCALES, smoothed_scales
from qfl_dask.kernels.patch_basis import principal_components

_SCALE_NAMES = "fine", "middle", "coarse"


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

    def learn(self, cube: Cube) -> Self:
        spectra, noise = cube.moments, cube.noise
        if not noise.trace() > 0:  # every pixel is like its neighbours, or has none
            noise = spectra.covariance
        if not noise.trace() > 0:
            raise InputError(f"{cube.source} is the same at every pixel.")
        floor = np.diag(1e-6 * noise.diagonal() + 1e-12 * noise.trace())
        whitening = np.linalg.inv(np.linalg.cholesky(noise + floor))
        variances, axes = principal_components(whitening @ spectra.covariance @ whitening.T)
        count = min(self.n_components, int(np.sum(variances > 1e-3 * min(variances[0], 1))))
        gains = np.sqrt(variances[:count]) / LEVELS_PER_DEVIATION
        axes = axes[:, :count].T @ whitening / gains[:, None]
        return replace(self, centre=spectra.mean, axes=axes, gains=gains)

    def feature_names(self, bands: list[str]) -> list[str]:
        count, gains = self.n_learned(len(bands)), np.asarray(self.gains)
        if gains.shape != (count,) or gains.dtype.kind != "f" or not np.isfinite(gains).all():
            raise InputError(f"{type(self).__name__} needs a gain for each of its components.")
        smoothed = [f"mnf{i + 1}_{scale}" for scale in _SCALE_NAMES for i in range(count)]
        textured = range(min(count, N_TEXTURES))
        return smoothed + [f"mnf{i + 1}_texture_{x}" for x in _SCALE_NAMES[1:] for i in textured]

    def _features(self, levels: Array, core: tuple[slice, slice]) -> Array:
        return smoothed_scales(levels, np.asarray(self.gains), core)

    def planes(self, block: Array) -> Array:
        return self._features(self.levels(block), (slice(0, None), slice(0, None)))

    def tile_planes(self, cube: Cube) -> TilePlanes:
        window = self.level_windows(cube, levels := self.tile_levels(cube))
        return TilePlanes(
            lambda tile: Task(None, self._features, window(tile, REACH), tile.core(REACH)), [levels]
        )

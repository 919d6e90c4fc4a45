"""Noise-adjusted components, smoothed within edges at three scales, as a kind of feature."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from qfl_dask.errors import InputError, require_integer, require_positive
from qfl_dask.features.components import LEVELS_PER_DEVIATION, LocalKind
from qfl_dask.features.cube import Cube
from qfl_dask.kernels import Array
from qfl_dask.kernels.edge_smoothing import N_TEXTURES, REACH, SCALES, STRENGTHS, smoothed_scales
from qfl_dask.kernels.patch_basis import noise_adjusted_components

_SCALE_NAMES = "fine", "middle", "coarse"


@dataclass(frozen=True)
class EdgeAwareScales(LocalKind):
    """The leading minimum-noise-fraction components, smoothed along the scene's own regions.

    It is four groups of features: a fine, a middle and a coarse scale, and local contrast.

    Parameters
    ----------
    n_components : at most this many are kept.
    strengths : for steps of 1, 2, 4 and 8 pixels, a neighbour's weight beside a pixel's own 1.
    limit : components are clipped at this many deviations, so that a wild pixel stays local.
    """

    n_components: int = 16
    strengths: Sequence[float] = STRENGTHS
    limit: float = 8
    centre: Array | None = field(default=None, repr=False, compare=False)  # learned: (bands,)
    axes: Array | None = field(default=None, repr=False, compare=False)  # (components, bands)
    gains: Array | None = field(default=None, repr=False, compare=False)  # noise deviations a level
    floors: Array | None = field(default=None, repr=False, compare=False)  # (bands,)

    group_names = (*_SCALE_NAMES, "contrast")

    def __post_init__(self) -> None:
        require_integer("n_components", self.n_components, 1, 128)
        require_integer("the number of strengths", len(self.strengths), 4, 4)
        for strength in self.strengths:
            require_positive("a strength", strength)
        object.__setattr__(self, "strengths", tuple(map(float, self.strengths)))
        require_positive("limit", self.limit)

    @property
    def halo(self) -> int:
        return REACH

    def groups(self, n_features: int) -> Array:
        assert self.axes is not None
        return np.minimum(np.arange(n_features) // len(self.axes), len(SCALES))

    def learn(self, cube: Cube) -> Self:
        sample = cube.sample
        variances, axes = noise_adjusted_components(sample.moments.covariance, sample.noise)
        gains = np.sqrt(variances[: self.n_components]) / LEVELS_PER_DEVIATION
        axes = axes[: len(gains)] / gains[:, None]
        return replace(
            self, centre=sample.moments.mean, axes=axes, gains=gains, floors=sample.floors
        )

    def feature_names(self, bands: list[str]) -> list[str]:
        count, gains = self.n_learned(len(bands)), np.asarray(self.gains)
        if gains.shape != (count,) or gains.dtype.kind != "f" or not np.isfinite(gains).all():
            raise InputError(f"{type(self).__name__} needs a gain for each of its components.")
        smoothed = [f"mnf{i + 1}_{scale}" for scale in _SCALE_NAMES for i in range(count)]
        textured = range(min(count, N_TEXTURES))
        return smoothed + [f"mnf{i + 1}_texture_{x}" for x in _SCALE_NAMES[1:] for i in textured]

    def of_levels(self, levels: Array, core: tuple[slice, slice]) -> Array:
        return smoothed_scales(levels, np.asarray(self.gains), self.strengths, core)

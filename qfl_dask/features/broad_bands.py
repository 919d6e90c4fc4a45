"""The spectrum in a few bands of equal spread, as a kind of feature and as the base of others."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from qfl_dask.features.components import LEVELS_PER_DEVIATION, LocalKind
from qfl_dask.features.cube import Cube
from qfl_dask.features.sample import SceneSample
from qfl_dask.kernels import Array
from qfl_dask.kernels.morphology import NODATA, TOP

_MOST_KEPT_APART, _N_AVERAGED = 16, 12


def _runs(n_bands: int) -> list[Array]:
    """The bands that each broad band averages."""
    count = n_bands if n_bands <= _MOST_KEPT_APART else _N_AVERAGED
    return np.array_split(np.arange(n_bands), count)


def _inverse(deviations: Array) -> Array:
    return np.divide(1, deviations, out=np.zeros(len(deviations)), where=deviations > 0)


@dataclass(frozen=True)
class BroadBands(LocalKind):
    """Each band in deviations from the scene's mean. Over 16 bands are averaged into 12.

    Averaging drops the noise and the detector's patterns in narrow bands, which a few labels would
    take for signal. A band with a long tail, such as radar's intensity, is read as its logarithm.
    """

    _: KW_ONLY  # so that a subclass's own parameters come first
    centre: Array | None = field(default=None, repr=False, compare=False)  # learned: (bands,)
    axes: Array | None = field(default=None, repr=False, compare=False)  # (broad bands, bands)
    floors: Array | None = field(default=None, repr=False, compare=False)  # (bands,)

    n_components = _MOST_KEPT_APART
    group_names: ClassVar[tuple[str, ...]] = ("spectrum",)

    def learn(self, cube: Cube) -> Self:
        sample = cube.sample
        covariance, runs = sample.moments.covariance, _runs(len(cube.bands))
        axes = np.eye(len(runs)).repeat(list(map(len, runs)), axis=1)
        axes *= _inverse(np.sqrt(covariance.diagonal()) * sample.varies)
        deviations = np.sqrt(np.sum(axes @ covariance * axes, axis=1).clip(0))
        axes *= LEVELS_PER_DEVIATION * _inverse(deviations)[:, None]
        return replace(self, centre=sample.moments.mean, axes=axes, floors=sample.floors)

    def statistics(self, sample: SceneSample) -> tuple[Array, Array]:
        """The covariance of the broad bands' levels, and that of their noise."""
        assert self.axes is not None
        return (
            self.axes @ sample.moments.covariance @ self.axes.T,
            self.axes @ sample.noise @ self.axes.T,
        )

    def feature_names(self, bands: list[str]) -> list[str]:
        self.n_learned(len(bands))
        ends = (dict.fromkeys([bands[run[0]], bands[run[-1]]]) for run in _runs(len(bands)))
        return ["_to_".join(names) for names in ends]

    def of_levels(self, levels: Array, core: tuple[slice, slice]) -> Array:
        levels = levels[:, *core]
        values = np.subtract(levels, TOP // 2, dtype=np.float32)
        values *= np.float32(1 / LEVELS_PER_DEVIATION)
        if not levels[0].all():
            values[:, levels[0] == NODATA] = np.nan
        return values

"""Every band on a logarithmic scale, as a kind of feature."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.features.cube import Cube
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.kernels import Array
from qfl_dask.kernels.band_limits import quantiles

_DARKEST, _KNEE = 0.002, 0.25  # a quantile; and the share of the way from there to the median


def signed_log(values: Array, origins: Array, gains: Array) -> Array:
    """log(1 + |h|) with the sign of h, where h is `gains` × the height above `origins`."""
    heights = values - origins
    heights *= gains
    is_below = heights < 0
    np.abs(heights, out=heights)
    heights += 1
    np.log(heights, out=heights)
    return np.asarray(np.negative(heights, out=heights, where=is_below))


@dataclass(frozen=True)
class LogBands(FeatureKind):
    """Each band as the logarithm of its height above the scene's darkest ground.

    Amounts such as biomass change most among dark pixels, and may show in only a few of many bands.
    """

    origins: Array | None = field(default=None, repr=False, compare=False)  # learned: (bands,)
    gains: Array | None = field(default=None, repr=False, compare=False)

    group_names = ("bands",)

    def learn(self, cube: Cube) -> Self:
        spectra = cube.sample.some_spectra.astype(float)
        darkest, median = quantiles(cube.sample.some_spectra, [_DARKEST, 0.5])
        units = _KNEE * np.maximum(median - darkest, 0.1 * spectra.std(axis=0))
        gains = np.divide(1, units, out=np.zeros(len(units)), where=np.ptp(spectra, axis=0) > 0)
        return replace(self, origins=darkest.astype(np.float32), gains=gains.astype(np.float32))

    def feature_names(self, bands: list[str]) -> list[str]:
        if any(np.asarray(x).shape != (len(bands),) for x in (self.origins, self.gains)):
            raise InputError(f"This LogBands is not fitted to {len(bands)} bands.")
        return [f"log_{band}" for band in bands]

    def planes(self, block: Array) -> Array:
        assert self.origins is not None
        assert self.gains is not None
        return signed_log(block, self.origins[:, None, None], self.gains[:, None, None])

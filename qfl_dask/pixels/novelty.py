"""How unlike a model's labels, or its whole training scene, a pixel is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from qfl_dask.estimators.novelty import Novelty
from qfl_dask.estimators.regions import RegionRows
from qfl_dask.estimators.views import SPECTRUM
from qfl_dask.features.broad_bands import BroadBands
from qfl_dask.features.components import LEVELS_PER_DEVIATION
from qfl_dask.features.cube import Cube
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.features.log_bands import signed_log
from qfl_dask.features.stack import FeatureStack
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array
from qfl_dask.kernels.band_limits import quantiles
from qfl_dask.pixels.table import NOVELTY_SHARES, FeatureTable, novelty_columns

_STRETCH, _LEAST_UNIT = np.float32(4), 0.3
_NOISE_MARGIN = 2  # deviations under the darkest, so that the logarithm does not magnify noise


@dataclass(frozen=True, eq=False)
class SpectralScale:
    """Broad bands as logarithms of their height above the scene's darkest ground.

    Bright ground varies far more than dark, so on a linear scale a white roof would seem stranger
    than a lake.
    """

    bands: BroadBands
    origins: Array  # (broad bands,) float32, a little under the darkest
    units: Array  # from there to the median

    @classmethod
    def of(cls, scene: Cube) -> Self:
        bands, spectra = BroadBands().learn(scene), scene.sample.some_spectra
        darkest, median = quantiles(bands.planes(spectra.T[:, None])[:, 0].T, [0.002, 0.5])
        noise = np.sqrt(bands.statistics(scene.sample)[1].diagonal().clip(0)) / LEVELS_PER_DEVIATION
        units = np.maximum(median - darkest + _NOISE_MARGIN * noise, _LEAST_UNIT)
        return cls(bands, (median - units).astype(np.float32), units.astype(np.float32))

    def of_planes(self, broad: Array) -> Array:
        """float32 (broad bands, pixels) on this scale, from the same on a linear one."""
        return signed_log(broad, self.origins[:, None], _STRETCH / self.units[:, None])

    def of_spectra(self, spectra: Array) -> Array:
        """(pixels, broad bands) from (pixels, bands)."""
        return self.of_planes(self.bands.planes(spectra.T[:, None])[:, 0]).T

    def to_data(self) -> ModelData:
        arrays = {"scale_origins": self.origins, "scale_units": self.units}
        return self.bands.to_data("scale_bands") | ModelData({}, arrays)

    @classmethod
    def from_data(cls, data: ModelData, n_bands: int) -> Self:
        if type(bands := FeatureKind.from_data(data, "scale_bands")) is not BroadBands:
            raise ValueError("its novelty does not read broad bands")
        count = bands.n_learned(n_bands)
        return cls(
            bands, *(data.array(f"scale_{x}", np.float32, count) for x in ("origins", "units"))
        )


@dataclass(frozen=True, eq=False)
class PixelNovelty:
    """How unlike all the labels a pixel is. It does not depend on the estimator."""

    scale: SpectralScale
    novelty: Novelty

    @classmethod
    def fit(cls, table: FeatureTable, scene: Cube, seed: int) -> tuple[Self, float]:
        """The fitted measure, and the share of the training scene that it calls unlike."""
        scale = SpectralScale.of(scene)
        columns, n_bands = novelty_columns(table.stack), table.pixels.spectra.shape[1]

        def rows_of(planes: Array) -> Array:
            features = table.stack.features(planes)[:, columns]
            return np.hstack([scale.of_spectra(planes[:, :n_bands]), features])

        targets = np.unique(table.pixels.classes, return_inverse=True)[1]
        labels = RegionRows.of(targets, table.pixels.units, np.ones(len(targets)), seed)
        groups = np.append([SPECTRUM] * len(scale.units), table.stack.group_names[columns])
        unlabelled = rows_of(table.scene)
        novelty = Novelty.fit(
            rows_of(table.planes[labels.rows]), labels, unlabelled, groups, NOVELTY_SHARES
        )
        return cls(scale, novelty), float(np.mean(novelty.measure([unlabelled.T]) > 1))

    def measure(self, broad: Array, spatial: Sequence[Array]) -> Array:
        """(pixels,) from the broad bands and the `novelty_columns`, each (planes, pixels)."""
        return self.novelty.measure([self.scale.of_planes(broad), *spatial])

    def to_data(self) -> ModelData:
        return self.scale.to_data() | self.novelty.to_data("novelty")

    @classmethod
    def from_data(cls, data: ModelData, stack: FeatureStack, n_bands: int) -> Self:
        scale = SpectralScale.from_data(data, n_bands)
        n_columns = len(scale.units) + len(novelty_columns(stack))
        return cls(scale, Novelty.from_data(data, "novelty", n_columns))

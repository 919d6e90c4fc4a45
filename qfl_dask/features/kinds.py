"""Kinds of feature for pixels: the interface, and the two that are linear in the spectrum."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr
from dask.task_spec import Task

from qfl_dask.errors import InputError, ReadError
from qfl_dask.features.cube import Cube, TilePlanes
from qfl_dask.features.validity import valid_pixels
from qfl_dask.io.model_store import ModelData
from qfl_dask.io.rasters.opening import Raster, open_raster
from qfl_dask.io.rasters.series import require_one_date
from qfl_dask.kernels import Array


def _one_date(raster: Raster) -> xr.DataArray:
    require_one_date(opened := open_raster(raster), "a kind of feature outside a model")
    return opened


class FeatureKind(ABC):
    """A feature extractor for pixels. To add one, make a dataclass that defines `planes`.

    Its fields are saved with a model, so they must be JSON values or NumPy arrays. A model that
    uses it loads only where the class has been imported.
    """

    known: ClassVar[dict[str, type["FeatureKind"]]] = {}

    # A name for each group of its features. `KernelRotationEnsemble` explains those that it knows.
    group_names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        FeatureKind.known[cls.__name__] = cls

    @property
    def n_groups(self) -> int:
        """How many groups of features it has, which an ensemble weighs one by one."""
        return len(self.group_names) or 1

    @property
    def halo(self) -> int:
        """How far `planes` looks from a pixel."""
        return 0

    @property
    def reach(self) -> int:
        """How far from a pixel the ground can change its features. Usually that is the halo."""
        return self.halo

    @abstractmethod
    def planes(self, block: Array) -> Array:
        """(features, y, x) from float32 (band, y, x) in which nodata is NaN."""

    def learn(self, cube: Cube) -> Self:
        """A copy of this kind with its fields fitted to the training rasters, if any need it."""
        return self

    def feature_names(self, bands: list[str]) -> list[str]:
        """A name for each of the planes that it makes from bands of these names."""
        side = 2 * self.halo + 8
        trial = np.random.default_rng(0).uniform(1, 2, (len(bands), side, side)).astype(np.float32)
        return [f"{type(self).__name__}_{i + 1}" for i in range(len(self.planes(trial)))]

    def groups(self, n_features: int) -> Array:
        """The group of each feature, from 0 to `n_groups` − 1."""
        return np.zeros(n_features, int)

    def for_groups(self, used: set[int]) -> Self:
        """A kind that may be faster, as its planes need be right only in these groups."""
        return self

    def tile_planes(self, cube: Cube) -> TilePlanes:
        """How to make its planes for any tile. Override this to share work, or to add a stage."""
        halo, nodata = self.halo, cube.nodata
        return TilePlanes(
            lambda tile: Task(None, self._core, cube.read(tile, halo), nodata, tile.core(halo)),
            [cube.data],
        )

    def training_planes(self, cube: Cube) -> TilePlanes:
        """As `tile_planes`, for training, which needs only the tiles that have labels."""
        return self.tile_planes(cube)

    def _core(self, window: Array, nodata: float | None, core: tuple[slice, slice]) -> Array:
        valid = valid_pixels(window, nodata)
        with np.errstate(over="ignore"):  # at a fill value beyond float32
            block = window.astype(np.float32)
        block[:, ~valid] = np.nan
        planes = np.asarray(self.planes(block), np.float32)
        if planes.shape[1:] != block.shape[1:]:
            raise InputError(f"{type(self).__name__} turned {block.shape} into {planes.shape}.")
        return planes[:, core[0], core[1]]

    def fit(self, raster: Raster, y: object = None) -> Self:
        """Fit this kind to all the bands of a raster. No labels are needed."""
        vars(self).update(vars(self.learn(Cube.of(_one_date(raster)))))
        return self

    def transform(self, raster: Raster) -> xr.DataArray:
        """Lazy float32 (feature, y, x), with the features' names, and NaN at nodata."""
        from qfl_dask.features.stack import FeatureStack, plain_band_names

        opened = _one_date(raster)
        return FeatureStack([self], plain_band_names(opened)).transform(opened, Cube.of(opened))

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Its fields, as scikit-learn asks. Learned ones, marked `compare=False`, are left out."""
        return {x.name: getattr(self, x.name) for x in fields(self) if x.compare}  # type: ignore[arg-type]

    def set_params(self, **params: Any) -> Self:
        if unknown := sorted(params.keys() - self.get_params().keys()):
            raise InputError(f"{type(self).__name__} has no parameter {unknown[0]}.")
        vars(self).update(vars(replace(self, **params)))  # type: ignore[type-var]
        return self

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def to_data(self, prefix: str) -> ModelData:
        arrays = {name: x for name, x in self._fields().items() if isinstance(x, np.ndarray)}
        plain = {name: x for name, x in self._fields().items() if name not in arrays}
        return ModelData(
            {prefix: {"kind": type(self).__name__, "fields": plain, "arrays": sorted(arrays)}},
            {f"{prefix}_{name}": array for name, array in arrays.items()},
        )

    @staticmethod
    def from_data(data: ModelData, prefix: str) -> "FeatureKind":
        entry = data.fields[prefix]
        if entry["kind"] not in FeatureKind.known:
            raise ReadError(
                f"The model uses the feature kind {entry['kind']}. Import its class, then load it."
            )
        arrays = {name: data.arrays[f"{prefix}_{name}"] for name in entry["arrays"]}
        return FeatureKind.known[entry["kind"]](**entry["fields"], **arrays)


class BandMixture(FeatureKind):
    """A kind that is linear in the spectrum. It folds into the trees, and costs nothing to map."""

    @abstractmethod
    def matrix(self, n_bands: int) -> Array:
        """The weight of each band in each feature, as (features, bands)."""

    def planes(self, block: Array) -> Array:
        return np.tensordot(self.matrix(len(block)), block, 1)


@dataclass(frozen=True)
class Spectrum(BandMixture):
    """The bands themselves."""

    group_names = ("spectrum",)

    def matrix(self, n_bands: int) -> Array:
        return np.eye(n_bands)

    def feature_names(self, bands: list[str]) -> list[str]:
        return bands


@dataclass(frozen=True)
class SpectralGradient(BandMixture):
    """The difference between each band and the one before."""

    def matrix(self, n_bands: int) -> Array:
        return np.diff(np.eye(n_bands), axis=0)

    def feature_names(self, bands: list[str]) -> list[str]:
        return [f"{band}_minus_{before}" for before, band in pairwise(bands)]

"""Kinds of feature: the interface, and the two that are linear in the spectrum."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from dask.task_spec import Task

from qfl_dask.errors import InputError, ReadError
from qfl_dask.features.cube import Scene, valid_pixels
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array


class FeatureKind(ABC):
    """Describes each pixel by some numbers. To add a kind, make a dataclass that defines `planes`.

    Its fields are saved with a model, so they must be JSON values or NumPy arrays. A model that
    uses it loads only where the class has been imported.
    """

    known: ClassVar[dict[str, type["FeatureKind"]]] = {}

    n_groups: ClassVar[int] = 1  # each is weighed on its own

    def __init_subclass__(cls) -> None:
        FeatureKind.known[cls.__name__] = cls

    @property
    def halo(self) -> int:
        """How far `planes` looks from a pixel."""
        return 0

    def groups(self, n_features: int) -> Array:
        return np.zeros(n_features, int)

    def learn(self, scene: Scene) -> Self:
        """A copy fitted to the training scene, if there is anything to fit."""
        return self

    @abstractmethod
    def planes(self, block: Array) -> Array:
        """(features, y, x) from float32 (band, y, x) in which nodata is NaN."""

    def n_planes(self, n_bands: int) -> int | None:
        """How many planes it adds to the bands, if it can tell. Loading checks a model by it."""
        return None

    def first_pass(self, scene: Scene) -> list[Any]:
        """Dask arrays that must be made from the whole scene before any tile."""
        return []

    def tile_tasks(self, scene: Scene, first_pass: Sequence[Any]) -> Callable[[Tile], Task]:
        """For each tile, a task that gives its (features, y, x)."""
        halo, nodata = self.halo, scene.nodata
        return lambda tile: Task(None, self._core, scene.read(tile, halo), nodata, tile.core(halo))

    def _core(self, window: Array, nodata: float | None, core: tuple[slice, slice]) -> Array:
        block = np.where(valid_pixels(window, nodata), window, np.nan).astype(np.float32)
        planes = np.asarray(self.planes(block), np.float32)
        if planes.shape[1:] != block.shape[1:]:
            raise InputError(f"{type(self).__name__} turned {block.shape} into {planes.shape}.")
        return planes[:, core[0], core[1]]

    def to_data(self, prefix: str) -> ModelData:
        values = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        arrays = {name: x for name, x in values.items() if isinstance(x, np.ndarray)}
        plain = {name: x for name, x in values.items() if name not in arrays}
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
        """(features, bands)."""

    def n_planes(self, n_bands: int) -> int:
        return 0

    def planes(self, block: Array) -> Array:
        return np.tensordot(self.matrix(len(block)), block, 1)


@dataclass(frozen=True)
class Spectrum(BandMixture):
    """The bands themselves."""

    def matrix(self, n_bands: int) -> Array:
        return np.eye(n_bands)


@dataclass(frozen=True)
class SpectralGradient(BandMixture):
    """The difference between each band and the one before."""

    def matrix(self, n_bands: int) -> Array:
        return np.diff(np.eye(n_bands), axis=0)

"""What either method learns: all that is needed to turn an image into a descriptor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import dask.array as da
import numpy as np
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.settings import AnySettings
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.images.collection import Tile
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.graphs import constant
from qfl_dask.kernels import Array
from qfl_dask.kernels.devices import chosen
from qfl_dask.kernels.value_range import ValueRange


def require_size(tile: Tile, least: int) -> None:
    height, width = tile.image_size
    if tile.note.problem:
        raise InputError(tile.note.problem)
    if min(height, width) < least:
        raise InputError(
            f"{tile.name} is {height}×{width} pixels, smaller than a {least}×{least} patch. "
            "Remove it, or use --preset paper with a smaller --patch-size."
        )


@dataclass(frozen=True, eq=False)
class Codebook(ABC):
    settings: AnySettings
    bands: int
    band_names: list[str] | None
    value_range: ValueRange
    device: str = field(default="cpu", kw_only=True)  # where it encodes; never saved

    is_histogram: ClassVar[bool]  # whose shares go through the χ² map

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @property
    @abstractmethod
    def least_size(self) -> int:
        """The side of the smallest image that has a descriptor."""

    @property
    @abstractmethod
    def halo(self) -> int | None:
        """How far past a tile `tallies` reads. None if it takes whole images."""

    @abstractmethod
    def tallies(self, like: Tile, pixels: Sequence[Array]) -> Array:
        """(tiles, features) for tiles of one shape and place. An image's is the sum of its own."""

    @abstractmethod
    def to_data(self) -> ModelData: ...

    @abstractmethod
    def word_patches(self) -> Array:
        """(words, y, x, band), each about zero."""

    def summary(self) -> dict[str, Any]:
        return {
            "bands": self.bands,
            "values": asdict(self.value_range),
            "features": self.n_features,
            "settings": self.settings.to_json(),
        }

    @property
    def layout(self) -> BandLayout:
        return BandLayout(self.bands, self.band_names)

    @cached_property
    def fingerprint(self) -> str:
        return self.to_data().checksum()

    def on(self, device: str) -> Self:
        return self if chosen(device) == self.device else replace(self, device=chosen(device))

    def __getstate__(self) -> dict[str, Any]:
        """Without the tables that one process has put on its GPU."""
        return {name: value for name, value in vars(self).items() if name != "on_gpu"}

    def usable_pixels(self, tile: Tile) -> Array:
        require_size(tile, self.least_size)
        bands, dtype, is_grey = tile.format
        if bands != self.bands and not (is_grey and self.bands == 3):
            raise InputError(
                f"{tile.name} has {bands} band(s), but the codebook was learned on {self.bands}. "
                "Use a model for these bands."
            )
        self.value_range.require_dtype_fits(tile.name, dtype, tile.pixels)
        return np.broadcast_to(tile.pixels, (*tile.pixels.shape[:2], self.bands))

    def _common_fields(self) -> dict[str, Any]:
        fields = {"settings": self.settings.to_json(), "bands": self.bands}
        return fields | {"band_names": self.band_names, "value_range": asdict(self.value_range)}


def codebook_node(codebook: Codebook) -> tuple[Task, da.Array]:
    return constant(f"codebook-{codebook.device}-{codebook.fingerprint}", codebook)


def common_parts(data: ModelData) -> tuple[int, list[str] | None, ValueRange]:
    layout = BandLayout(data.fields["bands"], data.fields["band_names"])
    return layout.count, layout.names, ValueRange(**data.fields["value_range"])

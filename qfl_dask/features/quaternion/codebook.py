"""Encoders turn images into descriptors. Ours are codebooks: plain data that workers can hold."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.parameters import Parameters
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.images.collection import ImagePart
from qfl_dask.io.images.imaging import Imaging
from qfl_dask.io.model_store import ModelData
from qfl_dask.io.pixel_sizes import PixelSize
from qfl_dask.jobs.blocks import Constant
from qfl_dask.kernels import Array
from qfl_dask.kernels.devices import chosen
from qfl_dask.kernels.value_range import ValueRange


def require_size(part: ImagePart, least: int, is_patch_size: bool = False) -> None:
    """Refuse an image that could not be read, or that has a side of under `least` pixels."""
    height, width = part.image_size
    if part.note.problem:
        raise InputError(part.note.problem)
    if min(height, width) < least:
        way_on = "use a smaller `patch_size`" if is_patch_size else "learn from images of its size"
        raise InputError(
            f"{part.name} is {height}×{width} pixels, and these features need at least "
            f"{least}×{least}. Leave it out, or {way_on}."
        )


@dataclass(frozen=True, eq=False)
class Encoder(ABC):
    """All that is needed to turn an image of certain bands into a descriptor."""

    bands: int
    band_names: list[str] | None
    wavelengths: list[float] | None = field(default=None, kw_only=True)
    pixel_size: PixelSize | None = field(default=None, kw_only=True)
    is_rgb: bool = field(default=False, kw_only=True)
    device: str = field(default="cpu", kw_only=True)  # where it encodes; never saved

    is_histogram: ClassVar[bool] = False  # whether descriptors are frequencies that sum to one
    reads_by_window: ClassVar[bool] = False  # whether `pooled` takes `WindowedPixels` too
    dtype: ClassVar[type] = np.float32

    @property
    @abstractmethod
    def n_features(self) -> int:
        """The length of a descriptor."""

    @abstractmethod
    def pooled(self, like: ImagePart, pixels: Sequence[Array]) -> Array:
        """(parts, features) for image parts shaped and placed as `like`. An image's rows add up."""

    @abstractmethod
    def to_data(self) -> ModelData:
        """What a store keeps of this encoder."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """What `info` says of this encoder."""

    @property
    def stored_dtype(self) -> type:
        """What a feature store keeps descriptors as, without loss."""
        return np.float32

    @property
    def n_statistics(self) -> int:
        """How many of the last features are statistics that serve novelty."""
        return 0

    @property
    def least_size(self) -> int:
        """The side of the smallest image that has a descriptor."""
        return 1

    @property
    def halo(self) -> int | None:
        """How far past an image part `pooled` reads. None if it takes only whole images."""
        return None

    @property
    def imaging(self) -> Imaging:
        """The bands and the pixel size that images are brought to."""
        layout = BandLayout(self.bands, self.band_names, self.wavelengths)
        return Imaging(layout, self.pixel_size, self.is_rgb)

    def made_for(self, imaging: Imaging) -> Self:
        """The same encoder, with a record of the imagery that it was learned on."""
        if imaging.layout.count != self.bands:  # the few images that were probed were odd ones
            imaging = Imaging(BandLayout(self.bands), imaging.pixel_size)
        return replace(
            self,
            band_names=imaging.layout.names,
            wavelengths=imaging.layout.wavelengths,
            pixel_size=imaging.pixel_size,
            is_rgb=imaging.is_rgb,
        )

    def working_bytes(self, pixels: Array) -> int:
        """About how much memory `pooled` takes for one (y, x, band) image, beside the image."""
        return 0

    @cached_property
    def fingerprint(self) -> str:
        """A checksum, which is equal for encoders that give the same descriptors."""
        return self.to_data().checksum()

    def as_constant(self) -> Constant:
        """This encoder, for the tasks of a graph to share."""
        return Constant.of(f"codebook-{self.device}-{self.fingerprint}", self)

    def on(self, device: str) -> Self:
        """The same encoder, to encode on that device if it has a choice."""
        return self

    def usable_pixels(self, part: ImagePart) -> Array:
        """A part's (y, x, band) pixels, with grey spread to colour. Other bands are refused."""
        require_size(part, self.least_size, is_patch_size=self.halo is not None)
        if part.format.bands != self.bands and not (part.format.is_grey and self.bands == 3):
            raise InputError(
                f"{part.name} has {part.format.bands} band(s), but the features were learned on "
                f"{self.bands}. Use a model for these bands."
            )
        shape = *part.pixels.shape[:2], self.bands
        return part.pixels if part.pixels.shape == shape else np.broadcast_to(part.pixels, shape)


@dataclass(frozen=True, eq=False)
class Codebook(Encoder):
    """What a quaternion extractor learns, with the `settings` that it was learned under."""

    value_range: ValueRange
    settings: Parameters

    @abstractmethod
    def feature_names(self) -> list[str]:
        """The name of each feature of a descriptor."""

    @abstractmethod
    def word_patches(self) -> Array:
        """The words as (words, y, x, band) patches, each centred on zero."""

    def summary(self) -> dict[str, Any]:
        return {
            "bands": self.bands,
            **({"pixel_size": str(self.pixel_size)} if self.pixel_size else {}),
            "values": asdict(self.value_range),
            "features": self.n_features,
            "settings": dict(vars(self.settings)),
        }

    def on(self, device: str) -> Self:
        return self if chosen(device) == self.device else replace(self, device=chosen(device))

    def __getstate__(self) -> dict[str, Any]:
        """What is sent to workers: not the tables that this process has put on its GPU."""
        return {name: value for name, value in vars(self).items() if name != "on_gpu"}

    def usable_pixels(self, part: ImagePart) -> Array:
        pixels = super().usable_pixels(part)
        if part.format.dtype != self.value_range.dtype:
            self.value_range.require_dtype_fits(part.name, part.format.dtype, part.middle())
        return pixels

    def _common_fields(self) -> dict[str, Any]:
        fields = {"settings": dict(vars(self.settings)), "value_range": asdict(self.value_range)}
        return fields | self.imaging.to_fields()


def stored_layout(data: ModelData) -> BandLayout:
    """The bands that a stored codebook was learned on."""
    return BandLayout(data.fields["bands"], data.fields["band_names"])

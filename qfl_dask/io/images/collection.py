"""A collection of images, cut into tasks that each yield tiles. Nothing here is padded."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
import xarray as xr
from dask.task_spec import Task

from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.images.decoding import Footprint, Format
from qfl_dask.kernels import Array

DIMS = ("image", "y", "x", "band")

_PIXELS_PER_TASK = 1 << 20
_FEWEST_TASKS = 16
_PROBED_IMAGES = 16


@dataclass(frozen=True)
class Note:
    """A file's version, its footprint, and why it could not be read, if it could not."""

    stamp: int = 0
    problem: str = ""
    footprint: Footprint = field(default_factory=Footprint)


@dataclass(frozen=True)
class ImagePart:
    """An image, or the part of it in one spatial chunk."""

    image: int  # position in the collection
    name: str
    format: Format  # as stored; `pixels` is float where nodata had to become NaN
    pixels: Array  # (y, x, band), with the halo below and to the right
    origin: tuple[int, int]  # of `pixels` in the image
    image_size: tuple[int, int]
    note: Note = field(default_factory=Note)

    @classmethod
    def missing(cls, image: int, name: str, note: Note) -> "ImagePart":
        return cls(image, name, Format(1, "uint8"), np.empty((0, 0, 1), "u1"), (0, 0), (0, 0), note)


ImageParts: TypeAlias = Iterable[ImagePart]


@dataclass(frozen=True)
class Partition:
    """Consecutive images, and the tasks that between them yield all their tiles."""

    images: range
    tasks: list[Task]


def images_per_task(n_images: int, height: int, width: int) -> int:
    return max(min(_PIXELS_PER_TASK // (height * width), n_images // _FEWEST_TASKS), 1)


def spread_over(n_images: int) -> Array:
    """A few indices from all over a collection."""
    return np.unique(np.linspace(0, n_images - 1, _PROBED_IMAGES, dtype=int))


@dataclass(frozen=True)
class ImageCollection(ABC):
    source: str  # for messages
    files: Array  # (images,) names
    labels: Array  # (images,) classes; NO_CLASS where there is none
    rows: Array  # (images,) ascending indices in the whole collection that this is taken from

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Array) -> Self:
        """The images at these ascending indices."""
        return replace(
            self,
            files=self.files[indices],
            labels=self.labels[indices],
            rows=self.rows[indices],
        )

    @property
    def coords(self) -> dict[str, Any]:
        return {"file": ("image", self.files), "label": ("image", self.labels)}

    @property
    def band_names(self) -> list[str] | None:
        return None

    def with_bands(self, layout: BandLayout) -> Self:
        """The images with the layout's bands, in its order, if both name their bands."""
        return self

    @property
    @abstractmethod
    def per_task(self) -> int:
        """The most images in a partition."""

    def taking_notes(self, most_per_task: int) -> Self:
        """The same images, each read with a `Note`. A bad file is then noted, not raised."""
        return self

    @abstractmethod
    def partitions(self, halo: int | None) -> list[Partition]:
        """The tasks that read the images, in groups. If `halo` is None, no image is cut up."""

    @property
    @abstractmethod
    def usual_shape(self) -> tuple[int, int]:
        """The median of the images' shorter sides, and their number of bands."""

    @abstractmethod
    def dependencies(self) -> list[Any]:
        """The arrays that the partitions' tasks refer to."""

    @abstractmethod
    def token(self) -> str:
        """A name for graphs, which is equal for equal collections."""

    @abstractmethod
    def to_array(self) -> xr.DataArray:
        """The lazy (image, y, x, band) view, padded with zeros past `height` and `width`."""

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
    """What an archive's job learns of a file."""

    stamp: int = 0
    problem: str = ""
    footprint: Footprint = field(default_factory=Footprint)


@dataclass(frozen=True)
class Tile:
    """An image, or the part of it in one spatial chunk."""

    image: int  # position in the collection
    name: str
    format: Format  # as stored; `pixels` is float where nodata had to become NaN
    pixels: Array  # (y, x, band), with the halo below and to the right
    origin: tuple[int, int]  # of `pixels` in the image
    image_size: tuple[int, int]
    note: Note = field(default_factory=Note)

    @classmethod
    def missing(cls, image: int, name: str, note: Note) -> "Tile":
        return cls(image, name, Format(1, "uint8"), np.empty((0, 0, 1), "u1"), (0, 0), (0, 0), note)


Tiles: TypeAlias = Iterable[Tile]


@dataclass(frozen=True)
class Partition:
    """Consecutive images, and the tasks that between them yield all their tiles."""

    images: range
    tasks: list[Task]


def images_per_task(n_images: int, height: int, width: int) -> int:
    return max(min(_PIXELS_PER_TASK // (height * width), n_images // _FEWEST_TASKS), 1)


def spread_over(n_images: int) -> Array:
    """A few positions from all over a collection."""
    return np.unique(np.linspace(0, n_images - 1, _PROBED_IMAGES, dtype=int))


@dataclass(frozen=True)
class ImageCollection(ABC):
    source: str  # for messages
    files: Array  # (images,) names
    labels: Array  # (images,) classes; NO_CLASS where there is none
    rows: Array  # (images,) ascending places in the whole collection that this is taken from

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Array) -> Self:
        """The images at ascending positions."""
        return replace(
            self,
            files=self.files[positions],
            labels=self.labels[positions],
            rows=self.rows[positions],
        )

    @property
    def coords(self) -> dict[str, Any]:
        return {"file": ("image", self.files), "label": ("image", self.labels)}

    @property
    def band_names(self) -> list[str] | None:
        return None

    def with_bands(self, layout: BandLayout) -> Self:
        """Those bands, in that order, if both sides name theirs."""
        return self

    @property
    @abstractmethod
    def per_task(self) -> int:
        """The most images in a partition."""

    def taking_notes(self, most_per_task: int) -> Self:
        """For an archive's job: tiles carry a `Note`, and a bad file gives a missing tile."""
        return self

    @abstractmethod
    def partitions(self, halo: int | None) -> list[Partition]:
        """With no halo, each tile is a whole image."""

    @property
    @abstractmethod
    def usual_shape(self) -> tuple[int, int]:
        """The median shorter side, and the bands."""

    @abstractmethod
    def dependencies(self) -> list[Any]:
        """The arrays that the partitions' tasks refer to."""

    @abstractmethod
    def token(self) -> str:
        """Names graphs: equal for equal collections."""

    @abstractmethod
    def to_array(self) -> xr.DataArray:
        """The lazy (image, y, x, band) view, padded with zeros past `height` and `width`."""

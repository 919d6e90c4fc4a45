"""A collection of images, cut into tasks that each yield tiles. Nothing here is padded."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import xarray as xr
from dask.task_spec import Task

from qfl_dask.kernels import Array

DIMS = ("image", "y", "x", "band")

_PIXELS_PER_TASK = 1 << 20
_FEWEST_TASKS = 16


@dataclass(frozen=True)
class Tile:
    """An image, or the part of it in one spatial chunk."""

    image: int  # position in the collection
    name: str
    dtype: str  # as stored; `pixels` is float where nodata had to become NaN
    pixels: Array  # (y, x, band), with the halo below and to the right
    origin: tuple[int, int]  # of `pixels` in the image
    image_size: tuple[int, int]


Tiles: TypeAlias = Iterable[Tile]


@dataclass(frozen=True)
class Partition:
    """Consecutive images, and the tasks that between them yield all their tiles."""

    images: range
    tasks: list[Task]


def images_per_task(n_images: int, height: int, width: int) -> int:
    return max(min(_PIXELS_PER_TASK // (height * width), n_images // _FEWEST_TASKS), 1)


@dataclass(frozen=True)
class ImageCollection(ABC):
    source: str  # for messages
    files: Array  # (images,) names
    labels: Array  # (images,) classes; empty text where there is none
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

    @abstractmethod
    def partitions(self, halo: int) -> list[Partition]: ...

    @abstractmethod
    def dependencies(self) -> list[Any]:
        """The arrays that the partitions' tasks refer to."""

    @abstractmethod
    def token(self) -> str:
        """Names graphs: equal for equal collections."""

    @abstractmethod
    def to_array(self) -> xr.DataArray:
        """The lazy (image, y, x, band) view, padded with zeros past `height` and `width`."""
